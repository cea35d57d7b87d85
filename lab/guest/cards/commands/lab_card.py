"""Does to a lab host's cards what no software could. A reboot clears every fault."""

import argparse

from lab.guest.cards.machine import Machine, Refused
from lab.guest.cards.mok import Keys

FAULTS = {
    "lose": "drop a card off the bus",
    "restore": "bring a lost card back",
    "hang": "make every query for a card block",
    "unhang": "let a hung card answer again",
}


def main(arguments: list[str]) -> int:
    machine = Machine()
    addresses = [card.address for card in machine.shape.cards]
    parser = argparse.ArgumentParser("lab-card", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    for name, summary in FAULTS.items():
        actions.add_parser(name, help=summary).add_argument("address", type=str.lower, choices=addresses)
    xid = actions.add_parser("xid", help="make a card report an Xid")
    xid.add_argument("address", type=str.lower, choices=addresses)
    xid.add_argument("number", type=int)
    actions.add_parser("enrol", help="confirm the request of `mokutil --import` at the console, on the next boot")
    stale = actions.add_parser("stale-module", help="make the loaded module another version, as an upgrade leaves it")
    stale.add_argument("version")
    options = parser.parse_args(arguments)

    if options.action == "enrol":
        Keys(machine).attend_next_boot()
    elif options.action == "stale-module":
        _change_loaded_version(machine, options.version)
    elif options.action == "xid":
        machine.state.xid(options.address, options.number)
    else:
        getattr(machine.state, options.action)(options.address)
    return 0


def _change_loaded_version(machine: Machine, version: str) -> None:
    loaded = machine.state.version
    if not loaded:
        raise Refused("NVIDIA's module is not loaded. Install a driver and run `modprobe nvidia` first.")
    shown = [*machine.memory.glob("sys/module/nvidia*/version"), machine.memory / "proc/driver/nvidia/version"]
    for path in (*shown, machine.state.folder / "version"):
        path.write_text(path.read_text().replace(loaded, version))

"""What the kernel does when a module is inserted or removed. Only files change."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from lab.guest.cards.driver import Driver, probe
from lab.guest.cards.machine import Machine, Refused
from lab.guest.cards.modules import Module
from lab.guest.cards.mok import Keys

DISTRIBUTION = "distribution"
PERSISTENCED_PID = "run/nvidia-persistenced/nvidia-persistenced.pid"


def insert(machine: Machine, module: Module) -> None:
    with _locked(machine):
        tree = machine.tree
        if module.name in tree.modules():
            return
        if machine.shape.secure_boot and module.signer not in (DISTRIBUTION, *Keys(machine).enrolled()):
            raise Refused("Key was rejected by service")
        if module.depends and module.depends not in tree.modules():
            raise Refused("Unknown symbol in module, or unknown parameter (see dmesg)")
        if module.depends == "nvidia" and module.version != machine.state.version:
            raise Refused("Invalid argument")
        if module.name == "nouveau":
            tree.load_nouveau()
        elif module.name == "nvidia":
            _insert_nvidia(machine, Driver(module.version, module.open_source))
        else:
            tree.add_module(module.name, version=module.version, uses=module.depends)


def remove(machine: Machine, name: str) -> None:
    with _locked(machine):
        modules = machine.tree.modules()
        if name not in modules:
            raise Refused(f"Module {name} is not currently loaded")
        if modules[name]:
            raise Refused(f"Module {name} is in use by: {' '.join(modules[name])}")
        if _busy(machine, name):
            raise Refused(f"Module {name} is in use")
        machine.tree.remove_module(name)
        if name == "nvidia":
            machine.state.unload()


def _insert_nvidia(machine: Machine, driver: Driver) -> None:
    cards = probe(machine.shape, driver, machine.identity)
    if not cards or any(machine.tree.driver_of(card.function) for card in cards):
        raise Refused("No such device")
    machine.tree.load_nvidia(driver, machine.identity)
    machine.state.load(machine.shape, driver, machine.identity)


def _busy(machine: Machine, name: str) -> bool:
    if name == "nouveau":  # It draws the console.
        return any(card.boot_vga and machine.tree.driver_of(card) == name for card in machine.shape.cards)
    if name != "nvidia":
        return False
    # Nodes with no driver behind them cannot be held open, so the daemon counts by its file.
    if (machine.root / PERSISTENCED_PID).exists():
        return True
    for descriptor in machine.root.glob("proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if str(descriptor.readlink()).startswith("/dev/nvidia"):
                return True
    return False


@contextlib.contextmanager
def _locked(machine: Machine) -> Iterator[None]:
    if not os.access(machine.memory, os.W_OK):
        raise Refused("Operation not permitted")
    descriptor = os.open(machine.memory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

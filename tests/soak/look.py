"""Runs on a machine, and answers each line with what its processes, its sysfs and its disk show. It reads no record."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path

BUS, VOLUMES, PODS = Path("/sys/bus/pci/devices"), Path("/var/lib/rancher/k3s/storage"), Path("/var/lib/kubelet/pods")


def holder(process):
    """A job's command writes down the cards that it sees. A VM's processes have theirs in a variable."""
    command = (process / "cmdline").read_bytes()
    variables = (process / "environ").read_text(errors="replace")
    if command.startswith(b"sh\0main.sh\0"):
        kind, cards = "job", (process / "root/tmp/given").read_text().split()
    elif given := re.search(r"PCI_RESOURCE_[^=]*=([^\0]*)", variables):
        kind, cards = "guest" if command.startswith(b"qemu-system") else "vm", given[1].split(",")
    else:
        return None
    pod = re.search(r"pod([0-9a-f_-]{36})", (process / "cgroup").read_text())[1].replace("_", "-")
    return {"pod": pod, "name": re.search(r"HOSTNAME=([^\0]*)", variables)[1], "kind": kind, "cards": cards}


def binding(card):
    functions = [BUS / card, BUS / f"{card[:-1]}1"]
    pairs = ((each / "driver", each / "driver_override") for each in functions)
    return [word for link, wish in pairs for word in (link.resolve().name, wish.read_text().strip())]


def look(cards):
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, TypeError):  # It has ended meanwhile.
            found[process] = holder(process)
    bindings, holders = {card: binding(card) for card in cards}, []
    # Those that are still there have all run at the same time, and while the bindings were read.
    for process, each in found.items():
        with suppress(OSError):
            if each and (process / "cmdline").read_bytes():
                holders.append(each)
    disks = []
    for folder in VOLUMES.glob("*"):
        disks += [folder.name] * (folder / "disk.img").exists()
    return {"holders": holders, "bindings": bindings, "disks": disks, "pods": [each.name for each in PODS.glob("*")]}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(look(line.split())), flush=True)

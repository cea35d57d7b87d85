"""Who has a device open. It must be known before an unbind, which would wait for them without end."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ....base.values import printable
from ...engine.cgroups import pod_of, service_of
from ...engine.system import Host
from ...hardware.driver_state import card_minor
from ...hardware.pci import DEVICES

_MAPPED = re.compile(r" (/dev/\S+)(?: \(deleted\))?$", re.MULTILINE)


class Holder(NamedTuple):
    function: str
    pid: int
    name: str
    pod: str
    """Its pod's UID, if it has one."""
    service: str

    def __str__(self) -> str:
        return f"PID {self.pid} ({self.name}{f', of {self.service}' if self.service else ''})"


def find(host: Host, functions: Iterable[str]) -> list[Holder]:
    paths = {path: address for address in reversed(list(functions)) for path in _nodes(host, address)}
    numbers = {number: address for path, address in paths.items() if (number := _number(host.path(path)))}
    found = []
    for pid in (name for name in host.names("/proc") if name.isdigit()) if paths else ():
        for address in sorted(set(_held(host, pid, paths, numbers))):
            cgroups = host.read(f"/proc/{pid}/cgroup") or ""
            name = printable(host.read(f"/proc/{pid}/comm") or "?")
            found.append(Holder(address, int(pid), name, pod_of(cgroups), service_of(cgroups)))
    return found


def children(host: Host, address: str, subsystem: str) -> list[Path]:
    """The sysfs folders of the disks, or network interfaces, that hang off a function."""
    return [folder for folder in _below(host, address) if (folder / "subsystem").resolve().name == subsystem]


def _below(host: Host, address: str) -> Iterator[Path]:
    return (Path(folder) for folder, _, _ in os.walk(host.path(f"{DEVICES}/{address}")))


def _nodes(host: Host, address: str) -> Iterator[str]:
    """Whatever its driver: a function shows none while an unbind waits for its holder."""
    if (minor := card_minor(host, address)) is not None:
        yield f"/dev/nvidia{minor}"
    if group := host.link_name(f"{DEVICES}/{address}/iommu_group"):
        yield f"/dev/vfio/{group}"
    for folder in _below(host, address):
        if (folder / "dev").is_file():
            event = host.read(str(folder.relative_to(host.root) / "uevent")) or ""
            name = re.search(r"^DEVNAME=(.+)", event, re.MULTILINE)
            # A desktop keeps every mixer and input device open, and lets go of one that is being removed.
            if name and not name[1].startswith(("snd/control", "input/")):
                yield f"/dev/{name[1]}"


def _held(host: Host, pid: str, paths: Mapping[str, str], numbers: Mapping[int, str]) -> Iterator[str]:
    for descriptor in host.names(f"/proc/{pid}/fd"):
        link = f"/proc/{pid}/fd/{descriptor}"
        target = host.link(link).removesuffix(" (deleted)")
        # Only what may be a device is followed: a file on a dead network mount would block for ever.
        if "/dev/" in target and (address := numbers.get(_number(host.path(link))) or paths.get(target)):
            yield address
    maps = host.read(f"/proc/{pid}/maps") or ""
    yield from (paths[path] for path in _MAPPED.findall(maps) if path in paths)


def _number(path: Path) -> int:
    """A container has nodes of its own, under any name. 0 for what is no character device."""
    try:
        status = path.stat()
    except OSError:
        return 0
    return status.st_rdev if stat.S_ISCHR(status.st_mode) else 0

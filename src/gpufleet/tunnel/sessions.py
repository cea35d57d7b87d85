"""The endpoint's live connections, read from /proc. sshd checks a key only at login, so the keeper must end them."""

import os
import re
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LOOPBACK = f"{int.from_bytes(bytes([127, 0, 0, 1]), sys.byteorder):08X}"
_LISTEN, _ESTABLISHED = "0A", "01"


class Session(NamedTuple):
    """A node's session listens on its loopback port, and an administrator's connects to one."""

    pids: tuple[int, ...]
    listens: frozenset[int]
    connects: frozenset[int]
    bytes_read: int | None
    """None where the kernel keeps no count."""

    def end(self) -> None:
        for pid in self.pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def scan(uid: int, proc: Path = Path("/proc")) -> dict[int, Session]:
    """By first process. The endpoint's user runs one listening sshd, whose every child is a connection."""
    parents = _processes(uid, proc)
    children = defaultdict(list)
    for pid, parent in parents.items():
        children[parent].append(pid)

    def family(pid: int) -> list[int]:
        return [pid, *(descendant for child in children[pid] for descendant in family(child))]

    listening, connected = _loopback_sockets(proc)
    found = {}
    for first in (pid for pid, parent in parents.items() if parent in parents and parents[parent] not in parents):
        pids = tuple(family(first))
        held = {inode for pid in pids for inode in _sockets(proc / str(pid))}
        listens, connects = (frozenset(ports[i] for i in held if i in ports) for ports in (listening, connected))
        found[first] = Session(pids, listens, connects, _bytes_read(proc / str(pids[-1])))
    return found


def _processes(uid: int, proc: Path) -> dict[int, int]:
    """Each with its parent. A container's user may have the same number, so the unit's cgroup is checked too."""
    found = {}
    for entry in os.scandir(proc):
        with suppress(OSError):
            if entry.name.isdigit() and entry.stat().st_uid == uid:
                folder = Path(entry.path)
                if re.search(r"/system\.slice/gpufleet-sshd\.service$", (folder / "cgroup").read_text(), re.MULTILINE):
                    found[int(entry.name)] = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
    return found


def _bytes_read(process: Path) -> int | None:
    try:
        return int((process / "io").read_text().partition("rchar:")[2].split()[0])
    except (OSError, IndexError):
        return None


def _sockets(process: Path) -> set[str]:
    found = set()
    with suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                found.add(str(descriptor.readlink()))
    return found


def _loopback_sockets(proc: Path) -> tuple[dict[str, int], dict[str, int]]:
    """The port that each listening socket has, and the port that each connected one leads to."""
    listening, connected = {}, {}
    for row in map(str.split, (proc / "net/tcp").read_text().splitlines()[1:]):
        address, _, port = (row[1] if row[3] == _LISTEN else row[2]).partition(":")
        if address == _LOOPBACK and row[3] == _LISTEN:
            listening[f"socket:[{row[9]}]"] = int(port, 16)
        elif address == _LOOPBACK and row[3] == _ESTABLISHED:
            connected[f"socket:[{row[9]}]"] = int(port, 16)
    return listening, connected

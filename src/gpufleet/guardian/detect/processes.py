"""Who a process is, and which device nodes it holds, as /proc shows it."""

import os
import re
import stat
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.cgroups import pod_of as pod_of

PF_EXITING = 0x4
CPUCLOCK_SCHED = 2
_MAPPED_NODE = re.compile(rb" (/\S*/nvidia(\d+))(?: \(deleted\))?$", re.MULTILINE)


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    """As `ps -e` shows it, which is at most 15 characters."""
    program: str = ""
    """The file name of its executable."""
    uid: int | None = None
    pod: str = ""
    """The UID of its pod. Empty for a process of the owner's."""
    parent: int = 0
    started: int = 0
    """Tells it from a later process with the same pid."""


def cpu_time(pid: int) -> int | None:
    """One system call, where reading /proc takes three and ten times as long. The id is clock_getcpuclockid's."""
    try:
        return time.clock_gettime_ns(~pid << 3 | CPUCLOCK_SCHED)
    except OSError:
        return None


class Proc:
    def __init__(self, folder: str = "/proc") -> None:
        self._folder = folder

    def pids(self) -> list[int]:
        return [int(name) for name in os.listdir(self._folder) if name.isdigit()]

    def last_pid(self) -> int | None:
        """The one that was given out last."""
        last = self._read("loadavg").rpartition(b" ")[2].strip()
        return int(last) if last.isdigit() else None

    def pod(self, pid: int) -> str:
        return pod_of(self._read(f"{pid}/cgroup").decode(errors="replace"))

    def name(self, pid: int) -> str:
        """A third of what `identify` costs. Empty if it is gone."""
        return self._read(f"{pid}/comm").removesuffix(b"\n").decode(errors="replace")

    def identify(self, pid: int) -> Process | None:
        """None if it is gone or going."""
        # In this order: on cgroup v1, a process that is exiting shows in the root cgroup, like one of the owner's.
        pod, status = self.pod(pid), self._read(f"{pid}/stat")
        head, _, tail = status.rpartition(b") ")
        fields = tail.split()
        if not head or (int(fields[6]) & PF_EXITING and int(fields[17]) <= 1):
            return None
        program, uid = "", None
        with suppress(OSError):
            uid = os.stat(f"{self._folder}/{pid}").st_uid
            program = os.readlink(f"{self._folder}/{pid}/exe").removesuffix(" (deleted)").rpartition("/")[2]
        name = head.partition(b" (")[2].decode(errors="replace")
        return Process(pid, name, program, uid, pod, parent=int(fields[1]), started=int(fields[19]))

    def held(self, pid: int, nodes: Mapping[int, int]) -> set[int]:
        """The minors that it has open or mapped. `nodes` gives the minor for each device number."""
        found = set()
        with suppress(OSError):
            folder = os.open(f"{self._folder}/{pid}/fd", os.O_RDONLY | os.O_DIRECTORY)
            try:
                # Only what may be a device is followed: a file on a dead network mount would block for ever.
                found = {_device(name, folder) for name in os.listdir(folder) if _may_be_device(name, folder)}
            finally:
                os.close(folder)
        minors = {minor for number, minor in nodes.items() if number in found}
        maps = self._read(f"{pid}/maps")
        for path, minor in set(_MAPPED_NODE.findall(maps)) if b"/nvidia" in maps else ():
            number = _device(f"{self._folder}/{pid}/root{os.fsdecode(path)}")
            if number is not None and number in nodes:
                minors.add(nodes[number])
            elif number is None and path.startswith(b"/dev/") and int(minor) in nodes.values():
                minors.add(int(minor))  # The node has been removed, and only its name is left.
        return minors

    def _read(self, name: str) -> bytes:
        try:
            file = os.open(f"{self._folder}/{name}", os.O_RDONLY)  # Half the system calls of `open`.
            try:
                return b"".join(iter(lambda: os.read(file, 16384), b""))
            finally:
                os.close(file)
        except OSError:
            return b""


class PidResolver:
    """Names the pids in NVML's lists. A process stays listed while it exits, when /proc no longer says whose it is."""

    def __init__(self, proc: Proc) -> None:
        self._proc = proc
        self._listed: dict[str, dict[int, Process | None]] = {}

    def resolve(self, address: str, pids: Iterable[int]) -> tuple[Process, ...]:
        before, now = self._listed.get(address, {}), {}
        for pid in pids:
            # One that is gone has ended since the list was made. If it is listed again, it is only out of sight.
            now[pid] = self._proc.identify(pid) or before.get(pid) or (Process(pid, "?") if pid in before else None)
        self._listed[address] = now
        return tuple(filter(None, now.values()))


def _may_be_device(name: str, folder: int) -> bool:
    try:
        target = os.readlink(name, dir_fd=folder)
    except OSError:
        return False
    return target.startswith("/dev/") or "/dev/nvidia" in target


def _device(path: str, folder: int | None = None) -> int | None:
    try:
        status = os.stat(path, dir_fd=folder)
    except OSError:
        return None
    return status.st_rdev if stat.S_ISCHR(status.st_mode) else None

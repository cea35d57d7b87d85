"""What a playbook on lab hosts spends its time on, by sampling this machine's processes, which include the hosts'."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

OURS, PACKAGES, WAITING = "gpufleet and Ansible", "packages", "waiting for Kubernetes and services"
PACKAGE_TOOLS = {"apt-get", "apt-cache", "dpkg", "dkms", "pip", "ensurepip", "venv"}
PAUSE = 0.5


class Process(NamedTuple):
    parent: int
    busy: bool
    words: list[str]


@contextmanager
def sampled() -> Iterator[dict[str, float]]:
    """Seconds by activity. Each moment is shared equally among the modules that run; with none, it is Ansible's."""
    seconds, done = dict.fromkeys((OURS, PACKAGES, WAITING), 0.0), threading.Event()

    def sample() -> None:
        last = time.monotonic()
        while not done.wait(PAUSE):
            found, now = activities(_processes()) or [OURS], time.monotonic()
            for activity in found:
                seconds[activity] += (now - last) / len(found)
            last = now

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield seconds
    finally:
        done.set()
        thread.join()


def activities(processes: dict[int, Process]) -> list[str]:
    """One for each running module."""
    children = defaultdict(list)
    for pid, process in processes.items():
        children[process.parent].append(pid)

    def family(pid: int) -> list[Process]:
        return [processes[pid], *(member for child in children[pid] for member in family(child))]

    def activity(members: list[Process]) -> str:
        if any(PACKAGE_TOOLS & {word.rpartition("/")[2] for word in member.words[:4]} for member in members):
            return PACKAGES
        return OURS if any(member.busy for member in members) else WAITING

    modules = [pid for pid, each in processes.items() if each.words[0] == "sudo" and "BECOME-" in each.words[-1]]
    return [activity(family(pid)) for pid in modules if processes[pid].parent not in modules]


def _processes() -> dict[int, Process]:
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent, *_ = (folder / "stat").read_text().rpartition(")")[2].split()
            words = (folder / "cmdline").read_text(errors="replace").rstrip("\0").split("\0")
            found[int(folder.name)] = Process(int(parent), state in "RD", words)
    return found

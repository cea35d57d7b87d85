"""A cgroup for each host in every hierarchy, which the guest sees as its root.

On cgroup v1 they are children of the caller's, so its limits still apply. On v2 a cgroup that holds processes
cannot give controllers to children, so the supervisor asks systemd for a delegated scope; without systemd it
uses the top of the tree.
"""

import errno
import os
import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lab.daemons import send
from lab.system import LabError, libc, run, wait_until

ROOT = Path("/sys/fs/cgroup")
PREFIX = "gpufleet-lab-"
CLONE_NEWCGROUP = 0x02000000


@dataclass(frozen=True)
class Hierarchy:
    controllers: str  # empty for v2
    mount: Path
    own: Path


def hierarchies(membership: str | None = None, root: Path = ROOT) -> list[Hierarchy]:
    """The mounted hierarchies among those in `membership`, the text of /proc/self/cgroup."""
    found = []
    for line in (membership or Path("/proc/self/cgroup").read_text()).splitlines():
        _, controllers, path = line.split(":", 2)
        if is_unified(root):
            mount = None if controllers else root
        else:
            mount = root / (controllers.removeprefix("name=") or "unified")
        if mount and (mount / "cgroup.procs").exists():
            found.append(Hierarchy(controllers, mount, mount / path.lstrip("/")))
    if not found:
        raise LabError(f"No cgroup hierarchy is mounted under {root}, and the lab's hosts need one.")
    return found


def is_unified(root: Path = ROOT) -> bool:
    return (root / "cgroup.controllers").exists()


def launcher(name: str) -> list[str]:
    """The command prefix for the supervisor that will call prepare(name)."""
    if is_unified() and Path("/run/systemd/system").is_dir():
        unit = f"--unit={name}-{os.urandom(3).hex()}"  # the previous scope may not have been collected yet
        return ["systemd-run", "--quiet", "--scope", "--collect", unit, "-pDelegate=yes", "-pTasksMax=infinity"]
    return []


def prepare(name: str) -> list[Path]:
    """Where the cgroups called `name` go. Inside a delegated scope, this also frees its controllers for them."""
    found = hierarchies()
    if not is_unified():
        return [hierarchy.own / name for hierarchy in found]
    scope = found[0].own
    if not scope.name.startswith(name):
        return [ROOT / name]
    create([scope / "supervisor"])
    join([scope / "supervisor"])
    controllers = (scope / "cgroup.controllers").read_text().split()
    (scope / "cgroup.subtree_control").write_text(" ".join(f"+{controller}" for controller in controllers))
    return [scope / name]


def create(groups: Iterable[Path]) -> None:
    for group in groups:
        group.mkdir()
        if (group / "tasks").exists() and (group / "cpuset.cpus").exists():
            # A v1 cpuset starts empty, and takes no process until it is filled.
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (group / setting).write_text((group.parent / setting).read_text())


def join(groups: Iterable[Path]) -> None:
    for group in groups:
        (group / "cgroup.procs").write_text(str(os.getpid()))


def confine() -> None:
    """Make this process's cgroups its root. It must have a mount namespace of its own.

    On v1, nspawn would otherwise hand the guest the machine's root in each controller. On v2 it does all this
    itself, and fails if it cannot see the cgroup of the machine's init.
    """
    if is_unified():
        return
    found = hierarchies()
    libc("unshare", CLONE_NEWCGROUP)
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", ROOT)
    for hierarchy in found:
        hierarchy.mount.mkdir()
        kind = ("cgroup", "-o", hierarchy.controllers) if hierarchy.controllers else ("cgroup2",)
        run("mount", "-t", *kind, "cgroup", hierarchy.mount)


def processes(groups: Iterable[Path]) -> set[int]:
    pids: set[int] = set()
    for folder in _deepest_first(groups):
        with suppress(OSError):  # removed meanwhile, or threaded
            pids.update(map(int, (folder / "cgroup.procs").read_text().split()))
    return pids - {0}  # v2 lists a process of another pid namespace as 0, which to kill() means our own group


def destroy(groups: Sequence[Path]) -> None:
    """Kill what runs in these cgroups, and remove them."""
    for group in groups:
        if not group.name.startswith(PREFIX):
            raise LabError(f"{group} is not one of the lab's cgroups, so it was left alone.")

    def attempt() -> bool:
        for pid in processes(groups):
            send(pid, signal.SIGKILL)
        for folder in _deepest_first(groups):
            try:
                if (folder / "freezer.state").exists():  # on v1, a paused container cannot die
                    (folder / "freezer.state").write_text("THAWED")
                folder.rmdir()
            except OSError as error:
                if error.errno not in (errno.EBUSY, errno.ENOENT, errno.ENODEV):
                    raise
        return not any(group.exists() for group in groups)

    wait_until(attempt, 60, f"the processes in {', '.join(map(str, groups))} to end")


def _deepest_first(groups: Iterable[Path]) -> list[Path]:
    return [Path(folder) for group in groups for folder, _, _ in os.walk(group, topdown=False)]

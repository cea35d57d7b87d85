"""A host's power supply: boots it, boots it again when it reboots, and clears up after it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from lab import cgroups, hosts, ssh
from lab.network import Bridge
from lab.system import libc, write

REBOOT = 133  # nspawn's exit status when the guest asks for one
PR_SET_CHILD_SUBREAPER = 36
WAKE_UP = {signal.SIGTERM, signal.SIGCHLD}


def start(host: hosts.Host) -> None:
    if not host.supervisor.pid:
        clear_up(host)  # the last supervisor may have been killed
        host.supervisor.start(host.state, host.name, launcher=cgroups.launcher(host.cgroup))


def stop(host: hosts.Host) -> None:
    """Cut the power."""
    host.supervisor.stop()
    clear_up(host)


def cgroups_of(host: hosts.Host) -> list[Path]:
    record = host.folder / "cgroups"
    return [Path(line) for line in record.read_text().splitlines()] if record.exists() else []


def clear_up(host: hosts.Host) -> None:
    """As on a real machine, no process, route or firewall rule outlives a boot."""
    cgroups.destroy(cgroups_of(host))
    host.side_door.unlink(missing_ok=True)
    host.router.stop()
    Bridge(host.state).remove_port(host.port)
    ssh.disconnect(host)


def _boot_once(host: hosts.Host, groups: list[Path]) -> bool:
    """Returns whether the guest asked for a reboot."""

    def enter() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, WAKE_UP)
        cgroups.join(groups)

    if host.nat:
        host.router.start(host.state, host.name)
    cgroups.create(groups)
    argv = ["unshare", "--mount", "--net", sys.executable, "-m", "lab.boot", str(host.state), host.name]
    guest = subprocess.Popen(argv, preexec_fn=enter)
    while guest.poll() is None:
        if signal.sigwait(WAKE_UP) == signal.SIGTERM:
            return False
    return guest.returncode == REBOOT


def main(host: hosts.Host) -> None:
    # A killed guest keeps its namespaces until it is reaped, which this machine's init may be slow to do.
    libc("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, WAKE_UP)
    groups = cgroups.prepare(host.cgroup)
    write(host.folder / "cgroups", "".join(f"{group}\n" for group in groups))
    host.supervisor.announce()
    again = True
    while again:
        try:
            again = _boot_once(host, groups)
        finally:
            cgroups.destroy(groups)  # even if someone has deleted the lab's folder, and the record with it
            clear_up(host)
        with suppress(ChildProcessError):
            while True:
                os.wait()


if __name__ == "__main__":
    main(hosts.load(Path(sys.argv[1]))[sys.argv[2]])

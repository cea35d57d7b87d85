"""The bridge that joins the hosts. It has a network namespace of its own, so this machine's network stays as it is."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lab.daemons import send
from lab.system import LabError, libc, run, wait_until


def address(number: int) -> str:
    return f"10.77.0.{number}"


def mac(number: int) -> str:
    """Fixed, so that neighbours' ARP entries are still right after a reboot."""
    return f"02:00:0a:4d:00:{number:02x}"


GATEWAY = address(1)


def ip(*commands: str, namespace: str | Path = "/proc/self/ns/net") -> str:
    return run("nsenter", f"--net={namespace}", "ip", "-batch", "-", input="\n".join(commands) + "\n")


@dataclass(frozen=True)
class Bridge:
    state: Path

    @property
    def namespace(self) -> Path:
        return self.state / "bridge.ns"

    @property
    def enter(self) -> list[str]:
        """A command prefix. `ip netns exec` would also remount /sys, and so hide the cgroups."""
        return ["nsenter", f"--net={self.namespace}"]

    def ip(self, *commands: str) -> str:
        return ip(*commands, namespace=self.namespace)

    def plug(self, port: str, name: str, up: bool) -> None:
        """Give this process' network namespace a link called `name`, whose other end is a port of the bridge."""
        self.ip(f"link add {port} {'up' if up else 'down'} master bridge0 type veth peer {name} netns {os.getpid()}")

    def has(self, link: str) -> bool:
        if not os.path.ismount(self.namespace):
            return False
        return f" {link}:" in f" {run(*self.enter, 'cat', '/proc/net/dev')}".replace("\n", " ")

    def create(self) -> None:
        if not os.path.ismount(self.namespace):
            self.namespace.touch()
            run("unshare", f"--net={self.namespace}", "true")
        if not self.has("bridge0"):
            self.ip(f"link add bridge0 address {mac(1)} type bridge")
        self.ip("link set lo up", "link set bridge0 up", f"address replace {GATEWAY}/24 dev bridge0")

    def remove_port(self, port: str) -> None:
        try:
            self.ip(f"link delete {port}")
        except LabError:
            # The kernel removes it too, some time after the guest's namespace ends.
            if self.has(port):
                raise

    def destroy(self) -> None:
        if not os.path.ismount(self.namespace):
            return
        # SSH relays and `exec` commands would keep the namespace alive.
        for pid in self._processes():
            send(pid, signal.SIGKILL)
        wait_until(lambda: not self._processes(), 30, "the processes on the bridge to end")
        run("umount", self.namespace)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets that this thread opens meanwhile are on the bridge, and stay there."""
        with Path("/proc/thread-self/ns/net").open() as home, self.namespace.open() as bridge:
            libc("setns", bridge.fileno(), 0)
            try:
                yield
            finally:
                libc("setns", home.fileno(), 0)

    def _processes(self) -> list[int]:
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "ns/net").samefile(self.namespace) and int(process.name) != os.getpid():
                    found.append(int(process.name))
        return found

"""SSH to the hosts, through the bridge's namespace."""

import shlex
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lab.hosts import Host
from lab.network import Bridge
from lab.system import run, write


def configure(state: Path, hosts: Iterable[Host]) -> None:
    folder = state / "ssh"
    folder.mkdir(mode=0o700, exist_ok=True)
    for key in (folder / "user_key", folder / "host_key"):
        if not key.exists():
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "gpufleet-lab", "-f", key)
    # One host key for the whole lab, so that a host that was reset is still known.
    write(folder / "known_hosts", f"* {(folder / 'host_key.pub').read_text()}")
    names = "".join(f"Host {host.name}\n  HostName {host.address}\n" for host in hosts)
    settings = {
        "User": "lab",
        "IdentityFile": folder / "user_key",
        "IdentitiesOnly": "yes",
        "UserKnownHostsFile": folder / "known_hosts",
        "UpdateHostKeys": "no",
        "KexAlgorithms": "curve25519-sha256",  # cheaper than the post-quantum default
        "BatchMode": "yes",
        "LogLevel": "ERROR",
        "ConnectTimeout": 15,
        "ServerAliveInterval": 5,
        "ServerAliveCountMax": 6,
        "ProxyCommand": shlex.join([*Bridge(state).enter, "socat", "-", "TCP:%h:%p,nodelay"]),
        "ControlMaster": "auto",
        "ControlPath": folder / "%r@%h",
        "ControlPersist": 300,
    }
    write(state / "ssh_config", names + "Host *\n" + "".join(f"  {name} {value}\n" for name, value in settings.items()))


def side_door(host: Host) -> list[str]:
    """Options that reach a host behind NAT as its owner at the keyboard does: not over its network."""
    relay = ["nsenter", f"--net={host.side_door}", "socat", "-", "TCP:127.0.0.1:22,nodelay"]
    return ["-o", f"ProxyCommand={shlex.join(relay)}"] if host.nat else []


def command(host: Host, *options: str) -> list[str]:
    """The command line that logs in as root. Append what to run."""
    return ["ssh", "-F", str(host.state / "ssh_config"), "-l", "root", *side_door(host), *options, host.address]


def disconnect(host: Host) -> None:
    """End shared connections. A host that lost power or link closes none, and the next command would hang on it."""
    for socket in host.state.glob(f"ssh/*@{host.address}"):
        argv = ["ssh", "-F", "none", "-S", str(socket), "-O", "exit", host.address]
        # After a power cut this request can go unanswered for good.
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
        socket.unlink(missing_ok=True)

"""Installs OpenSSH where it is missing, without opening the machine to its network."""

import tempfile
from pathlib import Path

from ....base.errors import FleetError, Problem, Refused
from ....nodes.access.ssh_keys import public_of
from ...engine.distribution import read_distribution
from ...engine.packages import by_hand
from ...engine.plan import Plan
from ...engine.system import Host

SSH, SSHD = "/usr/bin/ssh", "/usr/sbin/sshd"
_MASKED = "openssh-server is masked"


def lacking(host: Host, *, server: bool) -> list[Problem]:
    """On a system where gpufleet installs nothing."""
    return by_hand(host, {SSH: "OpenSSH's client", **({SSHD: "OpenSSH's server"} if server else {})})


def need(plan: Plan, *, server: bool) -> None:
    host = plan.host
    rhel = read_distribution(host).family == "rhel"
    if problems := lacking(host, server=server):
        raise Refused(problems)
    if not host.exists(SSH):
        plan.packages(["openssh-clients" if rhel else "openssh-client"])
    # The package starts the system's own sshd, at once or at the next boot, on every address.
    units = ("sshd.service", "sshd.socket") if rhel else ("ssh.service", "ssh.socket")
    if server and (not host.exists(SSHD) or plan.triggered(_MASKED)):
        plan.add(f"mask {units[0]}", lambda: host.must("systemctl", "mask", *units), triggers=[_MASKED])
        plan.packages(["openssh-server"])

    def disable() -> None:
        # systemctl ignores `disable` for a masked unit.
        host.must("systemctl", "unmask", *units)
        host.must("systemctl", "disable", "--now", *units)

    if host.exists(SSHD) or server:
        plan.follow_up(_MASKED, f"leave {units[0]} disabled", disable)


def generate_key(host: Host) -> str:
    with tempfile.TemporaryDirectory(dir=host.path("/run")) as folder:
        path = Path(folder, "key")
        host.must("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "gpufleet", "-f", str(path))
        private = path.read_text()
    if not public_of(private):
        raise FleetError("ssh-keygen wrote no Ed25519 key in OpenSSH's format. Install OpenSSH 8.0 or later.")
    return private

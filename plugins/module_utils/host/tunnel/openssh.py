"""Installs OpenSSH where it is missing, without opening the machine to its network."""

from __future__ import annotations

from ..distribution import read_distribution
from ..plan import Plan

SSH, SSHD = "/usr/bin/ssh", "/usr/sbin/sshd"
_MASKED = "openssh-server is masked"


def need(plan: Plan, *, server: bool) -> None:
    host = plan.host
    rhel = read_distribution(host).family == "rhel"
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

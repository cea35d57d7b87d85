"""SELinux lets sshd listen only on ports that are labelled for it."""

from __future__ import annotations

from ....nodes.tunnel_layout import ENDPOINT_DIR, PORTS, SSHD_UNIT
from ...engine.plan import Plan
from ...engine.systemd import HEADER

UNIT = "gpufleet-sshd-ports.service"
MODULE = "gpufleet_sshd"
POLICY = f"{ENDPOINT_DIR}/{MODULE}.cil"

# A policy module of our own leaves the administrator's labels alone, and a unit takes it out again at uninstall.
_UNIT_TEXT = f"""{HEADER}[Unit]
Description=SELinux labels for the ports of gpufleet's tunnel endpoint
Before={SSHD_UNIT}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'semodule --list-modules | grep -qw {MODULE} || semodule --install {POLICY}'
# Rebuilding the policy is slow, so the module stays over a reboot.
ExecStop=/bin/sh -c '[ "$$(systemctl is-system-running)" = stopping ] || semodule --remove {MODULE}'

[Install]
WantedBy=multi-user.target
"""


def label(plan: Plan, port: int) -> None:
    if not plan.host.exists("/sys/fs/selinux/enforce"):
        return
    context = "(system_u object_r ssh_port_t ((s0) (s0)))"
    ports = (port, f"({PORTS[0]} {PORTS[-1]})")
    plan.file(POLICY, "".join(f"(portcon tcp {each} {context})\n" for each in ports), triggers=[UNIT])
    plan.unit(UNIT, _UNIT_TEXT)

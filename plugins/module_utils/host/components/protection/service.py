"""The service that keeps the firewall table loaded, on every node."""

from ....base.errors import FleetError
from ....base.waiting import wait_until
from ...engine.k3s_layout import UNITS
from ...engine.layout import PYTHON, RELEASE
from ...engine.plan import Plan
from ...engine.system import Host
from ...engine.systemd import HEADER
from . import firewall
from .settings import ROLE

UNIT = "gpufleet-protection.service"
NOT_LENT = "--not-lent"


def plan_after_upgrade(plan: Plan, node_name: str) -> None:
    """Have the firewall run the installed code."""
    if not plan.manifest.has(ROLE) and UNIT in plan.manifest.section("services"):
        plan_service(plan, not_lent=node_name)


def plan_service(plan: Plan, *, not_lent: str = "", runtime_digest: str = "") -> None:
    """`not_lent` is the name of a node that is not lent."""
    host = plan.host
    if not host.which("nft"):
        plan.packages(["nftables"])
    plan.unit(UNIT, _unit(f" {NOT_LENT} {not_lent}" if not_lent else ""), runtime_digest or host.read(RELEASE) or "")
    plan.verify(lambda: _observe(host))


def _unit(arguments: str) -> str:
    return f"""{HEADER}[Unit]
Description=gpufleet firewall, which limits what pods reach
After=nftables.service
Before={" ".join(UNITS.values())}
StartLimitIntervalSec=0

[Service]
Type=notify
# The table stays when this stops, since pods do too.
ExecStart={PYTHON} -I -m gpufleet.protection{arguments}
SyslogIdentifier=gpufleet-protection
Restart=always
RestartSec=1
OOMScoreAdjust=-900
RuntimeDirectory={firewall.RUN_DIR.removeprefix("/run/")}
CapabilityBoundingSet=CAP_NET_ADMIN
NoNewPrivileges=yes
ProtectSystem=full
ProtectHome=yes
PrivateTmp=yes
RestrictAddressFamilies=AF_UNIX AF_NETLINK AF_INET AF_INET6

[Install]
WantedBy=multi-user.target
"""


def _observe(host: Host) -> None:
    if not wait_until(lambda: firewall.listing(host), 10):
        raise FleetError(f"{UNIT} runs, but its firewall table is not loaded. See `journalctl -u {UNIT}`.")

"""gpufleet-vm-cards.service, which a node has while a card is in vfio mode or may change mode on demand."""

from ...engine import undo
from ...engine.layout import CODE, PYTHON, RELEASE
from ...engine.plan import Plan
from ...engine.system import Host
from ...engine.systemd import HARDENING, HEADER, UNIT_DIR
from .layout import BOOT_UNIT, SERVICE
from .record import Record

_PATH = f"{UNIT_DIR}/{SERVICE}"
_UNIT = f"""{HEADER}[Unit]
Description=gpufleet service that offers cards to virtual machines, and changes their mode on demand
After={BOOT_UNIT}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={PYTHON} -I -m gpufleet.vm_cards
SyslogIdentifier=gpufleet-vm-cards
Restart=always
RestartSec=1
WatchdogSec=60
TimeoutStopSec=10
OOMScoreAdjust=-900
# A switch loads modules, writes to sysfs and /etc, and stops services.
NoNewPrivileges=yes
ProtectSystem=yes
ProtectHome=read-only
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
{HARDENING}

[Install]
WantedBy=multi-user.target
"""


def is_needed(record: Record) -> bool:
    return bool(record.cards or record.on_demand)


def can_run(host: Host) -> bool:
    """Not while the machine has an earlier release's code, as after an upgrade that went back."""
    return host.exists(f"{CODE}/gpufleet/vm_cards/__main__.py")


def plan_start(plan: Plan) -> None:
    plan.unit(SERVICE, _UNIT, plan.host.read(RELEASE) or "")


def plan_stop(plan: Plan) -> None:
    host, manifest = plan.host, plan.manifest

    def remove() -> None:
        if host.exists(_PATH):
            undo.retire(host, SERVICE, disable=True, stop=True)
            host.path(_PATH).unlink()
        undo.forget_units(host, [SERVICE])
        for section, key in (("services", SERVICE), ("inputs", SERVICE), ("pending", SERVICE), ("paths", _PATH)):
            manifest.drop(section, key)

    if _PATH in manifest.section("paths"):
        plan.add(f"stop and remove {SERVICE}", remove)

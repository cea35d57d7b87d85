"""What must run at each boot for the cards to be usable before anyone logs in."""

from ....base.errors import FleetError
from ....base.waiting import wait_until
from ...engine.plan import Plan
from ...engine.system import Host
from ...engine.systemd import HEADER, UNIT_DIR, unit_state
from . import fabric
from .layout import NODES, PERSISTENCED, UNIT
from .survey import Survey

MODULES = ("nvidia", "nvidia-uvm", "nvidia-modeset")
MAKE_NODES = ("nvidia-ctk", "system", "create-device-nodes", "--control-devices")
START_SECONDS = 150


def boot_unit(persistence: bool) -> str:
    # Ubuntu's daemon cannot be enabled, stops when no unit wants it, and leaves persistence mode off until it is told.
    wants = f"Wants={PERSISTENCED}\n" if persistence else ""
    loads = "".join(f"ExecStart=modprobe {name}\n" for name in MODULES)
    return f"""{HEADER}[Unit]
Description=NVIDIA kernel modules and device nodes
{wants}After=systemd-modules-load.service {PERSISTENCED}
Before=k3s.service k3s-agent.service

[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutStartSec=120
{loads}# Loading the modules makes no device nodes. One sick card must not fail the unit for the others.
ExecStart={" ".join(MAKE_NODES)}
ExecStart=-timeout 50 nvidia-smi {"-pm 1" if persistence else "-L"}

[Install]
WantedBy=multi-user.target
"""


def await_boot(host: Host) -> None:
    """SSH answers before these units have started, and one that is on its way needs no repair."""
    argv = ("systemctl", "list-jobs", "--no-legend", UNIT, PERSISTENCED, fabric.UNIT)
    wait_until(lambda: ".service" not in host.run(*argv).out, START_SECONDS)


def plan_services(plan: Plan, survey: Survey, start: bool) -> None:
    """With `start` false a reboot follows, which starts them."""
    host, persistence = plan.host, survey.settings.persistence
    if survey.fabric == fabric.NVLINK5:
        plan.file("/etc/modules-load.d/gpufleet-nvlink.conf", f"{HEADER}ib_umad\n")
        if start and not host.exists("/sys/module/ib_umad"):
            plan.add("load ib_umad", lambda: host.must("modprobe", "ib_umad"))
    plan.file(f"{UNIT_DIR}/{UNIT}", boot_unit(persistence), triggers=[UNIT] if start else [])
    if start and unit_state(host, UNIT).active:
        if not all(host.exists(node) for node in NODES):
            plan.add("make the device nodes", lambda: host.must(*MAKE_NODES))
        if _daemon_is_down(survey):
            # Restarting our unit turns persistence mode on again.
            plan.add(f"start {PERSISTENCED}", lambda: host.must("systemctl", "start", PERSISTENCED), [UNIT])
    plan.service(UNIT, now=start)
    if survey.fabric:
        plan.service(fabric.UNIT, now=start)


def confirm_daemon(survey: Survey) -> None:
    """A unit that is only wanted can fail unnoticed."""
    if _daemon_is_down(survey):
        raise FleetError(f"{PERSISTENCED} is not running. `journalctl -u {PERSISTENCED}` gives the reason.")


def _daemon_is_down(survey: Survey) -> bool:
    daemon = unit_state(survey.host, PERSISTENCED)
    expected = (daemon.exists or survey.offer is not None) and not daemon.enablement.startswith("masked")
    return survey.settings.persistence and expected and not daemon.active

"""What a node can tell about itself without the cluster."""

from ..engine.k3s_layout import UNITS
from ..engine.system import Host

PATTERNS = (*UNITS.values(), "gpufleet-*.service")


def local_services(host: Host) -> dict[str, str]:
    """systemd's word for the state of each of our services that should be running, by unit."""
    shown = host.run("systemctl", "show", "--all", "-p", "Id,LoadState,ActiveState,SubState,Type", *PATTERNS, timeout=5)
    blocks = shown.out.split("\n\n")
    units = [dict(line.split("=", 1) for line in block.splitlines() if "=" in line) for block in blocks]
    states = {
        unit["Id"]: "restarting" if unit["SubState"] == "auto-restart" else unit["ActiveState"]
        for unit in units
        if unit.get("LoadState") in ("loaded", "masked")
        and not (unit.get("Type") == "oneshot" and unit["ActiveState"] == "inactive")
    }
    return dict(sorted(states.items()))

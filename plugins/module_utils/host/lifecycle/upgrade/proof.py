"""Whether a machine runs what an upgrade was to bring, whatever else has touched it meanwhile."""

from collections.abc import Mapping
from typing import Any

from ....base.errors import FleetError
from ....nodes.releases import DRIVER, GPUFLEET, K3S
from ...engine.manifest import Manifest
from ...engine.system import Host
from ...hardware.driver_state import loaded_module
from .survey import versions


def check(host: Host, target: Mapping[str, Any]) -> None:
    """`target` may name `k3s`, `gpufleet` and the `driver`."""
    have = versions(host, Manifest(host))
    wrong = [
        (part, have[part], target[part]) for part in (K3S, GPUFLEET) if target.get(part) not in (None, "", have[part])
    ]
    if driver := target.get(DRIVER):
        loaded, wanted = loaded_module(host), str(driver["version"] or driver["branch"])
        if not (loaded and f"{loaded.version}.".startswith(f"{wanted}.")):
            wrong.append((DRIVER, loaded.version if loaded else "", wanted))
    if wrong:
        found = "; ".join(f"{part} {version or 'none'}, not {wanted}" for part, version, wanted in wrong)
        raise FleetError(f"The machine has {found}. Something else has changed it meanwhile.")

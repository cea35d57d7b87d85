"""The shapes of the records that the guardian starts from. One that does not fit is damaged, and its copy is read."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.pci_address import canonical
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.stored import shaped

from ..cluster.evictions import Job
from .sharing_plan import MIG, SLICING, found_layouts, known_profiles

_NUMBER = (int, float)
_DESIRED = {
    "sharing": {str: object},
    "revision": str,
    "problem": str,
    "slicing_label": (None, str),
    "mig_label": (None, str),
    "reserved": {str: {"name": str, "resource": str, "exclusive": bool}},
}
_PROFILE = {"name": str, "starts": [int], "engines": [[(str, int)]]} | dict.fromkeys(
    ("slices", "most", "size", "memory_mib", "multiprocessors"), int
)
_PLAN = {SLICING: _DESIRED, MIG: _DESIRED, "found": {str: (None, [[(int, str)]])}, "profiles": {str: [_PROFILE]}}
_FACTS = {
    **dict.fromkeys(("uuid", "name"), str),
    **dict.fromkeys(("minor", "compute_major", "compute_minor"), int),
    **dict.fromkeys(("mig_capable", "mig_enabled", "mig_pending"), bool),
    "memory_mib": (None, int),
}
_HEALTH = {"fault": str, "hold": _NUMBER, "recovered": (None, _NUMBER), "relapses": int}
_BOOT = {
    "cards": [{"address": str, "facts": (None, _FACTS), "health": _HEALTH}],
    "in_use": [str],
    "unused_since": {str: _NUMBER},
    "deadlines": {str: _NUMBER},
}


def sharing(record: dict[str, Any]) -> dict[str, Any]:
    shaped(record, {"asked": _DESIRED, "cuts": _PLAN})
    planned = record["cuts"]
    for desired in (record["asked"], planned[SLICING], planned[MIG]):
        Settings.load(desired["sharing"])
    found_layouts(planned)
    known_profiles(planned)
    return record


def of_this_boot(record: dict[str, Any]) -> dict[str, Any]:
    shaped(record, _BOOT)
    if any(canonical(card["address"]) != card["address"] for card in record["cards"]):
        raise ValueError("a card has no address")
    for row in shaped(record.get("guests", []), [[str]]):
        Job(*row)
    return record

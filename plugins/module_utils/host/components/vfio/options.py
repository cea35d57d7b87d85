"""What a switch is asked to do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ....base.errors import Refused
from ....base.values import BadSetting, Checker, as_bool, as_choice, as_count
from .layout import ROLE

KEEP, NVIDIA, VFIO = MODES = ("keep", "nvidia", "vfio")
SWITCHES = ("allow_display", "allow_other_devices", "wait", "evict", "override_owner", "joining")
WAIT_SECONDS, EVICT_SECONDS, LONGEST_WAIT = 3600, 300, 7 * 24 * 3600


@dataclass(frozen=True)
class Options:
    mode: str = KEEP
    gpus: Sequence[object] = ()
    allow_display: bool = False
    allow_other_devices: bool = False
    wait: bool = False
    evict: bool = False
    timeout: int = 0
    override_owner: bool = False
    joining: bool = False
    by_owner: bool = False
    """Asked for on the machine itself, which an inventory does not undo."""

    @property
    def seconds(self) -> int:
        """How long the cluster's work has to leave the cards."""
        return self.timeout or (EVICT_SECONDS if self.evict else WAIT_SECONDS)


def read_options(values: Mapping[str, Any]) -> Options:
    check = Checker()
    switches = {name: check.take(False, as_bool, values[name], f"{ROLE}_{name}") for name in SWITCHES}
    mode = check.take(KEEP, as_choice, values["mode"], f"{ROLE}_state", MODES)
    timeout = check.take(0, as_count, values["timeout"], f"{ROLE}_timeout", 0, LONGEST_WAIT)
    gpus: Sequence[object] = check.take((), _names, values["gpus"])
    if check.problems:
        raise Refused(check.problems)
    return Options(mode=mode, gpus=gpus, timeout=timeout, **switches)


def _names(value: object) -> Sequence[object]:
    """Only an empty list means every card. An empty text is more likely a variable that went missing."""
    if isinstance(value, (list, tuple)):
        return tuple(value)
    if isinstance(value, str) and value.strip():
        return tuple(word.strip("\"'") for word in value.strip().strip("[]").replace(",", " ").split())
    if isinstance(value, (int, float)):
        return (value,)
    raise BadSetting(f"{ROLE}_gpus", f"is {value!r}", "Give a list of addresses, UUIDs or indexes, or [] for all.")

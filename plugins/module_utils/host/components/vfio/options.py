"""What a switch is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ....base.values import BadSetting, as_bool, as_choice, as_count, read_or_refuse, setting
from .layout import ROLE

KEEP, NVIDIA, VFIO, AUTO = MODES = ("keep", "nvidia", "vfio", "auto")
SWITCHES = ("allow_display", "allow_other_devices", "wait", "evict", "override_owner", "joining")
WAIT_SECONDS, EVICT_SECONDS, LONGEST_WAIT = 3600, 300, 7 * 24 * 3600


def _names(value: object, name: str) -> Sequence[object]:
    """Only an empty list means every card. An empty text is more likely a variable that went missing."""
    if isinstance(value, (list, tuple)):
        return tuple(value)
    if isinstance(value, str) and value.strip():
        return tuple(word.strip("\"'") for word in value.strip().strip("[]").replace(",", " ").split())
    if isinstance(value, (int, float)):
        return (value,)
    raise BadSetting(name, f"is {value!r}", "Give a list of addresses, UUIDs or indexes, or [] for all.")


@dataclass(frozen=True)
class Options:
    mode: str = setting(KEEP, as_choice, MODES, name="state")
    gpus: Sequence[object] = setting((), _names)
    allow_display: bool = setting(False, as_bool)
    allow_other_devices: bool = setting(False, as_bool)
    wait: bool = setting(False, as_bool)
    evict: bool = setting(False, as_bool)
    timeout: int = setting(0, as_count, 0, LONGEST_WAIT)
    override_owner: bool = setting(False, as_bool)
    joining: bool = setting(False, as_bool)
    by_owner: bool = False
    """Asked for on the machine itself, which an inventory does not undo."""
    unattended: bool = False
    """The service's own switch, of cards that are allowed it. It changes nobody's choice."""

    @property
    def seconds(self) -> int:
        """How long the cluster's work has to leave the cards."""
        return self.timeout or (EVICT_SECONDS if self.evict else WAIT_SECONDS)


def read_options(values: Mapping[str, Any]) -> Options:
    return read_or_refuse(Options, values, ROLE)

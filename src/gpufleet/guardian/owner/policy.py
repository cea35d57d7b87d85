"""The owner's policy, and how its values are written. `policy_file` reads and writes the file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, Self

from ansible_collections.gpufleet.core.plugins.module_utils.base.durations import seconds, span
from ansible_collections.gpufleet.core.plugins.module_utils.base.pci_address import canonical
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.stored import shaped
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.hours import Window

from ..detect.graphics import Limits
from ..detect.usage import Ignored

_UUID = re.compile(r"(?:gpu-)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
MOST_MIB = 1 << 20
AT_THIS_HOUR = "its owner does not lend it at this hour"
_WRITTEN = {"keep": [str], "grace": str, "quiet": str, "hours": (str, [str]), "ignore": [str]}


@dataclass(frozen=True)
class Policy:
    scope: Literal["card", "node"] = "card"
    keep: tuple[str, ...] = ()
    on_conflict: Literal["wait", "evict"] = "wait"
    grace: int = 30
    quiet: int = 5
    hours: tuple[Window, ...] | None = None
    """None means always."""
    ignore: tuple[str, ...] = ()
    cpu_work: bool = False
    busy_memory: int = Limits().memory_mib
    busy_load: int = Limits().load
    keep_awake: bool = True

    @property
    def limits(self) -> Limits:
        return Limits(self.busy_memory, self.busy_load)

    @cached_property
    def ignored(self) -> Ignored:
        return Ignored(self.ignore)

    def lends_at(self, local: datetime) -> bool:
        return self.hours is None or any(window.covers(local) for window in self.hours)

    def withholds(self, names: Collection[str | None], local: datetime) -> str:
        """Why the card with this address and UUID is not lent. Empty if it is."""
        if any(name in self.keep for name in names):
            return "its owner does not lend it"
        return "" if self.lends_at(local) else AT_THIS_HOUR

    def ends_jobs(self, names: Collection[str | None], local: datetime, used: Collection[str | None]) -> bool:
        """`used` names the cards on which NVML lists a program of the owner's."""
        in_use = bool(used) if self.scope == "node" else any(name in used for name in names)
        return self.on_conflict == "evict" and (in_use or bool(self.withholds(names, local)))

    def ends_vms(self, names: Collection[str | None], local: datetime, used: Collection[str | None]) -> bool:
        """A VM neither finishes nor shares its card, so one on a card that is not lent is never waited for."""
        return bool(self.withholds(names, local)) or self.ends_jobs(names, local, used)

    def ends_cpu_work(self, local: datetime, used: Collection[str | None]) -> bool:
        return self.ends_jobs((), local, used) or (self.on_conflict == "evict" and not self.cpu_work)

    def written(self) -> dict[str, Any]:
        """As the file holds it."""
        return {
            "scope": self.scope,
            "keep": list(self.keep),
            "on_conflict": self.on_conflict,
            "grace": span(self.grace),
            "quiet": span(self.quiet),
            "hours": "always" if self.hours is None else [*map(str, self.hours)] or "never",
            "ignore": list(self.ignore),
            "cpu_work": self.cpu_work,
            "busy_memory": f"{self.busy_memory}MiB",
            "busy_load": f"{self.busy_load}%",
            "keep_awake": self.keep_awake,
        }

    @classmethod
    def from_written(cls, values: Mapping[str, Any]) -> Self:
        """For what `written` gave. What people write goes through `policy_file`."""
        hours = shaped(values, _WRITTEN)["hours"]
        if values["scope"] not in ("card", "node") or values["on_conflict"] not in ("wait", "evict"):
            raise ValueError("a setting has an unknown value")
        windows = None if hours == "always" else () if hours == "never" else tuple(map(Window.parse, hours))
        grace, quiet = seconds(values["grace"]), seconds(values["quiet"])
        keep, ignore = tuple(values["keep"]), tuple(values["ignore"])
        later = cls().written() | dict(values)  # An earlier release wrote fewer settings.
        limits = mebibytes(str(later["busy_memory"])), percent(str(later["busy_load"]))
        rest = (later["cpu_work"] is True, *limits, later["keep_awake"] is True)
        return cls(values["scope"], keep, values["on_conflict"], grace, quiet, windows, ignore, *rest)


def mebibytes(text: str) -> int:
    """Cards count in powers of two, however the unit is written. Raises ValueError with a whole sentence."""
    match = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]{1,3})?)\s*([mg])i?b?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not an amount of memory with its unit. Write it as 512MiB or 1.5GiB.")
    if (amount := round(float(match[1]) * (1024 if match[2] == "g" else 1))) > MOST_MIB:
        raise ValueError(f"{text!r} is more than {MOST_MIB >> 10}GiB.")
    return amount


def percent(text: str) -> int:
    """Raises ValueError with a whole sentence."""
    match = re.fullmatch(r"([0-9]{1,3})\s*%?", text.strip())
    if not match or int(match[1]) > 100:
        raise ValueError(f"{text!r} is not a whole percentage from 0% to 100%.")
    return int(match[1])


def card_name(text: str) -> str:
    """A UUID or a PCI address, in its one spelling. Raises ValueError with a whole sentence."""
    if match := _UUID.fullmatch(text.strip().lower()):
        return f"GPU-{match[1]}"
    if address := canonical(text):
        return address
    why = "An index can pass to another card. " if re.fullmatch(r"(/dev/nvidia)?\d+", text.strip()) else ""
    raise ValueError(f"{text!r} is neither a card's UUID nor its PCI address. {why}`gpufleet node status` shows both.")

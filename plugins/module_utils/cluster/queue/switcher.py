"""Which of the switches that work needs are asked for now, and which cards have idled for long enough."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from ...nodes.vfio.mode_requests import NVIDIA
from . import modes
from .demand import Need, Switch
from .sites import UNSUITED, Request, Site

# In seconds. The watch shows a request a moment after it was made.
_UNSEEN, _LOOK_AGAIN = 10, 5


class Switcher:
    def __init__(self) -> None:
        self.due = math.inf
        self._idle: dict[tuple[str, str], tuple[int, float]] = {}
        """By node and resource, how many cards are idle in vfio mode, and since when."""
        self._asked: dict[str, tuple[object, float]] = {}

    def allowed(
        self, sites: Mapping[str, Site], wanted: Sequence[Switch], vms: Collection[Need], now: float
    ) -> list[Switch]:
        """`sites` are those with cards that may change, with all that has been started or promised. `vms` wait."""
        found: dict[str, Switch] = {}
        self._asked = {name: (last, at) for name, (last, at) in self._asked.items() if now < at + _UNSEEN}
        for switch in (every := [*wanted, *self._idled(sites, vms, now)]):
            state = sites[switch.node].node.modes
            is_unseen = switch.node in self._asked and self._asked[switch.node][0] == state.last
            if state.may_ask(switch.mode, now) and not is_unseen:
                found[switch.node], self._asked[switch.node] = switch, (state.last, now)
        ends = [since + time for _, since in self._idle.values() for time in (modes.IDLE, modes.IDLE_IF_AWAITED)]
        ends = [end for end in ends if end > now]
        self.due = min([*ends, now + _LOOK_AGAIN if every else math.inf])
        return list(found.values())

    def _idled(self, sites: Mapping[str, Site], vms: Collection[Need], now: float) -> Iterator[Switch]:
        before, self._idle = self._idle, {}
        for name, site in sites.items():
            for kind in site.stock.kinds(lambda card: card.in_vfio) if site.free.block != "offline" else ():
                if choice := site.stock.coming_back(kind, len(kind)):
                    count, since = before.get((name, choice.resource), (0, now))
                    since = since if choice.switched <= count else now
                    self._idle[name, choice.resource] = choice.switched, since
                    if now < since + modes.IDLE:
                        continue
                    is_awaited = any(site.obstacle(Request.of(need)) not in UNSUITED for need in vms)
                    if not is_awaited or now >= since + modes.IDLE_IF_AWAITED:
                        yield Switch(name, NVIDIA, choice.addresses, choice.switched)

"""Types that stand for small units of a card, such as MiB. Only the nodes can tell a quota of those from one of cards.

Ceilings count such a quota in whole cards, and a container's default limits go by the parts of a card that it begins.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...kube.objects import dig, labels_of
from ...nodes import card_states
from ...nodes.names import GROUP
from ...nodes.resources import MOST_SLICES, SHARED_SUFFIX, may_be_card

ANNOTATION = f"share.{GROUP}/units"
PARTS = 16
Units = Mapping[str, int]
"""By type, how many make a card or a MIG instance."""


def of_nodes(nodes: Iterable[Mapping[str, Any]]) -> dict[str, int]:
    """Where nodes differ the coarsest counts, which gives the highest ceilings."""
    fewest: dict[str, int] = {}
    for kind, replicas in (each for node in nodes for each in _replicas(node)):
        fewest[kind] = min(replicas, fewest.get(kind, replicas))
    return {kind: replicas for kind, replicas in fewest.items() if replicas > MOST_SLICES}


def stored(quota: Mapping[str, Any] | None) -> dict[str, int]:
    """Those that a pool's ceilings were made with."""
    text = dig(quota, "metadata", "annotations", ANNOTATION) or ""
    return {kind: int(replicas) for kind, replicas in re.findall(r"(\S+)=([1-9][0-9]*)", text)}


def parts(count: int, per_card: int) -> int:
    return math.ceil(count * PARTS / per_card)


def _replicas(node: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    if cards := card_states.read(node):
        devices = (each for card in cards for each in (card, *card["instances"]))
        yield from ((each["resource"], each["replicas"]) for each in devices if each["resource"])
        return
    # Under NVIDIA's own device plugin. Where slices have a name of their own, the plain one is for what is not sliced.
    offered = {kind for kind, n in (dig(node, "status", "capacity") or {}).items() if may_be_card(kind) and n != "0"}
    for kind in offered:
        label = labels_of(node).get(f"{kind.removesuffix(SHARED_SUFFIX)}.replicas", "")
        yield kind, int(label) if re.fullmatch("[0-9]{1,9}", label) and kind + SHARED_SUFFIX not in offered else 1

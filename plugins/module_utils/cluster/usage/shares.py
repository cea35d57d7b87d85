"""Which model of card a pod holds, and what fraction of one. Only its node can say that, so the answer is bounded."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...kube.objects import labels_of
from ...nodes import card_states
from ...nodes.card_states import CardState
from ...nodes.resources import MIG_PREFIX, RESERVED_PREFIX, SHARED_SUFFIX, WHOLE, for_vms
from ...nodes.vfio import passthrough_states
from ..capacity.demand import Amounts
from ..capacity.kinds import SLICES
from ..capacity.marks import compute_slices, model_of
from ..sharing.products import gpu_named

UNKNOWN = "unknown"
Shares = tuple[tuple[str, float], ...]
"""How many cards of each model."""
_USUAL_SLICES = 7


class Unit(NamedTuple):
    """What one of a resource gives: a card, a time slice, a MIG instance or a slice of that."""

    resource: str
    model: str
    fraction: float
    pods: frozenset[str] = frozenset()


class Cards(NamedTuple):
    units: tuple[Unit, ...] = ()
    labelled: str = UNKNOWN
    """The model that the node's labels name."""

    @classmethod
    def of(cls, node: Mapping[str, Any]) -> Cards:
        labels = labels_of(node)
        for_guests = [
            Unit(for_vms(card["pci_id"]), _model(card["name"] or card["pci_id"]), 1)
            for card in passthrough_states.in_vfio(node)
        ]
        listed = [unit for card in card_states.read(node) or () for unit in _of_card(card)]
        return cls((*(listed or _of_labels(labels)), *for_guests), _model(labels.get("nvidia.com/gpu.product")))

    def shares(self, pod: str, requests: Amounts) -> tuple[Shares, bool]:
        """And whether the node names that pod's cards. Until it does, the pod has a part of each that it may be on."""
        sums: dict[str, float] = defaultdict(float)
        certain = True
        for resource, amount in requests:
            offered = [unit for unit in self.units if unit.resource == resource]
            named = [unit for unit in offered if pod in unit.pods]
            certain &= bool(named)
            units = named or offered or [Unit(resource, self.labelled, _of_instance(resource, self.labelled))]
            for unit in units:
                sums[unit.model] += amount * unit.fraction / len(units)
        return tuple((model, round(share, 9)) for model, share in sorted(sums.items())), certain


def _of_card(card: CardState) -> Iterator[Unit]:
    model, claimants = _model(card["name"] or card["pci_id"]), frozenset(card["claimants"])
    slices = max((profile["slices"] for profile in card["profiles"]), default=0)
    for each in card["instances"]:
        fraction = _of_instance(MIG_PREFIX + each["profile"], model, slices) / max(each["replicas"], 1)
        yield Unit(each["resource"] or "", model, fraction, frozenset(each["pods"]))
    if not card["mig_enabled"] and card["state"] != "vfio":
        yield Unit(card["resource"] or WHOLE, model, 1 / max(card["replicas"], 1), frozenset(card["pods"]) - claimants)
    if card["reservation"]:
        yield Unit(RESERVED_PREFIX + card["reservation"].lower(), model, 1, claimants)


def _of_labels(labels: Mapping[str, str]) -> Iterator[Unit]:
    """Under NVIDIA's own device plugin. With the strategy `single`, the product ends in the instances' profile."""
    for key, product in labels.items():
        resource = key.removesuffix(".product")
        if resource == key or not (resource == WHOLE or resource.startswith(MIG_PREFIX)):
            continue
        model, written = _model(product), labels.get(f"{resource}.replicas", "")
        replicas = max(int(written), 1) if re.fullmatch(r"[0-9]{1,9}", written) else 1
        profile = product.partition("-MIG-")[2]
        fraction = _of_instance(MIG_PREFIX + profile if profile else resource, model)
        # Where slices have a name of their own, the plain one is for what is not sliced.
        renamed = replicas > 1 and not product.endswith("-SHARED")
        yield Unit(resource, model, fraction if renamed else fraction / replicas)
        yield Unit(SLICES if resource == WHOLE else resource + SHARED_SUFFIX, model, fraction / replicas)


def _of_instance(resource: str, model: str, slices: int = 0) -> float:
    """Its part of the card's compute slices. What is no MIG instance is a whole card."""
    if not resource.startswith(MIG_PREFIX):
        return 1
    slices = slices or max((profile.slices for profile in gpu_named(0, model).profiles), default=_USUAL_SLICES)
    return min(compute_slices(resource) / slices, 1)


def _model(name: str | None) -> str:
    return sys.intern(model_of(name or "")[:63] or UNKNOWN)

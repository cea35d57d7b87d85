"""The cards behind a node's resources: from the guardian's list where there is one, else from its marks."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...nodes import card_states
from ...nodes.card_states import CardState, MigInstance, SharingState
from ...nodes.names import BUSY_LABEL
from ...nodes.resources import RESERVED_PREFIX, VM_PREFIX, WHOLE, for_vms
from ...nodes.vfio import passthrough_states
from ..sharing.slicing import is_packed
from .kinds import FULL, MIG, SLICE, UNKNOWN, VM, kind_of
from .marks import EXACT, Marks, model_of

_CAUSES = {"failed": "failed", "busy": "owner", "kept": "owner", "starting": "changing", "reshaping": "changing"}


class Unit(NamedTuple):
    """A card or a MIG instance, which is offered `replicas` times. `cause` is why it would be withheld."""

    resource: str
    kind: str
    replicas: int
    idle: int
    """How many of those no pod has, by the guardian's list."""
    cause: str
    card: str
    """Its PCI address."""
    model: str
    memory_mib: int
    alone: bool = False
    """A container that gets a slice of it may ask for no other."""
    packed: bool = False
    """A container may get several of its slices."""
    reservation: str = ""
    """The resource by which claimants get it."""
    claimed: bool = False
    whole_mib: int = 0
    """What a claimant gets, where an MPS share has only a part."""


class Hardware:
    def __init__(self, node: Mapping[str, Any], capacity: Mapping[str, int], allocatable: Mapping[str, int]) -> None:
        labels, annotations = (node["metadata"].get(part) or {} for part in ("labels", "annotations"))
        self.cards = card_states.read(node) or []
        passthrough = passthrough_states.read(node)
        on_bus = passthrough["cards"] if passthrough else []
        # The guardian is stopped during a switch, so its list may be the older one.
        in_vfio = {card["address"]: for_vms(card["pci_id"]) for card in on_bus if card["mode"] == "vfio"}
        self.for_vms = len(in_vfio)
        sliced = any(each["replicas"] > 1 for card in self.cards for each in (card, *card["instances"]))
        rules = card_states.sharing(node) if sliced else None
        self.units = [unit for card in self.cards if card["address"] not in in_vfio for unit in _units(card, rules)]
        named = {unit.resource for unit in self.units}
        # Any other name under NVIDIA's prefix may be a network adapter's.
        self.totals = {
            name: max(capacity[name], allocatable[name])
            for name in capacity
            if name in named or kind_of(name) or name.startswith(RESERVED_PREFIX)
        }
        for resource in self.totals:
            if passthrough and resource.startswith(VM_PREFIX):  # Kubelet goes on listing a card that has left vfio-pci.
                there = max(list(in_vfio.values()).count(resource), allocatable[resource])
                self.totals[resource] = min(self.totals[resource], there)
        self.marks = (
            None if self.cards else Marks(labels, annotations, {n: t for n, t in self.totals.items() if kind_of(n)})
        )
        models = sorted({model_of(card["name"]) for each in (self.cards, on_bus) for card in each if card["name"]})
        marked = self.marks.product if self.marks else str(labels.get(f"{WHOLE}.product", ""))
        self.product = marked or ", ".join(models)
        self.models = models or [model_of(name) for name in marked.split(", ") if name]
        self.physical, self.bound = len({card["address"] for each in (self.cards, on_bus) for card in each}), EXACT
        if self.marks and not self.physical:
            in_vms = sum(total for resource, total in self.totals.items() if kind_of(resource) == VM)
            self.physical, self.bound = self.marks.physical + in_vms, self.marks.bound
        # A cloud's labels count other makers' cards too.
        self.present = bool(self.cards or on_bus or any(self.totals.values()) or (self.marks and self.marks.is_nvidias))
        owners = any(card["kept"] for card in on_bus) or (labels.get(BUSY_LABEL) == "true" and not self.cards)
        self.usual_cause = "owner" if owners else "failed"
        """For a withheld unit that no card explains. Any device plugin withholds what it finds unhealthy."""

    def labelled(self, resource: str) -> tuple[str, str, int]:
        """The kind, the model and the MiB of memory, for what no guardian's list explains."""
        if self.marks:
            return self.marks.of(resource)
        return kind if (kind := kind_of(resource)) in (MIG, VM) else UNKNOWN, "", 0


def _units(card: CardState, rules: SharingState | None) -> Sequence[Unit]:
    cause = _CAUSES.get(card["state"], "reserved" if card["exclusive"] or card["claimants"] else "")
    address, model = sys.intern(card["address"]), model_of(card["name"] or "")

    def unit(resource: str, kind: str, of: CardState | MigInstance, memory: int | None) -> Unit:
        idle = 0 if card["claimants"] else max(of["replicas"] - of["taken"], 0)
        alone = bool(card["mps"] or (rules and rules["one_slice_each"])) and of["replicas"] > 1
        packed = is_packed(of["replicas"], bool(rules and rules["packed"]))
        why = "failed" if of.get("fault") else cause
        return Unit(sys.intern(resource), kind, of["replicas"], idle, why, address, model, memory or 0, alone, packed)

    if card["mig_enabled"] or card["state"] in ("mig", "vfio"):
        sizes = {profile["name"]: profile["memory_mib"] for profile in card["profiles"]}
        return [unit(e["resource"], MIG, e, sizes.get(e["profile"])) for e in card["instances"] if e["resource"]]
    whole = unit(card["resource"] or WHOLE, SLICE if card["replicas"] > 1 else FULL, card, card["memory_mib"])
    if card["mps"]:
        whole = whole._replace(memory_mib=whole.memory_mib // card["mps"], whole_mib=whole.memory_mib)
    reservation = RESERVED_PREFIX + card["reservation"].lower() if card["reservation"] else ""
    return [whole._replace(reservation=reservation, claimed=bool(card["claimants"]))]

"""Decides each card's state, and from that the devices that each resource name lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from .cards import Card
from .cdi import Coverage, device_name
from .plugin import Device

WHOLE_CARDS = "nvidia.com/gpu"


class State(StrEnum):
    STARTING = "starting"
    READY = "ready"
    FAILED = "failed"
    VFIO = "vfio"
    MIG = "mig"


@dataclass(frozen=True)
class Verdict:
    card: Card
    state: State
    reason: str = ""

    def status(self) -> dict[str, Any]:
        facts = self.card.facts
        return {
            "address": self.card.address,
            "uuid": facts.uuid if facts else None,
            "name": facts.name if facts else None,
            "minor": facts.minor if facts and self.card.confirmed else None,
            "numa_node": self.card.numa_node,
            "state": self.state.value,
            "reason": self.reason,
        }


def judge(card: Card, spec: Coverage) -> Verdict:
    if card.on_vfio:
        return Verdict(card, State.VFIO, "it is bound to vfio-pci")
    if card.health.fault:
        return Verdict(card, State.FAILED, card.health.fault)
    if not (card.facts and card.confirmed):
        return Verdict(card, State.STARTING, "NVML has not answered for it yet")
    if card.facts.mig_enabled:
        return Verdict(card, State.MIG, "MIG mode is on, so it cannot be used whole")
    if spec.minors.get(card.facts.uuid) == card.facts.minor:
        return Verdict(card, State.READY)
    if card.facts.uuid in spec.left_out:
        return Verdict(card, State.FAILED, f"the CDI spec cannot name it: {spec.problem}")
    return Verdict(card, State.STARTING, "the CDI spec does not name it yet")


def devices(verdicts: Sequence[Verdict]) -> dict[str, list[Device]]:
    """A failed card stays listed, as unhealthy, so that the Node's capacity shows it."""
    whole = [
        Device(facts.uuid, device_name(facts.uuid), verdict.card.numa_node, verdict.reason)
        for verdict in verdicts
        if (facts := verdict.card.facts) and not facts.mig_enabled and verdict.state in (State.READY, State.FAILED)
    ]
    return {WHOLE_CARDS: whole}

"""The cards that VMs can get, and when a node is asked for a card's other mode.

A card changes only for work whose turn has come, and which then gets it, or once it has idled in vfio mode.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ...base.quantities import count
from ...kube.objects import dig, labels_of
from ...nodes import card_states
from ...nodes.kubevirt_names import KVM, LEFT_OUT_LABEL
from ...nodes.names import LENT_LABEL
from ...nodes.resources import for_vms
from ...nodes.vfio import mode_requests, passthrough_states
from ...nodes.vfio.mode_requests import VFIO

# In seconds. For so long a card idles in vfio mode, also while a VM waits that could use it.
IDLE, IDLE_IF_AWAITED = 600, 3600
# For so long a node is left alone after a switch, a refusal and a failure, and with a request that it does not answer.
DWELL, AFTER_REFUSAL, AFTER_FAILURE, UNANSWERED = 60, 10, 300, 600


class Card(NamedTuple):
    address: str
    resource: str
    """As VMs ask for it."""
    model: str
    memory_mib: int
    in_vfio: bool
    on_demand: bool
    withheld: bool
    """It is for VMs, but not just now."""


class Modes(NamedTuple):
    """Of one node."""

    cards: tuple[Card, ...] = ()
    runs_vms: bool = False
    gets_handler: bool = False
    """A lent machine runs VMs only once it has a card for them."""
    last: mode_requests.Request | None = None
    answer: mode_requests.Answer | None = None

    @classmethod
    def of(cls, node: Mapping[str, Any]) -> Modes:
        runs_vms, labels = False, labels_of(node)
        with suppress(ValueError):
            runs_vms = count(dig(node, "status", "allocatable", KVM) or 0) > 0
        report = passthrough_states.read(node)
        usable = [each for each in report["cards"] if each["mode"] == VFIO or each["allowed"]] if report else []
        gets_handler = bool(report and report["kvm"] and LENT_LABEL in labels and LEFT_OUT_LABEL not in labels)
        if not usable:
            return cls((), runs_vms, gets_handler)
        sizes = {each["address"]: each["memory_mib"] for each in card_states.read(node) or ()}
        cards = tuple(
            Card(
                address=each["address"],
                resource=for_vms(each["pci_id"]),
                model=each["name"] or each["pci_id"],
                memory_mib=sizes.get(each["address"]) or 0,
                in_vfio=each["mode"] == VFIO,
                on_demand=each["on_demand"],
                withheld=each["kept"] if each["mode"] == VFIO else not each["on_demand"],
            )
            for each in usable
        )
        return cls(cards, runs_vms, gets_handler, mode_requests.last(node), mode_requests.answer(node))

    def is_switching(self, now: float) -> bool:
        return bool(self.last and not self.answer and now < self.last.at + UNANSWERED)

    def is_settling(self, now: float) -> bool:
        """Whether the cards of its last switch may not be on offer yet."""
        return self.is_switching(now) or bool(
            self.last and self.answer and not self.answer.refusal and now < self.last.at + DWELL
        )

    def has_failed(self, now: float) -> bool:
        """Then the queue looks elsewhere for a while."""
        if not self.last or (self.answer and not self.answer.refusal):
            return False
        failed = self.last.at + (0 if self.answer else UNANSWERED)
        return failed <= now < failed + (AFTER_REFUSAL if self.answer and not self.answer.failed else AFTER_FAILURE)

    def may_ask(self, mode: str, now: float) -> bool:
        """Only VMs that follow each other need not wait: what a card in vfio mode offers is known at once."""
        if self.is_switching(now) or self.has_failed(now):
            return False
        return not self.is_settling(now) or bool(self.last and self.last.mode == mode == VFIO)

"""The verdicts, as each audience may see them. Only `users` and the journal name the owner's processes."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.host.guardian_settings import (
    BUSY_LABEL,
    CARDS_ANNOTATION,
    CARDS_FORMAT,
)

from .cards import Card
from .offers import State, Verdict

log = logging.getLogger(__name__)

EVENTS = {State.BUSY: "GpuBusy", State.KEPT: "GpuKept"}


def public(verdict: Verdict) -> dict[str, Any]:
    facts = verdict.card.facts
    return {
        "address": verdict.card.address,
        "uuid": facts.uuid if facts else None,
        "name": facts.name if facts else None,
        "state": verdict.state.value,
        "reason": verdict.reason,
        "pods": [str(job) for job in verdict.situation.jobs],
    }


def local(verdict: Verdict) -> dict[str, Any]:
    card = verdict.card
    minor = card.facts.minor if card.facts and card.confirmed else None
    return public(verdict) | {"minor": minor, "numa_node": card.numa_node, "reclaimed": verdict.reclaimed}


def users(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    return {
        verdict.card.address: [
            {"pid": use.process.pid, "name": use.process.name, "uid": use.process.uid, "certain": use.certain}
            for use in verdict.situation.uses
        ]
        for verdict in verdicts
    }


def node_labels(verdicts: Sequence[Verdict]) -> dict[str, str]:
    return {BUSY_LABEL: str(any(verdict.state is State.BUSY for verdict in verdicts)).lower()}


def node_annotations(verdicts: Sequence[Verdict]) -> dict[str, str]:
    document = {"version": CARDS_FORMAT, "cards": [public(verdict) for verdict in verdicts]}
    return {CARDS_ANNOTATION: json.dumps(document, separators=(",", ":"))}


class Changes:
    """One line in the journal for each change of a card, and an event for those that others care about."""

    def __init__(self, cards: Sequence[Card], announce: Callable[[str, str, str, bool], None]) -> None:
        self.counts: Mapping[str, int] = {}
        """How often a card has entered each state."""
        self._announce = announce
        self._shown = {card.address: (State.FAILED, card.health.fault, "") for card in cards if card.health.fault}

    def note(self, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            shown = (verdict.state, verdict.reason, ", ".join(map(str, verdict.situation.jobs)))
            before = self._shown.get(verdict.card.address, (State.STARTING, "", ""))
            if verdict.state is not State.STARTING and shown != before:
                self._shown[verdict.card.address] = shown
                self._tell(verdict, before[0], shown[2], news=shown[:2] != before[:2])

    def _tell(self, verdict: Verdict, before: State, pods: str, news: bool) -> None:
        state, gpu = verdict.state, f"GPU {verdict.card.name}"
        if state is not before:
            self.counts = Counter(self.counts) + Counter([state.value])
        if state is State.FAILED:
            message = f"{gpu} has failed: {verdict.reason}"
            if news:
                log.warning("%s", message)
                self._announce("Warning", "GpuFailed", message, False)
            return
        message = f"{gpu} is {state}: {verdict.reason}" if verdict.reason else f"{gpu} is {state}"
        who = ", ".join(f"{use.process.name!r}, pid {use.process.pid}" for use in verdict.situation.uses[:3])
        log.info("%s%s%s", message, f" ({who})" if who else "", f"; pod {pods} has it" if pods else "")
        if before is State.FAILED and state not in (State.VFIO, State.MIG):
            self._announce("Normal", "GpuRecovered", f"{gpu} has recovered", False)
        if state is not before and state in EVENTS:
            self._announce("Normal", EVENTS[state], message, True)
        elif before in EVENTS and state in (State.FREE, State.LENT):
            self._announce("Normal", "GpuOffered", f"{gpu} is on offer again", True)

"""How each card is to be cut: what the admins ask for if it fits these cards, and else the last setting that did."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field, replace
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.geometry import Gpu, Layout, Placed, Profile
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.names import BadConfig
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.offers import Offer, offers
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.slicing import WHOLE_CARDS, Slicing

from .cards import Card
from .demands import Demands
from .nvml import Facts

SLICING, MIG = "time-slicing", "mig"


@dataclass(frozen=True)
class Cut:
    """Cards are named by UUID."""

    offers: Mapping[str, tuple[Offer, ...]] = field(default_factory=dict)
    changes: Mapping[str, Layout | None] = field(default_factory=dict)
    """The layout of each card that does not have it yet."""
    slicing: Slicing = WHOLE_CARDS
    strategy: str = "mixed"
    mig: str | None = None
    problems: Mapping[str, str] = field(default_factory=dict)
    """Why what was asked is not in force, by topic."""


class Cutter:
    """It does no input or output. Its record must outlast a reboot."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        self._good = {topic: Demands.from_record(record.get(topic)) for topic in (SLICING, MIG)}
        self._found: dict[str, Layout | None] = {}
        # Some cards show no profiles while MIG is off, and a reboot turns it off on some.
        self._profiles: dict[str, tuple[Profile, ...]] = {}
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            self._found = found_layouts(record)
            self._profiles = {uuid: tuple(map(_profile, listed)) for uuid, listed in record["profiles"].items()}
        self._inputs: object = None
        self._cut = Cut()

    def record(self) -> dict[str, Any]:
        return {
            **{topic: demands.record() for topic, demands in self._good.items()},
            "found": {uuid: layout and [astuple(one) for one in layout] for uuid, layout in self._found.items()},
            "profiles": {uuid: [asdict(one) for one in listed] for uuid, listed in self._profiles.items()},
        }

    def remember(self, facts: Facts) -> None:
        """Call it before a card is reshaped. It gets this shape back when no layout is asked for any more."""
        self._found.setdefault(facts.uuid, facts.layout)
        self._inputs = None

    def cut(self, cards: Sequence[Card], demands: Demands, working: bool) -> Cut:
        """The same object for as long as nothing changes."""
        heard = bool(cards) and all(card.confirmed or card.health.fault for card in cards if card.on_nvidia)
        inputs = (demands, heard, working, [(card.facts, card.gpu, card.confirmed) for card in cards])
        if inputs != self._inputs:
            self._inputs, self._cut = inputs, self._choose(cards, demands if heard else None)
            if heard and not working and self._cut.mig is None:
                for card in cards:
                    if card.facts and card.confirmed and card.facts.uuid not in self._cut.changes:
                        self._found.pop(card.facts.uuid, None)
        return self._cut

    def _choose(self, cards: Sequence[Card], demands: Demands | None) -> Cut:
        """Nothing new is judged by some of the cards. Of two settings that clash, the one that reshapes gives way."""
        known = [(card, self._gpu(card, card.facts)) for card in cards if card.facts and not card.on_vfio]
        new, old = dict.fromkeys((SLICING, MIG), demands), self._good
        failures: dict[tuple[str, ...], str] = {}
        for taken in ((SLICING, MIG), (SLICING,), (MIG,), ()) if demands else ((),):
            slicing, mig = ((topic in taken and new[topic]) or old[topic] for topic in (SLICING, MIG))
            try:
                cut = self._try(known, slicing, mig)
            except BadConfig as error:
                failures[taken] = str(error)
                continue
            self._good = {SLICING: slicing, MIG: mig}
            return replace(cut, problems=_blame(taken, failures))
        # The cards are no longer those that the last good settings were for.
        problems = _blame((), failures) if demands else {}
        for slicing, mig in ((demands, None), (old[SLICING], None)):
            with suppress(BadConfig):
                cut = self._try(known, slicing or old[SLICING], mig)
                return replace(cut, problems={k: v for k, v in problems.items() if k == MIG or slicing is not demands})
        return replace(self._try(known, Demands(), None), problems=problems)

    def _try(self, known: Sequence[tuple[Card, Gpu]], for_slicing: Demands, for_mig: Demands | None) -> Cut:
        """Without `for_mig`, every card stays as it is."""
        gpus = [gpu for _, gpu in known]
        slicing = for_slicing.sharing.slicing(for_slicing.slicing_label)
        strategy = slicing.mig_strategy or for_slicing.sharing.mig_strategy
        config = for_mig.sharing.mig(for_mig.mig_label) if for_mig else None
        if config:
            wanted = config.layouts(gpus)
        else:
            wanted = {gpu.index: self._found.get(gpu.uuid, gpu.layout) if for_mig else gpu.layout for gpu in gpus}
        behind = {gpu.uuid for gpu in gpus if wanted[gpu.index] != gpu.layout}
        shaped = [replace(g, layout=wanted[g.index], instance_uuids=()) if g.uuid in behind else g for g in gpus]
        final, present = offers(shaped, slicing, strategy), []
        with suppress(BadConfig):  # The `single` strategy has no name for what lies between two layouts.
            present = offers(gpus, slicing, strategy) if behind else []
        by_card = {
            gpu.uuid: tuple(o for o in (present if gpu.uuid in behind else final) if o.index == gpu.index and o.uuid)
            for gpu in gpus
        }
        changes = {
            gpu.uuid: wanted[gpu.index]
            for card, gpu in known
            if gpu.uuid in behind or (for_mig and gpu.uuid in self._found and _mode_pends(card.facts))
        }
        return Cut(by_card, changes, slicing, strategy, config.name if config else None)

    def _gpu(self, card: Card, facts: Facts) -> Gpu:
        if facts.mig_enabled and facts.profiles:
            self._profiles[facts.uuid] = facts.profiles
        return Gpu(
            index=card.index,
            name=facts.name,
            uuid=facts.uuid,
            pci_id=card.pci_id or "",
            subsystem_id=card.subsystem_id or "",
            mig_capable=facts.mig_capable,
            profiles=facts.profiles or self._profiles.get(facts.uuid, ()),
            layout=facts.layout,
            instance_uuids=tuple(instance.uuid for instance in facts.instances),
        )


def found_layouts(record: Mapping[str, Any]) -> dict[str, Layout | None]:
    """The shape that each card had before the guardian first changed it."""
    found = record.get("found", {})
    return {uuid: None if rows is None else tuple(Placed(*row) for row in rows) for uuid, rows in found.items()}


def _mode_pends(facts: Facts | None) -> bool:
    return facts is not None and facts.mig_pending != facts.mig_enabled


def _blame(taken: tuple[str, ...], failures: Mapping[tuple[str, ...], str]) -> dict[str, str]:
    """Each setting that was left out gets the error that it gave by itself, or else the one that both gave."""
    both = failures.get((SLICING, MIG), "")
    return {topic: failures.get((topic,), both) for topic in (SLICING, MIG) if both and topic not in taken}


def _profile(written: Mapping[str, Any]) -> Profile:
    tuples = {"starts": tuple(written["starts"]), "engines": tuple(map(tuple, written["engines"]))}
    return Profile(**{**written, **tuples})

"""Planning and writing changes to reservations, and waiting for the nodes to show them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ...base.errors import Denied
from ...base.values import BadSetting, as_bool
from ...base.waiting import wait_until
from ..prerequisites import NotYet
from ..principal import Principal
from ..store import Store, retrying
from . import cards, index
from .cards import UNCLAIMABLE, NodeCards
from .reservation import MOST_CARDS, MOST_NAMESPACES, PATH, Card, Reservation, checked_name, checked_namespace


class Spec(NamedTuple):
    """None leaves that part as it is."""

    name: str
    gpus: tuple[tuple[str, str], ...] | None = None
    namespaces: tuple[str, ...] | None = None
    exclusive: bool | None = None
    absent: bool = False

    @classmethod
    def of(cls, name: object, gpus: object = None, namespaces: object = None, exclusive: object = None) -> Spec:
        shown = checked_name(name)
        if shown.lower() == index.PROBE:
            raise BadSetting("The reservation's name", "is one that gpufleet uses", "Choose another.")
        return cls(
            shown,
            None if gpus is None else tuple(map(cards.parse, _some(gpus, f"The GPUs of {shown}", MOST_CARDS))),
            None if namespaces is None else _namespaces(shown, namespaces),
            None if exclusive is None else as_bool(exclusive, f"`exclusive` of {shown}"),
        )


class Step(NamedTuple):
    before: Reservation | None
    after: Reservation | None


def forget_node(store: Store, principal: Principal, node: str) -> bool:
    """Take a removed node's cards out. A reservation stays even if it is left with none."""

    def attempt() -> bool:
        changed = False
        for each in index.read(store):
            if (kept := tuple(card for card in each.cards if card.node != node)) != each.cards:
                store.api.replace(replace(each, cards=kept).to_object())
                principal.audit("reservation.forget_node", each.display_name, node=node)
                changed = True
        if changed:
            index.synchronise(store)
        return changed

    with suppress(NotYet):
        return retrying(attempt)
    return False


def _some(values: object, what: str, most: int) -> list[object]:
    if not isinstance(values, (list, tuple)) or not 0 < len(values) <= most:
        raise BadSetting(what, f"are not a list of 1 to {most}", "Give one such as [node-a:0] or [team-a].")
    return list(values)


def _namespaces(name: str, values: object) -> tuple[str, ...]:
    listed = _some(values, f"The namespaces of {name}", MOST_NAMESPACES)
    return tuple(sorted({checked_namespace(each, f"A namespace of {name}") for each in listed}))


def plan(store: Store, specs: Sequence[Spec], remember: bool) -> list[Step]:
    found, nodes = {each.name: each for each in index.read(store)}, NodeCards(store.api)
    steps: dict[str, Step] = {}
    for spec in specs:
        if (name := spec.name.lower()) in steps:
            raise BadSetting(f"The reservation {spec.name}", "is listed twice", "Names that differ in case are one.")
        before = found.get(name)
        steps[name] = Step(before, None if spec.absent else _wanted(nodes, spec, before, remember))
    holders = {card.key: each for each in found.values() if each.name not in steps for card in each.cards}
    for after in (step.after for step in steps.values() if step.after):
        for card in after.cards:
            if (holder := holders.setdefault(card.key, after)) is not after:
                raise Denied(
                    409,
                    "reserved_twice",
                    f"{card} is in the reservation {holder.display_name}. Nothing was changed. "
                    f"Take it out of that one, or give {after.display_name} another card.",
                )
    return list(steps.values())


def within(store: Store, specs: Sequence[Spec], only: Collection[str]) -> tuple[list[Spec], list[str]]:
    """Those that change no card of a node outside `only`, and a remark on each of the others."""
    found, nodes = {each.name: each for each in index.read(store)}, NodeCards(store.api)
    kept, remarks = [], []
    for spec in specs:
        if others := sorted(_touched(nodes, spec, found.get(spec.name.lower()), only)):
            remarks.append(f"The reservation {spec.name} is left for a run that includes {', '.join(others)}.")
        else:
            kept.append(spec)
    return kept, remarks


def _touched(nodes: NodeCards, spec: Spec, before: Reservation | None, only: Collection[str]) -> set[str]:
    theirs = {card.key: card for card in (before.cards if before else ()) if card.node not in only}
    held = {node for node, _ in theirs}
    if spec.absent:
        return held
    staying = set()
    remembered = {(card.node, card.selector): key for key, card in theirs.items()}
    for node, selector in spec.gpus or theirs:
        if node in only:
            continue
        key = remembered.get((node, selector), (node, selector))
        if key not in theirs:
            with suppress(Denied):
                key = nodes.resolve(node, selector).key
        staying.add(key)
    touched = {node for node, _ in staying ^ theirs.keys()}
    if before and (
        set(spec.namespaces or before.namespaces) != set(before.namespaces)
        or spec.exclusive not in (None, before.exclusive)
    ):
        touched |= held
    return touched


def _wanted(nodes: NodeCards, spec: Spec, before: Reservation | None, remember: bool) -> Reservation:
    if not before and not (spec.gpus and spec.namespaces):
        raise BadSetting(f"The reservation {spec.name}", "is new", "Give both its GPUs and its namespaces.")
    base = before or Reservation(spec.name)
    known = {card.key: card for card in base.cards}
    if remember:
        known |= {(card.node, card.selector): card for card in base.cards}
    chosen: dict[tuple[str, str], Card] = {}
    for node, selector in spec.gpus or ():
        card = known.get((node, selector)) or nodes.resolve(node, selector)
        state = nodes.find(card)
        if card.key not in known and state and state["mig_enabled"]:
            fix = "A reservation gives whole cards: turn MIG off on it, or choose another."
            raise Denied(409, "mig_card", f"{card} is in MIG mode. Nothing was changed. {fix}")
        if chosen.setdefault(card.key, card).selector != card.selector:
            raise BadSetting(str(card), f"is named twice in {spec.name}", "Name each card once.")
    wanted = replace(
        base,
        cards=tuple(sorted(chosen.values())) or base.cards,
        namespaces=spec.namespaces or base.namespaces,
        exclusive=base.exclusive if spec.exclusive is None else spec.exclusive,
    )
    same = (set(wanted.cards), set(wanted.namespaces)) == (set(base.cards), set(base.namespaces))
    return replace(base, exclusive=wanted.exclusive) if same else wanted


def write(store: Store, audit: Callable[..., None], steps: list[Step], publish: Callable[[Store], object]) -> None:
    """A card that goes from one reservation to another leaves the first before it joins the second."""
    steps = [step for step in steps if step.before != step.after]
    takers = {card.key: step.after.name for step in steps if step.after for card in step.after.cards}
    narrowed: dict[str, Any] = {}
    for before, after in steps:
        if before and not after:
            store.api.delete(PATH, before.name)
            audit("reservation.delete", before.display_name)
        elif before:
            kept = tuple(card for card in before.cards if takers.get(card.key, before.name) == before.name)
            if kept != before.cards:
                narrowed[before.name] = store.api.replace(replace(before, cards=kept).to_object())
    publish(store)
    for before, after in steps:
        if after:
            write = store.api.replace if before else store.api.create
            write(replace(after, stored=narrowed.get(after.name, after.stored)).to_object())
            shown = after.summary()
            audit("reservation.set", shown.pop("name"), **shown)


def await_nodes(store: Store, steps: list[Step], seconds: float) -> None:
    late: list[str] = []

    def followed() -> bool:
        nodes = NodeCards(store.api)
        late[:] = sorted({node for step in steps for node in _behind(nodes, step)})
        return not late

    if not wait_until(followed, seconds, interval=0.1):
        raise Denied(
            409,
            "not_in_force",
            f"The change is stored, but after {seconds:g} s it does not show on {', '.join(late)}. It takes effect "
            "when the guardian there follows: see `journalctl -u gpufleet-guardian` on that machine.",
        )


def _behind(nodes: NodeCards, step: Step) -> list[str]:
    """The nodes that are up, and whose cards do not show this yet."""
    late = []
    wanted = {card.key for card in step.after.cards} if step.after else set()
    for each in filter(None, step):
        for card in each.cards:
            found = nodes.find(card)
            if not found or nodes.state(card) in UNCLAIMABLE:
                continue
            shown = (found["reservation"] or "").lower() == each.name
            if step.after and card.key in wanted:
                done = shown and found["exclusive"] == step.after.exclusive
            else:
                done = not shown or bool(found["claimants"])
            late += [] if done else [card.node]
    return late

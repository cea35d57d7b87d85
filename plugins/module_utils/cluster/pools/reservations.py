"""Making, changing and deleting reservations."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ...base.errors import Denied
from ...base.values import BadSetting, as_bool
from ...base.waiting import wait_until
from ...kube.paths import collection
from ..principal import ADMIN, Principal
from ..store import Store, retrying
from . import cards, index
from .cards import Survey
from .outcome import NotYet, Outcome, outcome
from .reservation import MOST_CARDS, MOST_NAMESPACES, Card, Reservation, checked_name, checked_namespace

WAIT_SECONDS = 20
_NAMESPACES = collection("v1", "Namespace")
_IDLE = {
    cards.OFFLINE: "its node is offline",
    cards.MISSING: "its node no longer shows it",
    "mig": "it is in MIG mode",
}


class Wish(NamedTuple):
    """None leaves that part as it is."""

    name: str
    gpus: tuple[tuple[str, str], ...] | None = None
    namespaces: tuple[str, ...] | None = None
    exclusive: bool | None = None
    absent: bool = False

    @classmethod
    def of(cls, name: object, gpus: object = None, namespaces: object = None, exclusive: object = None) -> Wish:
        shown = checked_name(name)
        if shown.lower() == index.PROBE:
            raise BadSetting("The reservation's name", "is one that gpufleet uses", "Choose another.")
        return cls(
            shown,
            None if gpus is None else tuple(map(cards.parse, _some(gpus, f"The GPUs of {shown}", MOST_CARDS))),
            None if namespaces is None else _namespaces(shown, namespaces),
            None if exclusive is None else as_bool(exclusive, f"`exclusive` of {shown}"),
        )


class _Step(NamedTuple):
    before: Reservation | None
    after: Reservation | None


def listing(store: Store, caller: Principal) -> list[dict[str, Any]]:
    caller.require(ADMIN)
    survey = Survey(store)
    return [
        {**_summary(each), "cards": [survey.describe(card) for card in each.cards]}
        for each in sorted(index.read(store), key=lambda each: each.name)
    ]


def put(
    store: Store,
    caller: Principal,
    name: object,
    gpus: object = None,
    namespaces: object = None,
    exclusive: object = None,
    *,
    dry_run: bool = False,
    wait: float = WAIT_SECONDS,
) -> Outcome:
    return apply(store, caller, [Wish.of(name, gpus, namespaces, exclusive)], dry_run=dry_run, wait=wait)[0]


def delete(
    store: Store, caller: Principal, name: object, *, dry_run: bool = False, wait: float = WAIT_SECONDS
) -> Outcome:
    return apply(store, caller, [Wish(checked_name(name), absent=True)], dry_run=dry_run, wait=wait)[0]


def apply(
    store: Store,
    caller: Principal,
    wishes: Sequence[Wish],
    *,
    dry_run: bool = False,
    remember: bool = False,
    wait: float = WAIT_SECONDS,
) -> list[Outcome]:
    """Check all before changing any, then wait up to `wait` seconds for the nodes to show the result.

    With `remember`, an index or address that a reservation was given before still means the card that it meant then.
    """
    caller.require(ADMIN)
    steps = _plan(store, wishes, remember)
    if not dry_run:
        if any(step.before != step.after for step in steps):
            with index.locked(store):
                steps = _plan(store, wishes, remember)
                _write(store, caller, steps)
        index.publish(store)
        if wait:
            _await_nodes(store, steps, wait)
    survey = Survey(store)
    return [_outcome(store, survey, step) for step in steps]


def forget_node(store: Store, caller: Principal, node: str) -> bool:
    """Take a removed node's cards out. A reservation stays even if it is left with none."""

    def attempt() -> bool:
        changed = False
        for each in index.read(store):
            if (kept := tuple(card for card in each.cards if card.node != node)) != each.cards:
                store.api.replace(replace(each, cards=kept).to_object())
                store.audit(caller, "reservation.forget_node", each.display_name, node=node)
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


def _plan(store: Store, wishes: Sequence[Wish], remember: bool) -> list[_Step]:
    found, survey = {each.name: each for each in index.read(store)}, Survey(store)
    steps: dict[str, _Step] = {}
    for wish in wishes:
        if (name := wish.name.lower()) in steps:
            raise BadSetting(f"The reservation {wish.name}", "is listed twice", "Names that differ in case are one.")
        before = found.get(name)
        steps[name] = _Step(before, None if wish.absent else _wanted(survey, wish, before, remember))
    holders = {card.key: each for each in found.values() if each.name not in steps for card in each.cards}
    for after in (step.after for step in steps.values() if step.after):
        for card in after.cards:
            if (holder := holders.setdefault(card.key, after)) is not after:
                raise Denied(
                    409,
                    "reserved_twice",
                    f"{_named(card)} is in the reservation {holder.display_name}. Nothing was changed. "
                    f"Take it out of that one, or give {after.display_name} another card.",
                )
    return list(steps.values())


def _wanted(survey: Survey, wish: Wish, before: Reservation | None, remember: bool) -> Reservation:
    if not before and not (wish.gpus and wish.namespaces):
        raise BadSetting(f"The reservation {wish.name}", "is new", "Give both its GPUs and its namespaces.")
    base = before or Reservation(wish.name)
    known = {card.key: card for card in base.cards}
    if remember:
        known |= {(card.node, card.selector): card for card in base.cards}
    chosen: dict[tuple[str, str], Card] = {}
    for node, selector in wish.gpus or ():
        card = known.get((node, selector)) or survey.resolve(node, selector)
        state = survey.find(card)
        if card.key not in known and state and state["mig_enabled"]:
            fix = "A reservation gives whole cards: turn MIG off on it, or choose another."
            raise Denied(409, "mig_card", f"{_named(card)} is in MIG mode. Nothing was changed. {fix}")
        if chosen.setdefault(card.key, card).selector != card.selector:
            raise BadSetting(_named(card), f"is named twice in {wish.name}", "Name each card once.")
    wanted = replace(
        base,
        cards=tuple(sorted(chosen.values())) or base.cards,
        namespaces=wish.namespaces or base.namespaces,
        exclusive=base.exclusive if wish.exclusive is None else wish.exclusive,
    )
    same = (set(wanted.cards), set(wanted.namespaces)) == (set(base.cards), set(base.namespaces))
    return replace(base, exclusive=wanted.exclusive) if same else wanted


def _write(store: Store, caller: Principal, steps: list[_Step]) -> None:
    """A card that goes from one reservation to another leaves the first before it joins the second."""
    steps = [step for step in steps if step.before != step.after]
    takers = {card.key: step.after.name for step in steps if step.after for card in step.after.cards}
    narrowed: dict[str, Any] = {}
    for before, after in steps:
        if before and not after:
            store.api.delete(index.PLACE, before.name)
            store.audit(caller, "reservation.delete", before.display_name)
        elif before:
            kept = tuple(card for card in before.cards if takers.get(card.key, before.name) == before.name)
            if kept != before.cards:
                narrowed[before.name] = store.api.replace(replace(before, cards=kept).to_object())
    index.publish(store)
    for before, after in steps:
        if after:
            write = store.api.replace if before else store.api.create
            write(replace(after, stored=narrowed.get(after.name, after.stored)).to_object())
            shown = _summary(after)
            store.audit(caller, "reservation.set", shown.pop("name"), **shown)


def _await_nodes(store: Store, steps: list[_Step], seconds: float) -> None:
    late: list[str] = []

    def followed() -> bool:
        survey = Survey(store)
        late[:] = sorted({node for step in steps for node in _behind(survey, step)})
        return not late

    if not wait_until(followed, seconds, interval=0.1):
        raise Denied(
            409,
            "not_in_force",
            f"The change is stored, but after {seconds:g} s it does not show on {', '.join(late)}. It takes effect "
            "when the guardian there follows: see `journalctl -u gpufleet-guardian` on that machine.",
        )


def _behind(survey: Survey, step: _Step) -> list[str]:
    """The nodes that are up, and whose cards do not show this yet."""
    late = []
    wanted = {card.key for card in step.after.cards} if step.after else set()
    for each in filter(None, step):
        for card in each.cards:
            found = survey.find(card)
            if not found or survey.state(card) in _IDLE:
                continue
            shown = (found["reservation"] or "").lower() == each.name
            if step.after and card.key in wanted:
                done = shown and found["exclusive"] == step.after.exclusive
            else:
                done = not shown or bool(found["claimants"])
            late += [] if done else [card.node]
    return late


def _outcome(store: Store, survey: Survey, step: _Step) -> Outcome:
    before, after = step
    changes, warnings = [], []
    if after and after != before:
        what = f"{', '.join(':'.join(card.key) for card in after.cards)} for {', '.join(after.namespaces)}"
        changes.append(f"Reserve {what} as {after.display_name}{', exclusively' * after.exclusive}")
    elif before and not after:
        changes.append(f"Delete the reservation {before.display_name}")
    if after:
        warnings += [
            f"{_named(card)} cannot be claimed now: {_IDLE[state]}."
            for card in after.cards
            if (state := survey.state(card)) in _IDLE
        ]
        warnings += [
            f"There is no namespace {name} yet. Whoever gets that name may claim {after.display_name}."
            for name in after.namespaces
            if not store.api.get(_NAMESPACES, name)
        ]
    return outcome(changes, _summary(before) if before else None, _summary(after) if after else None, warnings)


def _summary(reservation: Reservation) -> dict[str, Any]:
    return {
        "name": reservation.display_name,
        "resource": reservation.resource,
        "namespaces": list(reservation.namespaces),
        "exclusive": reservation.exclusive,
        "cards": [{"node": card.node, "uuid": card.uuid} for card in reservation.cards],
    }


def _named(card: Card) -> str:
    return f"The card {card.uuid} of {card.node}"

"""Reservations of single cards."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import MAIN
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import reservations
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.outcome import Outcome
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.reservation import LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import card_states
from fastapi import APIRouter, Request, Response

from ..auth.bearer import TheStore
from ..auth.browser import Fields, TheFields, TheVisitor
from ..cache import Cache
from ..cache.access import TheCache
from . import pictures
from .failures import refused
from .rendering import go, page

router = APIRouter()
_MOST_OFFERED = 200


class Draft(NamedTuple):
    """What the form holds. `more` names cards that its list has no room for."""

    name: str = ""
    gpus: Sequence[str] = ()
    more: str = ""
    namespaces: str = ""
    exclusive: bool = False


class Choice(NamedTuple):
    value: str
    words: str
    hint: str


@router.get("/reservations")
def listing(request: Request, store: TheStore, visitor: TheVisitor) -> Response:
    return page(request, "reservations", reservations=reservations.listing(store, visitor), label=f"{LABEL}: NAME")


@router.get("/reservations/new")
def new_form(request: Request, store: TheStore, cache: TheCache) -> Response:
    return _form(request, store, cache, Draft(), new=True)


@router.post("/reservations/new")
def create(request: Request, store: TheStore, cache: TheCache, fields: TheFields) -> Response:
    return _save(request, store, cache, _typed(fields, fields.one("name")), new=True)


@router.get("/reservations/{name}/edit")
def edit_form(name: str, request: Request, store: TheStore, cache: TheCache, visitor: TheVisitor) -> Response:
    found = _find(store, visitor, name)
    draft = Draft(found["name"], _cards(found), "", ", ".join(found["namespaces"]), found["exclusive"])
    return _form(request, store, cache, draft, new=False)


@router.post("/reservations/{name}/edit")
def edit(
    name: str, request: Request, store: TheStore, cache: TheCache, visitor: TheVisitor, fields: TheFields
) -> Response:
    return _save(request, store, cache, _typed(fields, _find(store, visitor, name)["name"]), new=False)


@router.get("/reservations/{name}/delete")
def delete_form(name: str, request: Request, store: TheStore, visitor: TheVisitor) -> Response:
    return page(request, "reservation_delete", name=_find(store, visitor, name)["name"])


@router.post("/reservations/{name}/delete")
def delete(name: str, request: Request, store: TheStore, visitor: TheVisitor) -> Response:
    return _change(request, f"{name} is deleted.", lambda: reservations.delete(store, visitor, name))


def _change(request: Request, done: str, make: Callable[[], Outcome]) -> Response:
    try:
        note = " ".join([done, *make()["warnings"]])
    except Denied as refusal:
        # It is stored by then, so showing the form again would invite a second try at what is done.
        if refusal.code != "not_in_force":
            raise
        note = str(refusal)
    return go(request, "/reservations", note)


def _typed(fields: Fields, name: str) -> Draft:
    return Draft(name, fields.all("gpu"), fields.one("more"), fields.one("namespaces"), bool(fields.one("exclusive")))


def _save(request: Request, store: Store, cache: Cache, draft: Draft, new: bool) -> Response:
    visitor, gpus = request.state.caller, [*draft.gpus, *_words(draft.more)]
    try:
        if new and _lookup(store, visitor, draft.name):
            raise Denied(
                409, "exists", f"There is a reservation {draft.name} already. Edit it, or choose another name."
            )
        if not gpus:
            raise Denied(422, "no_cards", "Choose at least one card.")
        if not (namespaces := _words(draft.namespaces)):
            raise Denied(422, "no_namespaces", "Name at least one namespace.")
        put = partial(reservations.put, store, visitor, draft.name, gpus, namespaces, draft.exclusive)
        return _change(request, f"{draft.name} is saved.", put)
    except FleetError as error:
        return _form(request, store, cache, draft, new, **refused(error))


def _form(request: Request, store: Store, cache: Cache, draft: Draft, new: bool, **failure: Any) -> Response:
    others = [each for each in reservations.listing(store, request.state.caller) if new or each["name"] != draft.name]
    known = _reservable(cache, taken={card for each in others for card in _cards(each)})
    # A chosen card stays in the list whatever its node says now, or saving the form would drop it unasked.
    chosen = [known.pop(value, Choice(value, value, "It is not on offer now.")) for value in dict.fromkeys(draft.gpus)]
    rest = list(known.values())
    choices, left_out = chosen + rest[:_MOST_OFFERED], len(rest[_MOST_OFFERED:])
    return page(request, "reservation_form", new=new, choices=choices, left_out=left_out, **draft._asdict(), **failure)


def _reservable(cache: Cache, taken: set[str]) -> dict[str, Choice]:
    found = {}
    for row in cache.report(MAIN)["nodes"]:
        detail = cache.node(MAIN, row["name"])
        for card in card_states.read((detail and detail["node"]) or {}) or ():
            value = f"{row['name']}:{card['uuid']}"
            if card["uuid"] and card["state"] != "vfio" and not card["mig_enabled"] and value not in taken:
                hint = f"{pictures.state_words(card['state'])} · {card['uuid']}"
                found[value] = Choice(value, f"{row['name']} · {pictures.title(card)}", hint)
    return found


def _lookup(store: Store, visitor: Principal, name: str) -> Mapping[str, Any] | None:
    return next((each for each in reservations.listing(store, visitor) if each["name"].lower() == name.lower()), None)


def _find(store: Store, visitor: Principal, name: str) -> Mapping[str, Any]:
    if not (found := _lookup(store, visitor, name)):
        raise Denied(404, "not_found", f"There is no reservation {name[:80]}. It may have been deleted.")
    return found


def _cards(reservation: Mapping[str, Any]) -> list[str]:
    return [f"{card['node']}:{card['uuid']}" for card in reservation["cards"]]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)

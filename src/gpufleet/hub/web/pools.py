"""Pools. The hub may only read them, so each change is an operation."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import MAIN
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import long_operations
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pools
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import WHOLE
from fastapi import APIRouter, Request, Response

from ..auth.bearer import TheStore
from ..auth.browser import Fields, TheFields, TheVisitor
from ..cache import Cache
from ..cache.access import TheCache
from . import operations
from .failures import refused
from .rendering import page

router = APIRouter()
_QUOTA = "quota "
_RECENT = 5


class Draft(NamedTuple):
    """What the form holds. `other` is a type that no node offers yet. A setting that is None stays as it is."""

    name: str
    quota: Mapping[str, object]
    other: str = ""
    other_quota: str = ""
    opened: str | None = None
    limits: str | None = None


@router.get("/pools")
def listing(request: Request, store: TheStore, visitor: TheVisitor) -> Response:
    recent = [each for each in long_operations.listing(request.app.state.rest) if each["kind"].startswith("pool")]
    return page(request, "pools", pools=pools.listing(store, visitor), operations=recent[:_RECENT])


@router.get("/pools/new")
def new_form(request: Request, cache: TheCache) -> Response:
    return _form(request, cache, Draft("", {}, opened="", limits=""), new=True)


@router.post("/pools/new")
def create(request: Request, store: TheStore, cache: TheCache, fields: TheFields) -> Response:
    return _save(request, store, cache, _typed(fields, fields.one("name").lower()), new=True)


@router.get("/pools/{name}/edit")
def edit_form(name: str, request: Request, store: TheStore, cache: TheCache, visitor: TheVisitor) -> Response:
    pool = _find(store, visitor, name)
    limits = " ".join(f"{key}={amount}" for key, amount in pool["limits"].items())
    return _form(request, cache, Draft(name, pool["quota"], opened=" ".join(pool["open"]), limits=limits), new=False)


@router.post("/pools/{name}/edit")
def edit(
    name: str, request: Request, store: TheStore, cache: TheCache, visitor: TheVisitor, fields: TheFields
) -> Response:
    return _save(request, store, cache, _typed(fields, _find(store, visitor, name)["name"]), new=False)


@router.get("/pools/{name}/delete")
def delete_form(name: str, request: Request, store: TheStore, visitor: TheVisitor) -> Response:
    return page(request, "pool_delete", name=_find(store, visitor, name)["name"], allow_busy=False)


@router.post("/pools/{name}/delete")
def delete(name: str, request: Request, fields: TheFields) -> Response:
    allow_busy = bool(fields.one("allow_busy"))
    try:
        fields.confirm(name)
        return operations.start(request, "pool-delete", name, {"allow_busy": allow_busy})
    except FleetError as error:
        return page(request, "pool_delete", name=name, allow_busy=allow_busy, **refused(error))


def _typed(fields: Fields, name: str) -> Draft:
    quota = {field.removeprefix(_QUOTA): fields.one(field) for field in fields.values if field.startswith(_QUOTA)}
    opened, limits = (fields.one(field) if field in fields.values else None for field in ("open", "limits"))
    return Draft(name, quota, fields.one("other"), fields.one("other_quota"), opened, limits)


def _save(request: Request, store: Store, cache: Cache, draft: Draft, new: bool) -> Response:
    quota = {resource: most for resource, most in draft.quota.items() if most != ""}
    try:
        if new and any(pool["name"] == draft.name for pool in pools.listing(store, request.state.caller)):
            raise Denied(409, "exists", f"There is a pool {draft.name} already. Edit it, or choose another name.")
        if bool(draft.other) != bool(draft.other_quota) or draft.other in quota:
            raise Denied(422, "bad_request", "The last row needs both a type that has no quota above, and a number.")
        further = {draft.other: draft.other_quota} if draft.other else {}
        parameters = {"quota": quota | further, "open": draft.opened, "limits": draft.limits}
        return operations.start(request, "pool-set", draft.name, parameters)
    except FleetError as error:
        return _form(request, cache, draft, new, **refused(error))


def _form(request: Request, cache: Cache, draft: Draft, new: bool, **failure: Any) -> Response:
    offered = {row["type"]: row for row in cache.report(MAIN)["resources"]}
    shown = draft._replace(quota={**dict.fromkeys([WHOLE, *offered], ""), **draft.quota})
    return page(request, "pool_form", new=new, offered=offered, **shown._asdict(), **failure)


def _find(store: Store, visitor: Principal, name: str) -> Mapping[str, Any]:
    for pool in pools.listing(store, visitor):
        if pool["name"] == name:
            return pool
    raise Denied(404, "not_found", f"There is no pool {name[:80]}. It may have been deleted.")

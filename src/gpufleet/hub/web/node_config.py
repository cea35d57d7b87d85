"""Config: a node's MIG layout and time-slicing, with a preview."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.cluster import card_states
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.ledger import Detail
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import nodes
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.names import MIG_LABEL, SLICING_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.errors import FleetError
from fastapi import APIRouter, Request, Response

from ..cache import Cache
from ..cache.access import TheCache
from . import node, operations
from .failures import refused
from .rendering import local, page
from .visitors import TheFields

router = APIRouter()
_LABELS = {"mig": MIG_LABEL, "time_slicing": SLICING_LABEL}


class Effect(NamedTuple):
    """`resources` has each name with its count now and afterwards. `pods` are on the cards that change shape."""

    problem: str = ""
    resources: tuple[tuple[str, int, int], ...] = ()
    notes: tuple[str, ...] = ()
    pods: tuple[str, ...] = ()
    evicts: bool = False
    withheld: int = 0


@router.get("/nodes/{name}/config")
def form(name: str, request: Request, cache: TheCache, back: str = "") -> Response:
    return _form(request, cache, name, {}, back)


@router.post("/nodes/{name}/config")
def apply(name: str, request: Request, cache: TheCache, fields: TheFields) -> Response:
    chosen = {field: fields.one(field) for field in _LABELS if field in fields.values}
    if fields.one("preview"):
        return _form(request, cache, name, chosen, fields.one("back"))
    try:
        return operations.start(request, "configure", name, chosen)
    except FleetError as error:
        return _form(request, cache, name, chosen, fields.one("back"), **refused(error))


def _form(request: Request, cache: Cache, name: str, chosen: Mapping[str, str], back: str, **failure: Any) -> Response:
    detail = node.find(cache, name)
    if not (found := detail["node"]):
        raise Denied(409, "not_joined", f"{name} has not joined yet, so its cards are not known.")
    settings, gpus = nodes.read_settings(request.app.state.rest), nodes.gpus_of(found)
    mig, slicing = (chosen.get(field, found["metadata"]["labels"].get(label, "")) for field, label in _LABELS.items())
    layouts = settings.mig_names(gpus) if any(gpu.mig_capable for gpu in gpus) else []
    layouts = [each for each in layouts if _fits(found, settings, slicing, each)]
    slicings = [each for each in settings.slicing_names() if _fits(found, settings, each, mig)]
    return page(
        request,
        "node_config",
        row=detail["row"],
        back=local(back, node.address(detail["row"])),
        mig=mig,
        slicing=slicing,
        layouts=_menu(layouts, mig, settings.default_mig or "leave the cards as they are") if layouts or mig else {},
        slicings=_menu(slicings, slicing, settings.default_slicing or "whole cards"),
        effect=_effect(detail, found, settings, slicing, mig),
        **failure,
    )


def _fits(found: Mapping[str, Any], settings: Settings, slicing: str, mig: str) -> bool:
    try:
        nodes.preview_node(found, settings, slicing, mig)
    except FleetError:
        return False
    return True


def _menu(names: list[str], chosen: str, default: str) -> dict[str, str]:
    """What the node has now is always listed, or opening the form would already change it."""
    return {"": f"Default ({default})", **{name: name for name in [*names, chosen] if name}}


def _effect(detail: Detail, found: Mapping[str, Any], settings: Settings, slicing: str, mig: str) -> Effect:
    try:
        preview = nodes.preview_node(found, settings, slicing, mig)
    except FleetError as error:
        return Effect(problem=str(error))
    now = {
        name: counts["total"] for name, counts in detail["row"]["resources"].items() if name.startswith("nvidia.com/")
    }
    reshaped = {
        old.uuid for old, new in zip(nodes.gpus_of(found), preview.gpus, strict=True) if old.layout != new.layout
    }
    cards = [card for card in card_states.read(found) or () if card["uuid"] in reshaped]
    return Effect(
        resources=tuple((name, now.get(name, 0), preview.resources.get(name, 0)) for name in now | preview.resources),
        notes=tuple(preview.notes),
        pods=tuple(dict.fromkeys(pod for card in cards for pod in card["pods"])),
        evicts=settings.mig_evict,
        withheld=sum(card["state"] in ("busy", "kept") for card in cards),
    )

"""Config: a node's MIG layout and time-slicing, with a preview."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.ledger import NodeDetail
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import MAIN
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.rows import STATUSES
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import nodes, offers
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.geometry import Gpu
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.names import MIG_LABEL, SLICING_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.offers import Preview
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.products import gpu_named
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import card_states, status
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import VM_PREFIX
from ansible_collections.gpufleet.core.plugins.module_utils.service import capacity, operations, sharing
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from fastapi import APIRouter, Request, Response

from ...auth import PageContext, TheFields
from ...cache import Cache
from ...cache.access import TheCache
from ..failures import refused
from ..operations import watch
from ..rendering import local, page
from . import node

router = APIRouter()
_LABELS = {"mig": MIG_LABEL, "time_slicing": SLICING_LABEL}
_FROM_LABELS = "No guardian reports these cards, so this is worked out from the node's labels, as if MIG were off now."


class Effect(NamedTuple):
    """`resources` has each name with its count now and afterwards. `pods` are on the cards that change shape."""

    problem: str = ""
    resources: tuple[tuple[str, int, int], ...] = ()
    notes: tuple[str, ...] = ()
    pods: tuple[str, ...] = ()
    evicts: bool | None = False
    """None where that is not up to a guardian."""
    later: tuple[str, ...] = ()
    """About the cards that cannot change yet."""
    eventually: Mapping[str, int] | None = None
    """The counts once those have changed too, and failed ones have recovered."""


@router.get("/nodes/{name}/config")
def form(name: str, request: Request, ctx: PageContext, cache: TheCache, back: str = "") -> Response:
    chosen = {field: request.query_params[field] for field in _LABELS if field in request.query_params}
    return _form(request, ctx, cache, name, chosen, back)


@router.post("/nodes/{name}/config")
def apply(name: str, request: Request, ctx: PageContext, cache: TheCache, fields: TheFields) -> Response:
    chosen = {field: fields.one(field) for field in _LABELS if field in fields.values}
    seen: dict[str, Any] = {"revision": fields.one("revision")}
    if fields.one("preview"):
        return _form(request, ctx, cache, name, chosen, fields.one("back"), **seen)
    try:
        return watch(request, operations.configure(ctx, name, chosen.get("mig"), chosen.get("time_slicing"), **seen))
    except FleetError as error:
        return _form(request, ctx, cache, name, chosen, fields.one("back"), **seen | refused(error))


def _form(
    request: Request, ctx: Context, cache: Cache, name: str, chosen: Mapping[str, str], back: str, **failure: Any
) -> Response:
    detail = capacity.read_node(ctx, MAIN, name, wait=False)
    if obstacle := node.obstacles(cache, detail["row"])["config"]:
        raise Denied(409, "no_cards", f"{name} cannot be configured. {obstacle}")
    settings, gpus = sharing.settings(ctx), _gpus(detail)
    labels = nodes.labels_of(detail["node"] or {"metadata": {}})
    mig, slicing = (chosen.get(field, labels[label]) for field, label in _LABELS.items())
    look = partial(_preview, gpus, settings)
    layouts = settings.mig_names(gpus) if any(gpu.mig_capable for gpu in gpus) else []
    # Each list is narrowed by the other's choice, unless that choice is itself what does not fit.
    layouts = [each for each in layouts if isinstance(look(slicing, each), Preview)] or layouts
    slicings = settings.slicing_names()
    slicings = [each for each in slicings if isinstance(look(each, mig), Preview)] or slicings
    failure.setdefault("revision", operations.sharing_revision(detail["node"] or {"metadata": {}}))
    return page(
        request,
        "node_config",
        row=detail["row"],
        back=local(back, node.address(detail["row"])),
        mig=mig,
        slicing=slicing,
        layouts=_menu(layouts, mig, settings.default_mig or _without_layout(detail, gpus)) if layouts or mig else {},
        slicings=_menu(slicings, slicing, settings.default_slicing or "whole cards"),
        effect=_effect(detail, gpus, settings, slicing, mig),
        **failure,
    )


def _gpus(detail: NodeDetail) -> list[Gpu]:
    """Without a guardian, as under the GPU Operator, only the Node's labels tell of its cards."""
    row = detail["row"]
    if detail["node"] and card_states.read(detail["node"]) is not None:
        return nodes.gpus_of(detail["node"])
    return [gpu_named(index, row["product"]) for index in range(min(row["physical_gpus"], card_states.MOST_CARDS))]


def _preview(gpus: Sequence[Gpu], settings: Settings, slicing: str, mig: str) -> Preview | str:
    """Or why there is none."""
    try:
        return offers.preview(gpus, settings.slicing(slicing), settings.mig(mig), settings.mig_strategy)
    except FleetError as error:
        return str(error)


def _without_layout(detail: NodeDetail, gpus: Sequence[Gpu]) -> str:
    said = card_states.sharing(detail["node"] or {})
    goes_back = any(gpu.former for gpu in gpus) or bool(said and said["mig"])
    return "the cards' shape from before" if goes_back else "leave the cards as they are"


def _menu(names: list[str], chosen: str, default: str) -> dict[str, str]:
    """What the node has now is always listed, or opening the form would already change it."""
    return {"": f"Default ({default})", **{name: name for name in [*names, chosen] if name}}


def _effect(detail: NodeDetail, gpus: Sequence[Gpu], settings: Settings, slicing: str, mig: str) -> Effect:
    """Where a guardian reports, this is the answer that Apply acts on."""
    if isinstance(preview := _preview(gpus, settings, slicing, mig), str):
        return Effect(preview)
    now = {name: share["total"] for name, share in detail["row"]["resources"].items() if not name.startswith(VM_PREFIX)}

    def counts(after: Mapping[str, int]) -> tuple[tuple[str, int, int], ...]:
        return tuple((name, now.get(name, 0), after.get(name, 0)) for name in {**now, **after})

    if not detail["node"] or card_states.sharing(detail["node"]) is None:
        running = tuple(f"{pod['namespace']}/{pod['name']}" for pod in detail["pods"] if preview.reshaped)
        return Effect("", counts(preview.resources), (*preview.notes, _FROM_LABELS), running, evicts=None)
    choice = nodes.consider(detail["node"], settings, slicing, mig)
    after, eventually = choice.resources, None
    if after is not None and choice.at_first is not None:
        after, eventually = dict.fromkeys(after, 0) | choice.at_first, after
        now = {
            name: total - detail["row"]["resources"][name]["reasons"].get("failed", 0) for name, total in now.items()
        }
    offline = [nodes.OFFLINE] * (detail["row"]["status"] == STATUSES[status.OFFLINE])
    notes, work = (*choice.notes, *offline), choice.effect
    return Effect("", () if after is None else counts(after), notes, work.pods, work.evict, work.notes, eventually)

"""Time-slicing and MIG. The hub may not label nodes, so it leaves a node's own choice to the worker."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NotRequired, TypedDict, cast

from ..base.errors import FleetError
from ..cluster.capacity.availability import unavailable
from ..cluster.operations.long_operations import FINISHED, Operation
from ..cluster.sharing import changes, nodes
from ..cluster.sharing.nodes import NodeSharing
from ..cluster.sharing.offers import counted
from ..cluster.sharing.settings import Settings
from ..cluster.sharing.specs import FleetSpec, NodeSpec
from ..cluster.smoke.verify import Seen, Trial
from ..kube.paths import NODES
from ..nodes.holds import as_node_name
from . import operations
from .core import Context, Session, use_case

Progress = Callable[[str], None]


class SharingSettings(TypedDict):
    time_slicing_configs: dict[str, Any]
    mig_configs: dict[str, Any]
    default_time_slicing: str
    default_mig: str
    mig_strategy: str
    mig_evict: bool


class Sharing(TypedDict):
    """`revision` is that of one node's own choices."""

    revision: NotRequired[str]
    settings: SharingSettings
    nodes: list[NodeSharing]


class SharingChange(TypedDict):
    changed: bool
    changes: list[str]
    warnings: list[str]
    affected: list[str]
    evicts: list[str]


class NodeSharingChange(TypedDict):
    """`resources` is null if only the node can tell. `operation` is the worker's, where it sets the labels."""

    changed: bool
    changes: list[str]
    resources: dict[str, int] | None
    resources_at_first: dict[str, int] | None
    """Null unless cards have failed or cannot change yet."""
    notes: list[str]
    evicts: list[str]
    operation: NotRequired[str]


@use_case("sharing.read")
def settings(ctx: Context) -> Settings:
    return nodes.read_settings(ctx.api)


@use_case("sharing.read", "GET /sharing")
def of_fleet(ctx: Context) -> Sharing:
    """The named configurations, the defaults, and what each node with cards advertises."""
    return _sharing(ctx, None)


@use_case("sharing.read", "GET /nodes/{name}/sharing")
def of_node(ctx: Context, name: str) -> Sharing:
    """As `/sharing`, with this node alone."""
    # Read first, so that it is never newer than the choices that are shown with it.
    node = ctx.api.get(NODES, name) or {"metadata": {}}
    return {**_sharing(ctx, [name]), "revision": operations.sharing_revision(node)}


@use_case("sharing.change", "PATCH /sharing", query=("dry_run",))
def change(
    ctx: Context,
    time_slicing_configs: dict[str, Any] | None = None,
    mig_configs: dict[str, Any] | None = None,
    default_time_slicing: str | int | None = None,
    default_mig: str | None = None,
    mig_strategy: str | None = None,
    mig_evict: bool | None = None,
    dry_run: bool = False,
) -> SharingChange:
    """What is left out stays, and `absent` removes a configuration. `affected` lists the nodes that follow."""
    configs = {"time_slicing_configs": time_slicing_configs, "mig_configs": mig_configs}
    defaults = {"default_time_slicing": default_time_slicing, "default_mig": default_mig}
    spec = FleetSpec.of({**configs, **defaults, "mig_strategy": mig_strategy, "mig_evict": mig_evict})
    plan = changes.plan(ctx.api, spec, {})
    if not dry_run:
        changes.apply(ctx.api, plan, ctx.audit)
    made = plan.changes
    return SharingChange(
        changed=bool(made), changes=made, warnings=plan.warnings, affected=plan.affected, evicts=plan.evicts
    )


@use_case("sharing.read", "GET /nodes/{name}/sharing/preview")
def preview(ctx: Context, name: str, time_slicing: str | None = None, mig: str | None = None) -> NodeSharingChange:
    """What the node would advertise with these choices. An empty name stands for the fleet's default."""
    return _described(nodes.choice_for(ctx.api, name, *NodeSpec.of(name, time_slicing, mig)))


@use_case("sharing.change")
def label(ctx: Context, name: str, time_slicing: str | None = None, mig: str | None = None) -> NodeSharingChange:
    choice = nodes.choice_for(ctx.api, name, *NodeSpec.of(name, time_slicing, mig))
    changes.relabel(ctx.api, choice.name, choice.labels, ctx.audit)
    return _described(choice)


@use_case("sharing.change")
def verify(
    ctx: Context, name: str, pods: int | None, image: str, namespace: str, seconds: int, progress: Progress
) -> list[Seen]:
    trial = Trial(ctx.api, namespace, name)
    counts = trial.counts(pods)
    progress(f"Running pods on {name} for {counted(counts)}.")
    return trial.run(counts, image, seconds)


def read(session: Session, name: str | None = None) -> Sharing:
    return of_fleet(session) if name is None else of_node(session, as_node_name(name))


def choose(session: Session, name: str, time_slicing: str | None, mig: str | None, dry_run: bool) -> NodeSharingChange:
    """`label`, at once or by the worker."""
    time_slicing, mig = NodeSpec.of(name, time_slicing, mig)
    if session.direct and not dry_run:
        return label(session, name, time_slicing, mig)
    found = preview(session, name, time_slicing, mig)
    if found["changed"] and not dry_run:
        found["operation"] = cast(Operation, operations.configure(session, name, mig, time_slicing))["id"]
    return found


def await_nodes(
    session: Session, names: Sequence[str], seconds: float, progress: Progress, operation: str = ""
) -> list[NodeSharing]:
    """Until none is pending, or the time is up. `operation` is the one that is to label the only node."""

    def look() -> list[NodeSharing]:
        nonlocal operation
        # Read first, so that an operation that has ended has also written what the Node then shows.
        begun = operations.get(session, operation) if operation else None
        found = [v for v in read(session, names[0] if len(names) == 1 else None)["nodes"] if v["name"] in names]
        if not begun or begun["parameters"].items() <= found[0].items():
            operation = ""
            return found
        if begun["state"] in FINISHED:
            raise FleetError(f"{names[0]} does not have the labels after operation {operation}: {begun['message']}")
        waits = "The worker has not taken the request up."
        return [{**found[0], "state": nodes.PENDING, "outcome": nodes.PENDING, "message": waits}]

    return nodes.settle(look, seconds, progress)


def _sharing(ctx: Context, names: list[str] | None) -> Sharing:
    stored = nodes.read_settings(ctx.api)
    shown = SharingSettings(
        time_slicing_configs=stored.slicing_configs,
        mig_configs=stored.mig_configs,
        default_time_slicing=stored.default_slicing,
        default_mig=stored.default_mig,
        mig_strategy=stored.mig_strategy,
        mig_evict=stored.mig_evict,
    )
    return Sharing(settings=shown, nodes=nodes.views(ctx.api, names, unavailable))


def _described(choice: nodes.Choice) -> NodeSharingChange:
    return NodeSharingChange(
        changed=bool(choice.labels),
        changes=changes.lines(choice),
        resources=choice.resources,
        resources_at_first=choice.at_first,
        notes=choice.remarks,
        evicts=choice.effect.evicted,
    )

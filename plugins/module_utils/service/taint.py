"""The GPU taint. The hub may not change a Node's taints, so this needs a kubeconfig."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypedDict

from ..cluster.pools import taint
from ..cluster.prerequisites import require_mutation
from ..kube.objects import name_of
from ..kube.paths import NODES
from ..nodes.resources import WHOLE
from .core import Context, use_case
from .outcome import Outcome, outcome


class Taint(TypedDict):
    enabled: bool
    nodes: list[str]


@use_case("pools.read")
def describe(ctx: Context) -> Taint:
    tainted = [name for name, node in ctx.api.by_name(NODES).items() if taint.is_tainted(node)]
    return Taint(enabled=taint.is_on(ctx.api), nodes=tainted)


@use_case("taint.change")
def switch(ctx: Context, enabled: bool, dry_run: bool = False, only: Collection[str] | None = None) -> Outcome:
    """With `only`, other nodes than those follow a switch, and are not mended otherwise."""
    ctx = ctx.rehearsing(dry_run)
    before = taint.is_on(ctx.api)
    if enabled:
        require_mutation(ctx.api, taint.POLICY, "the GPU taint")
    changes = [f"Turn the GPU taint {'on' if enabled else 'off'}"] * (before != enabled)
    if changes:
        ctx.api.apply(taint.setting(enabled))
        ctx.audit("taint.set", WHOLE, enabled=enabled)
    nodes = ctx.api.list(NODES)
    changes += taint.follow(ctx.api, [n for n in nodes if changes or only is None or name_of(n) in only], enabled)
    warnings = [
        f"{node['metadata']['name']} is a server, and is not tainted: the cluster's own pods need a place to run."
        for node in nodes
        if enabled and taint.is_exempt(node)
    ]
    return outcome(changes, {"enabled": before}, {"enabled": enabled}, warnings)

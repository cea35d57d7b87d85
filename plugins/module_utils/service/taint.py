"""The GPU taint. The hub may not change a Node's taints, so this needs a kubeconfig."""

from typing import TypedDict

from ..cluster.pools import taint
from ..cluster.prerequisites import require_mutation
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
def switch(ctx: Context, enabled: bool, dry_run: bool = False) -> Outcome:
    before = taint.is_on(ctx.api)
    if enabled:
        require_mutation(ctx.api, taint.POLICY, "the GPU taint")
    changes = [f"Turn the GPU taint {'on' if enabled else 'off'}"] * (before != enabled)
    if changes and not dry_run:
        ctx.api.apply(taint.setting(enabled))
        ctx.audit("taint.set", WHOLE, enabled=enabled)
    nodes = ctx.api.list(NODES)
    changes += taint.follow(ctx.api, nodes, enabled, dry_run)
    warnings = [
        f"{node['metadata']['name']} is a server, and is not tainted: the cluster's own pods need a place to run."
        for node in nodes
        if enabled and taint.is_exempt(node)
    ]
    return outcome(changes, {"enabled": before}, {"enabled": enabled}, warnings)

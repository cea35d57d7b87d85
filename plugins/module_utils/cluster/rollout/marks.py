"""What a rollout puts on nodes that it has not changed. None of it outlives the rollout's lock.

A node that has yet to be drained gets a taint, which turns the scheduler to the others and bars nothing. One that is
being emptied has a provisional hold, which becomes a lasting one just before the machine is changed.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ...kube.client import Json, KubeClient
from ...kube.paths import NODES
from ...nodes import holds
from ..store import retrying

# Its value is the format's version.
TAINT = {"key": "gpufleet.io/awaits-rollout", "value": "1", "effect": "PreferNoSchedule"}
PROVISIONAL = "waiting for its work to end: "
# kubectl's arguments.
UNTAINT = ("taint", "nodes", "--all", f"{TAINT['key']}-")


def is_provisional(hold: holds.Hold | None) -> bool:
    return hold is not None and hold["reason"].startswith(PROVISIONAL)


def is_tainted(node: Mapping[str, Any]) -> bool:
    return any(taint["key"] == TAINT["key"] for taint in node["spec"].get("taints") or ())


def steer(api: KubeClient, nodes: Mapping[str, Json], later: Collection[str]) -> list[str]:
    """Have the taint on just the nodes that come `later`. Returns those that it changed."""
    wrong = [name for name, node in nodes.items() if is_tainted(node) != (name in later)]
    for name in wrong:
        retrying(partial(_taint, api, name, name in later))
    return wrong


def clear(api: KubeClient) -> list[str]:
    nodes = api.by_name(NODES)
    changes = [f"Take the taint of an ended rollout off {name}" for name in steer(api, nodes, ())]
    for name in (name for name, node in nodes.items() if is_provisional(holds.of(node, holds.UPGRADE))):
        with suppress(holds.NoSuchNode):
            if holds.lift_if(api, name, holds.UPGRADE, is_provisional).changed:
                changes.append(f"Lift the hold of an ended rollout from {name}, which it had not changed")
    return changes


def _taint(api: KubeClient, name: str, wanted: bool) -> None:
    if node := api.get(NODES, name):
        others = [taint for taint in node["spec"].get("taints") or () if taint["key"] != TAINT["key"]]
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        api.patch(f"{NODES}/{name}", {"metadata": version, "spec": {"taints": [*others, *[TAINT] * wanted] or None}})

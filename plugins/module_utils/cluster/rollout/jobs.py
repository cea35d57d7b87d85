"""Letting a held node's jobs end before it is drained."""

from __future__ import annotations

from collections.abc import Sequence

from ...base.waiting import wait_until
from ...kube.client import KubeClient
from ...kube.objects import is_ready
from ...kube.paths import NODES
from ...nodes import drain, holds


def running(api: KubeClient, names: Sequence[str]) -> list[str]:
    """A line for each job. No job ends on a node that is not Ready, and none counts on one that was resumed."""
    nodes = {name: api.get(NODES, holds.as_node_name(name)) for name in names}
    held = (name for name, node in nodes.items() if node and is_ready(node) and holds.of(node, holds.UPGRADE))
    return [f"{name}: {drain.describe(job)}" for name in held for job in drain.list_jobs(api, name)]


def await_change(api: KubeClient, names: Sequence[str], known: Sequence[str], seconds: float) -> list[str]:
    """Returns those that run, once they are not the `known` ones or the time is up."""
    found: list[str] = []

    def differs() -> bool:
        found[:] = running(api, names)
        return not found or found != list(known)

    wait_until(differs, seconds, interval=2)
    return found

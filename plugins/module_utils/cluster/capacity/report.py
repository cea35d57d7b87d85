"""The numbers of one or more clusters, as every surface gives them."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TypedDict

from ...base.errors import Denied
from .ledger import Ledger
from .rows import NodeRow, ResourceRow

MAIN = "main"
LIVE, LOADING, STALE = "live", "loading", "stale"


class ClusterState(TypedDict):
    name: str
    server: str
    state: str
    stale: bool
    since: str | None
    """For a stale cluster that was ever read, when its numbers were last known to be right."""
    problem: str
    nodes: int


class Report(TypedDict):
    clusters: list[ClusterState]
    resources: list[ResourceRow]
    nodes: list[NodeRow]
    warnings: list[str]


def of(ledger: Ledger, server: str = "", state: str = LIVE, problem: str = "", since: float | None = None) -> Report:
    resources, nodes = ledger.tables()
    cluster = ClusterState(
        name=ledger.cluster,
        server=server,
        state=state,
        stale=state == STALE,
        since=None if since is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(since)),
        problem=problem,
        nodes=len(nodes),
    )
    return Report(clusters=[cluster], resources=resources, nodes=nodes, warnings=ledger.warnings())


def joined(reports: Iterable[Report]) -> Report:
    whole = Report(clusters=[], resources=[], nodes=[], warnings=[])
    for each in reports:
        whole["clusters"] += each["clusters"]
        whole["resources"] += each["resources"]
        whole["nodes"] += each["nodes"]
        whole["warnings"] += each["warnings"]
    return whole


def no_such_cluster(name: str) -> Denied:
    return Denied(
        404, "no_such_cluster", f"No cluster is named {name[:80]!r}. `gpufleet cluster list` shows the names."
    )

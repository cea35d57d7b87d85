"""A report in Prometheus' text format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .report import LIVE, Report
from .rows import REASONS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
Samples = Iterable[tuple[Mapping[str, str], int]]
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_OF_RESOURCES = {
    "units": ("total", "Cards, slices or instances that nodes list."),
    "pool_allocated_units": ("pool_allocated", "The sum of the namespaces' quotas."),
    "in_use_units": ("in_use", "What scheduled pods hold."),
    "available_units": ("available", "What new pods could get now."),
}
_OF_NODES = {
    "node_physical_gpus": ("physical_gpus", "The cards in the node."),
    "node_units": ("total_instances", "Cards, slices and instances that the node lists."),
    "node_in_use_units": ("allocated", "What the node's pods hold."),
    "node_available_units": ("available", "What new pods could get on the node now."),
}


def render(report: Report) -> str:
    return "".join(f"{line}\n" for metric in _metrics(report) for line in _lines(*metric))


def _metrics(report: Report) -> Iterator[tuple[str, str, Samples]]:
    resources: list[tuple[dict[str, str], Mapping[str, Any]]]
    nodes: list[tuple[dict[str, str], Mapping[str, Any]]]
    resources = [({"cluster": row["cluster"], "type": row["type"]}, row) for row in report["resources"]]
    nodes = [({"cluster": row["cluster"], "node": row["name"]}, row) for row in report["nodes"]]
    yield (
        "cluster_up",
        "1 while the cluster's numbers are current.",
        [({"cluster": cluster["name"]}, int(cluster["state"] == LIVE)) for cluster in report["clusters"]],
    )
    for table, rows in ((_OF_RESOURCES, resources), (_OF_NODES, nodes)):
        for name, (field, meaning) in table.items():
            yield name, meaning, [(labels, row[field]) for labels, row in rows]
    yield (
        "unavailable_units",
        "What is neither in use nor available.",
        [({**labels, "reason": why}, row["reasons"].get(why, 0)) for labels, row in resources for why in REASONS],
    )
    yield (
        "node_info",
        "Always 1, with the node's product and status.",
        [({**labels, "product": row["product"], "status": row["status"]}, 1) for labels, row in nodes],
    )


def _lines(name: str, meaning: str, samples: Samples) -> Iterator[str]:
    name = f"gpufleet_capacity_{name}"
    yield f"# HELP {name} {meaning}"
    yield f"# TYPE {name} gauge"
    for labels, value in samples:
        pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
        yield f"{name}{{{pairs}}} {value}"

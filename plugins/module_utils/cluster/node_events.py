"""What Kubernetes has lately said about a node. Nodes write most of it, so it is bounded and never trusted."""

from typing import TypedDict
from urllib.parse import urlencode

from ..base.values import printable
from ..kube.client import Json, KubeClient
from ..nodes import holds
from .policy import rule

# Events about objects that have no namespace are kept in this one.
NAMESPACE = "default"
HUB_RULES = [rule("", ["events"], ["list"])]
_MOST_READ, _LONGEST = 500, 400


class Event(TypedDict):
    type: str
    reason: str
    message: str
    count: int
    time: str


def recent(api: KubeClient, name: str) -> list[Event]:
    """Newest first."""
    selector = f"involvedObject.kind=Node,involvedObject.name={holds.as_node_name(name)}"
    query = urlencode({"fieldSelector": selector, "limit": _MOST_READ})
    found = api.list(f"/api/v1/namespaces/{NAMESPACE}/events?{query}")
    return sorted(map(_event, reversed(found)), key=lambda event: event["time"], reverse=True)


def _event(found: Json) -> Event:
    series = found.get("series") or {}
    last = series.get("lastObservedTime") or found.get("lastTimestamp") or found.get("eventTime")
    return Event(
        type=printable(found.get("type", "")[:20]),
        reason=printable(found.get("reason", "")[:_LONGEST]),
        message=printable(found.get("message", "")[:_LONGEST]),
        count=series.get("count") or found.get("count") or 1,
        time=last or found["metadata"]["creationTimestamp"],
    )

"""The volumes whose data is on one node's own disk."""

from collections.abc import Iterable
from typing import TypedDict

from ...base.values import printable
from ...kube.client import Json

HOSTNAME = "kubernetes.io/hostname"


class Volume(TypedDict):
    """`size` is what the claim asked for."""

    namespace: str
    claim: str
    size: str
    path: str


def node_of(volume: Json) -> str:
    """Empty unless its data is in a folder of just one node."""
    spec = volume["spec"]
    terms = ((spec.get("nodeAffinity") or {}).get("required") or {}).get("nodeSelectorTerms") or []
    names = {
        name
        for term in terms
        for match in term.get("matchExpressions") or []
        if (match["key"], match["operator"]) == (HOSTNAME, "In")
        for name in match["values"]
    }
    return str(names.pop()) if len(names) == 1 and _path(volume) else ""


def on_node(volumes: Iterable[Json], name: str) -> list[Volume]:
    """Those that hold, or held, a claim's data."""
    found = (summary(volume) for volume in volumes if node_of(volume) == name and volume["spec"].get("claimRef"))
    return sorted(found, key=lambda volume: (volume["namespace"], volume["claim"]))


def summary(volume: Json) -> Volume:
    claim, size = volume["spec"]["claimRef"], volume["spec"]["capacity"]["storage"]
    return Volume(namespace=claim.get("namespace", ""), claim=claim.get("name", ""), size=size, path=_path(volume))


def describe(volume: Volume) -> str:
    return printable(f"{volume['namespace']}/{volume['claim']} ({volume['size']} claimed) in {volume['path']}")


def _path(volume: Json) -> str:
    return str((volume["spec"].get("local") or volume["spec"].get("hostPath") or {}).get("path", ""))

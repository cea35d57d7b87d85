"""The numbers from what `kubectl get nodes,pods,resourcequotas -A` printed, as JSON or YAML."""

import os
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

from ...base.errors import FleetError
from ...base.values import BadSetting, as_bool, printable
from ...kube.objects import key_of
from . import documents, ledger, report
from .demand import Job
from .ledger import NODES, PODS, Ledger, Source
from .report import Report

LARGEST = 2**30
_AGAIN = "Save the output of `kubectl get nodes,pods,resourcequotas -A -o json`."
_SOURCES = {source.kind: source for source in ledger.SOURCES}
_READ = "spec status nodeName containers initContainers phase unschedulable taints capacity allocatable conditions hard"
_FIELDS = {field.lower(): field for field in _READ.split()}
_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
_LONG_AGO, _LATER = "1970-01-01T00:00:00Z", "9999-01-01T00:00:00Z"


def read(path: str, cluster: str = report.MAIN) -> Report:
    """`-` is the standard input."""
    try:
        if path == "-":
            return parse(_content(sys.stdin.buffer, "The input"), "The input", cluster)
        with open(path, "rb") as file:  # noqa: PTH123
            return parse(_content(file, path), path, cluster)
    except OSError as error:
        raise FleetError(f"{path} cannot be read: {error.strerror}.") from None


def parse(content: bytes, subject: str, cluster: str = report.MAIN) -> Report:
    found: dict[Source, dict[str, Any]] = {source: {} for source in ledger.SOURCES}
    loaded, others = documents.load(content, subject), set()
    for kind, item in (each for document in loaded for each in _objects(document, subject)):
        if not (source := _SOURCES.get(kind)):
            others.add(kind[:80])
            continue
        name = _name(kind, item, subject)
        _check_spelling(item, source is PODS, f"{subject}, {kind} {name}")
        value = ledger.digest(source, _as_served(item, subject) if source is NODES else item)
        if found[source].setdefault(name, value) != value:
            raise FleetError(f"{subject} holds {kind} {name} twice, in different states. {_AGAIN}")
    if not found[NODES] and (others or not loaded or any(found.values())):
        raise FleetError(f"{subject} holds no nodes. {_AGAIN}")
    result = report.of(Ledger.of(cluster, found))
    result["warnings"] += [printable(f"{subject} holds {gap}.") for gap in _gaps(found, others)]
    return result


def _gaps(found: dict[Source, dict[str, Any]], others: set[str]) -> Iterator[str]:
    if found[NODES] and not found[PODS]:
        yield "no pods, so nothing counts as in use"
    if others:
        yield f"objects of other kinds, which do not count: {', '.join(sorted(others)[:5])}"
    hosts = {job.node for job in found[PODS].values() if isinstance(job, Job) and job.requests}
    if missing := sorted(hosts - found[NODES].keys()):
        yield f"GPU pods of nodes that it lacks, which do not count: {', '.join(missing[:5])}"


def _check_spelling(item: Any, is_pod: bool, subject: str) -> None:
    """In an edited file, a field that is nearly right would read as a missing one."""
    for part in (item, item.get("spec"), item.get("status")):
        for key in part if isinstance(part, dict) else ():
            if (meant := _FIELDS.get(key.strip().lower().replace("_", ""), key)) != key:
                raise FleetError(f"{subject}: Kubernetes has no field {key!r}. Write {meant!r}.")
    phase = item["status"].get("phase") if isinstance(item.get("status"), dict) else None
    if is_pod and phase and phase not in _PHASES:
        raise FleetError(f"{subject}: {str(phase)[:80]!r} is no phase. Write one of: {', '.join(_PHASES)}.")


def _content(file: BinaryIO, subject: str) -> bytes:
    content = bytearray()
    large = os.fstat(file.fileno()).st_size > LARGEST
    while not large and (part := file.read(2**24)):
        content += part
        large = len(content) > LARGEST
    if large:
        raise FleetError(f"{subject} is larger than 1 GiB. Read the cluster itself, with a kubeconfig.")
    return bytes(content)


def _objects(document: Any, subject: str) -> Iterator[tuple[str, Any]]:
    """A list such as a NodeList, straight from the API, names its items' kind in their place."""
    kind = _kind(document, "List" if isinstance(document, list) or _has_items(document) else "", subject)
    if not kind.endswith("List"):
        yield kind, document
        return
    if not isinstance(document, list) and not _has_items(document):
        raise FleetError(f"{subject} holds a list with no `items`. {_AGAIN}")
    for item in document if isinstance(document, list) else document["items"] or ():
        inner = _kind(item, kind.removesuffix("List"), subject)
        if inner.endswith("List") and _has_items(item):
            yield from ((_kind(each, inner.removesuffix("List"), subject), each) for each in item["items"] or ())
        else:
            yield inner, item


def _has_items(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("items", 0), list | None)


def _kind(item: Any, implied: str, subject: str) -> str:
    kind = item.get("kind", implied) if isinstance(item, dict) else implied == "List" and implied
    if not kind or not isinstance(kind, str):
        raise FleetError(f"{subject} holds something that is no Kubernetes object, as it has no `kind`. {_AGAIN}")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", kind.strip()):
        raise FleetError(f"{subject} holds an object whose `kind` is {kind[:80]!r}, which is none. {_AGAIN}")
    return next((known for known in (*_SOURCES, "List") if known.lower() == kind.strip().lower()), kind)


def _name(kind: str, item: Any, subject: str) -> str:
    metadata = item.get("metadata")
    if not isinstance(metadata, dict) or not isinstance(metadata.get("name"), str) or not metadata["name"]:
        raise FleetError(f"{subject} holds a {kind} with no name. {_AGAIN}")
    # A byte of a broken character could not be printed.
    name = key_of(item) if _SOURCES[kind] is not NODES else metadata["name"]
    return name.encode(errors="replace").decode()


def _as_served(node: Any, subject: str) -> Any:
    """YAML's text for a boolean is read, and a Node whose times were cut out does not pass for one that just joined."""
    try:
        node["metadata"]["creationTimestamp"] = node["metadata"].get("creationTimestamp") or _LONG_AGO
        if spec := node.get("spec"):
            spec["unschedulable"] = as_bool(spec.get("unschedulable") or False, "spec.unschedulable")
        for condition in (node.get("status") or {}).get("conditions") or ():
            condition["status"] = str(condition["status"]).strip().capitalize()
            condition["lastTransitionTime"] = condition.get("lastTransitionTime") or _LATER
    except BadSetting as error:
        raise FleetError(f"{subject}, Node {node['metadata']['name']}: {error}") from None
    except (AttributeError, KeyError, TypeError):
        pass  # The ledger leaves it out, and says so.
    return node

"""Further clusters, which are only read. One Secret holds them all, so that the hub may read no other."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypedDict
from urllib.parse import urlsplit

from ...base.errors import FleetError
from ...base.values import BadSetting, as_text
from ...kube.client import Json, KubeClient
from ...kube.errors import ApiRefused, Conflict, NotFound
from ...nodes.names import GROUP, NAMESPACE
from ..policy import rule
from . import kubeconfigs
from .ledger import OF_ANY_CLUSTER
from .report import MAIN

SECRET = "gpufleet-clusters"
SECRETS = f"/api/v1/namespaces/{NAMESPACE}/secrets"
FORMAT = 1
MOST, PATIENCE, _ATTEMPTS = 20, 10, 20
HUB_RULES = [
    rule("", ["nodes", "pods", "resourcequotas"], ["list", "watch"]),
    rule(GROUP, ["noderegistrations"], ["watch"]),
]
HUB_NAMESPACE_RULES = [rule("", ["secrets"], ["get", "list", "watch"], [SECRET])]
_PATH = f"{SECRETS}/{SECRET}"
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")
_NEEDLESS = (("create", "pods"), ("patch", "nodes"), ("get", "secrets"))


class Cluster(TypedDict):
    name: str
    server: str


class ClusterChange(TypedDict):
    changed: bool
    before: Cluster | None
    after: Cluster | None
    warnings: list[str]


class Unusable(FleetError):
    """A stored entry that this release cannot use."""


def as_name(value: object) -> str:
    name = as_text(value, "The cluster's name").lower()
    if name == MAIN:
        raise BadSetting("The name", f"{MAIN!r} is this cluster's own", "Use another.")
    if not _NAME.fullmatch(name):
        raise BadSetting("The cluster's name", f"is {name[:80]!r}", "Use up to 63 letters, digits, hyphens and dots.")
    return name


def entries(secret: Mapping[str, Any] | None) -> dict[str, str]:
    """Each cluster's stored text, which `connect` takes."""
    data = (secret or {}).get("data") or {}
    return {name: data[name] for name in sorted(data) if name != MAIN and _NAME.fullmatch(name)}


def stored(api: KubeClient) -> dict[str, str]:
    return entries(api.get(_PATH))


def connect(name: str, entry: str, timeout: float = PATIENCE) -> KubeClient:
    return kubeconfigs.connect(name, _access(name, entry), timeout)


def add(
    api: KubeClient, name: object, kubeconfig: bytes, context: str = "", *, check: bool = True, dry_run: bool = False
) -> ClusterChange:
    """Store the cluster, or its new credential. With `check`, a change is made only if the cluster can be read."""
    name, access = as_name(name), kubeconfigs.access(kubeconfig, context)
    other = kubeconfigs.connect(name, access, PATIENCE)
    entry = base64.b64encode(json.dumps({"version": FORMAT, **access}, sort_keys=True).encode()).decode()
    return _swap(api, name, entry, dry_run, lambda: _probe(name, other) if check else [])


def remove(api: KubeClient, name: object, *, dry_run: bool = False) -> ClusterChange:
    return _swap(api, as_name(name), None, dry_run, list)


def verb(outcome: ClusterChange) -> str:
    return "remove" if not outcome["after"] else "update" if outcome["before"] else "add"


def _swap(
    api: KubeClient, name: str, entry: str | None, dry_run: bool, check: Callable[[], list[str]]
) -> ClusterChange:
    for _ in range(_ATTEMPTS):
        secret = api.get(_PATH)
        present = entries(secret)
        before, after = (_public(name, text) if text else None for text in (present.get(name), entry))
        if present.get(name) == entry:
            return ClusterChange(changed=False, before=before, after=after, warnings=[])
        if before and _is_newer(present[name]):
            raise FleetError(f"Cluster {name} was stored by a later release of gpufleet. Use that release.")
        if not before and len(present) >= MOST:
            raise FleetError(f"There are already {MOST} further clusters, which is the limit. Remove one first.")
        outcome = ClusterChange(changed=True, before=before, after=after, warnings=check())
        try:
            if not dry_run:
                _write(api, secret, name, entry)
        except ApiRefused as error:
            if isinstance(error, NotFound) and not secret:
                raise FleetError("This cluster has no hub. Run the site playbook on its servers.") from None
            if not isinstance(error, (Conflict, NotFound)):
                raise
        else:
            return outcome
    raise FleetError("The list of clusters kept changing. Nothing was changed. Try again.")


def _write(api: KubeClient, secret: Json | None, name: str, entry: str | None) -> None:
    if secret:
        unchanged = {"resourceVersion": secret["metadata"]["resourceVersion"]}
        api.patch(_PATH, {"metadata": unchanged, "data": {name: entry}})
    else:
        new = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "data": {name: entry}}
        api.request("POST", SECRETS, new)


def _probe(name: str, other: KubeClient) -> list[str]:
    def may(verb: str, resource: str) -> bool:
        review = {"spec": {"resourceAttributes": {"verb": verb, "resource": resource}}}
        answer = other.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
        return bool((answer.get("status") or {}).get("allowed"))

    needed = [(verb, source.path.rpartition("/")[2]) for source in OF_ANY_CLUSTER for verb in ("list", "watch")]
    try:
        lacking = [" ".join(right) for right in needed if not may(*right)]
        needless = [" ".join(right) for right in _NEEDLESS if may(*right)]
    except FleetError as error:
        fix = "Nothing was changed. If only the servers reach it, or it is down for now, turn the check off."
        raise FleetError(f"Cluster {name} cannot be read. {error}. {fix}") from None
    if lacking:
        raise FleetError(f"That credential may not {', '.join(lacking)} in {name}. Nothing was changed. Allow it.")
    advice = "The hub only reads, so give it the narrow account that docs/share/capacity.md shows."
    return [f"That credential may also {', '.join(needless)} in {name}. {advice}"] if needless else []


def _access(name: str, entry: str) -> Json:
    if _is_newer(entry):
        raise Unusable(f"Cluster {name} was stored by a later release of gpufleet.")
    try:
        return kubeconfigs.checked(json.loads(base64.b64decode(entry)))
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError, FleetError):
        raise Unusable(f"What is stored of cluster {name} cannot be used. Add it again.") from None


def _is_newer(entry: str) -> bool:
    try:
        return bool(json.loads(base64.b64decode(entry))["version"] > FORMAT)
    except (KeyError, TypeError, ValueError, RecursionError):
        return False


def _public(name: str, entry: str) -> Cluster:
    try:
        return Cluster(name=name, server=urlsplit(_access(name, entry)["cluster"]["server"]).netloc)
    except Unusable:
        return Cluster(name=name, server="")

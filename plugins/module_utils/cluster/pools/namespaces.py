"""A pool's Namespace: finding it, writing its settings and its quota, and what would be lost with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ...base.errors import Denied
from ...kube.client import KubeClient
from ...kube.objects import dig, name_of
from ...kube.paths import NAMESPACES, collection
from ...nodes.names import GROUP, VERSION
from ..policy import Object
from ..store import retrying
from . import settings
from .pool import FORMAT, FORMAT_ANNOTATION, LABEL, QUOTA, is_pool, quotas, require_format, spec
from .settings import Settings

POD_SECURITY = {f"pod-security.kubernetes.io/{mode}": "baseline" for mode in ("enforce", "warn")}
_CONTENTS = {
    "pod": [("v1", "Pod")],
    "job": [(f"{GROUP}/{VERSION}", "GpuJob")],
    "VM": [(f"{GROUP}/{VERSION}", "GpuVm"), ("kubevirt.io/v1", "VirtualMachine")],
    "volume": [("v1", "PersistentVolumeClaim")],
}
_NAMED = 3


def find(api: KubeClient, pool: str) -> Object | None:
    """One that is not ours to change is refused."""
    found = api.get(NAMESPACES, pool)
    if found and not is_pool(found):
        raise Denied(409, "not_a_pool", f"The namespace {pool} is not a pool, and is left alone. Use another name.")
    if found:
        require_format(found)
    return found


def write(api: KubeClient, pool: str, edit: Callable[[Settings], Settings], create: bool = True) -> Object | None:
    """Not by applying, which would adopt a namespace that someone has made this very moment, or undo their setting."""

    def attempt() -> Object | None:
        found = find(api, pool)
        annotations = {FORMAT_ANNOTATION: FORMAT, **edit(settings.read(found)).annotations()}
        marks = {"labels": {LABEL: pool, **POD_SECURITY}, "annotations": annotations}
        if found:
            merged = {key: found["metadata"][key] | marks[key] for key in marks}
            return api.replace({**found, "metadata": found["metadata"] | merged})
        wanted = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": pool, **marks}}
        return api.create(wanted) if create else None

    return retrying(attempt)


def write_quota(api: KubeClient, pool: str, counts: Mapping[str, int], borrows: bool) -> None:
    metadata = {"name": QUOTA, "namespace": pool}
    wanted = spec(counts, borrows)

    def attempt() -> None:
        if found := api.get(quotas(pool), QUOTA):
            api.replace({**found, "spec": wanted})
        else:
            api.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": wanted})

    retrying(attempt)


def contents(api: KubeClient, pool: str) -> str:
    """The work that deleting it would end, and the data that would go, in words."""
    parts = []
    for word, kinds in _CONTENTS.items():
        found = (each for kind in kinds for each in api.list_if_served(collection(*kind, pool)))
        if names := sorted({name_of(e) for e in found if dig(e, "status", "phase") not in ("Succeeded", "Failed")}):
            shown = ", ".join(names[:_NAMED]) + ", ..." * (len(names) > _NAMED)
            parts.append(f"{len(names)} {word}{'s' * (len(names) > 1)} ({shown})")
    return " and ".join(parts)

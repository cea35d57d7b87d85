"""Making, changing and deleting pools. All but the listing need an admin's credential, which the hub has not."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...errors import FleetError
from ...host.system import wait_until
from ..api import NODES, ClusterError, Place
from ..capacity.quantities import count
from ..policy import Object, covers
from ..records import ADMIN
from ..store import Caller, Denied, Store, retrying
from . import index, pool_policy, tenants, upkeep
from .outcome import Outcome, outcome
from .pool import FORMAT, FORMAT_ANNOTATION, LABEL, QUOTA, checked, checked_name, describe, hard, left_out
from .readiness import require_mutation

WAIT_SECONDS = 120
NAMESPACES = Place("v1", "Namespace")
_SECURITY = {f"pod-security.kubernetes.io/{mode}": "baseline" for mode in ("enforce", "warn")}
_NAMED = 3


class Busy(Denied):
    """Deleting the pool would end work or lose data, and nobody has consented."""


def listing(store: Store, caller: Caller) -> list[dict[str, Any]]:
    caller.require(ADMIN)
    quotas = {
        each["metadata"]["namespace"]: each
        for each in store.api.list(Place("v1", "ResourceQuota"))
        if each["metadata"]["name"] == QUOTA
    }
    rows = []
    for namespace in filter(_is_pool, store.api.list(NAMESPACES)):
        name = namespace["metadata"]["name"]
        state = "deleting" if _is_going(namespace) else "ready" if name in quotas else "incomplete"
        rows.append({**describe(quotas.get(name, {"metadata": {"namespace": name}})), "state": state})
    return rows


def put(
    store: Store, caller: Caller, name: object, quota: object, *, dry_run: bool = False, wait: float = WAIT_SECONDS
) -> Outcome:
    """`quota` is the whole of it: a type that it leaves out is zero."""
    caller.require(ADMIN)
    pool, counts = checked(name, quota)
    require_mutation(store, pool_policy.PODS, "pools")
    namespace = find(store, pool)
    if namespace and _is_going(namespace):
        raise Denied(409, "deleting", f"The pool {pool} is being deleted. Set it again once it has gone.")
    found = store.api.get(_quotas(pool), QUOTA)
    changes = [] if namespace else [f"Create the pool {pool}"]
    if not namespace or not covers(namespace, _namespace(pool)):
        changes += [f"Restore Pod Security in the pool {pool}"] if namespace else []
        if not dry_run:
            _write_namespace(store, pool, exists=bool(namespace))
            namespace = find(store, pool)
    if not found or not _has(found.get("spec", {}), counts):
        changes.append(f"Set the quota of {pool} to {', '.join(f'{k}={n}' for k, n in counts.items()) or 'no GPUs'}")
        if not dry_run:
            retrying(lambda: _write_quota(store, pool, counts))
    if _grant(store, namespace or _namespace(pool), dry_run):
        changes.append(f"Give the tenants of {pool} their account")
    nodes = store.api.list(NODES)
    if not dry_run:
        upkeep.advertise(store, nodes)
        _await_quota(store, pool, counts, wait)
        if changes:
            store.audit(caller, "pool.set", pool, quota=counts)
    before = describe(found) if found else None
    return outcome(
        changes, before and _summary(before), {"name": pool, "quota": counts}, _warnings(counts, before, nodes)
    )


def delete(
    store: Store,
    caller: Caller,
    name: object,
    *,
    allow_busy: bool = False,
    dry_run: bool = False,
    wait: float = WAIT_SECONDS,
) -> Outcome:
    caller.require(ADMIN)
    pool = checked_name(name)
    namespace = find(store, pool)
    if not namespace:
        return outcome([], None, None, [])
    lost = _contents(store, pool)
    if lost and not allow_busy and not _is_going(namespace):
        fix = "Pass --yes, or set allow_busy: true, to delete them with it."
        raise Busy(409, "pool_busy", f"The pool {pool} holds {lost}. Nothing was changed. {fix}")
    before = _summary(describe(store.api.get(_quotas(pool), QUOTA) or {"metadata": {"namespace": pool}}))
    warnings = [
        f"The reservation {each.display_name} still names {pool}. Whoever gets that name next may claim it."
        for each in index.read(store)
        if pool in each.namespaces
    ]
    if not dry_run:
        tenants.revoke(store, pool)
        if not _is_going(namespace):
            store.api.delete(NAMESPACES, pool)
            store.audit(caller, "pool.delete", pool, contents=lost)
        if not wait_until(lambda: not store.api.get(NAMESPACES, pool), wait):
            left = _contents(store, pool) or "other objects"
            fix = f"A node that is offline holds its pods back. See `kubectl describe namespace {pool}`."
            raise FleetError(f"The pool {pool} is closed, but after {wait:g} s it still holds {left}. {fix}")
    return outcome([f"Delete the pool {pool}{f', with {lost}' if lost else ''}"], before, None, warnings)


def kubeconfig(store: Store, caller: Caller, name: object, *, server: str = "", rotate: bool = False) -> str:
    """A secret. With `rotate`, every earlier one stops working."""
    caller.require(ADMIN)
    pool, address = checked_name(name), tenants.checked_server(store, server)
    namespace = find(store, pool)
    if not namespace or _is_going(namespace):
        raise Denied(404, "not_found", f"There is no pool {pool}. See `gpufleet pool list`.")
    if rotate:
        tenants.revoke(store, pool)
        _grant(store, namespace, dry_run=False)
    text = tenants.kubeconfig(store, pool, address)
    store.audit(caller, "pool.kubeconfig", pool, rotated=rotate)
    return text


def find(store: Store, name: object) -> Object | None:
    """The pool's namespace. One that is not ours to change is refused."""
    pool = checked_name(name)
    found = store.api.get(NAMESPACES, pool)
    if found and not _is_pool(found):
        raise Denied(409, "not_a_pool", f"The namespace {pool} is not a pool, and is left alone. Use another name.")
    if found and found["metadata"]["annotations"][FORMAT_ANNOTATION] != FORMAT:
        raise Denied(409, "newer_format", f"The pool {pool} was made by a later release. Upgrade gpufleet here.")
    return found


def _is_pool(namespace: Object) -> bool:
    metadata = namespace["metadata"]
    return metadata.get("labels", {}).get(LABEL) == metadata["name"] and FORMAT_ANNOTATION in metadata.get(
        "annotations", {}
    )


def _is_going(namespace: Object) -> bool:
    return "deletionTimestamp" in namespace["metadata"]


def _namespace(pool: str) -> Object:
    metadata = {"name": pool, "labels": {LABEL: pool, **_SECURITY}, "annotations": {FORMAT_ANNOTATION: FORMAT}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def _write_namespace(store: Store, pool: str, exists: bool) -> None:
    """Applying a new one would adopt a namespace that someone else has made this very moment."""
    if exists:
        store.api.apply(_namespace(pool))
    else:
        retrying(lambda: find(store, pool) or store.api.create(_namespace(pool)))


def _quotas(pool: str) -> Place:
    return Place("v1", "ResourceQuota", pool)


def _has(part: Mapping[str, Any], counts: Mapping[str, int]) -> bool:
    """As numbers, since Kubernetes writes 1000 as 1k."""
    return {key: count(amount) for key, amount in part.get("hard", {}).items()} == hard(counts)


def _write_quota(store: Store, pool: str, counts: Mapping[str, int]) -> None:
    spec = {"hard": {key: str(amount) for key, amount in hard(counts).items()}}
    if found := store.api.get(_quotas(pool), QUOTA):
        store.api.replace({**found, "spec": spec})
    else:
        metadata = {"name": QUOTA, "namespace": pool}
        store.api.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})


def _grant(store: Store, namespace: Object, dry_run: bool) -> bool:
    """Whether anything was lacking."""
    pool, wanted = namespace["metadata"]["name"], tenants.objects(namespace)
    found = [store.api.get(Place.of(each), each["metadata"]["name"]) for each in wanted]
    if all(map(covers, found, wanted)):
        return False
    if not dry_run:
        # An account that an earlier pool of this name left must not let that pool's tenants in.
        if found[0] and not covers(
            found[0]["metadata"].get("ownerReferences"), wanted[0]["metadata"]["ownerReferences"]
        ):
            tenants.revoke(store, pool)
        for each in wanted:
            store.api.apply(each)
    return True


def _await_quota(store: Store, pool: str, counts: Mapping[str, int], seconds: float) -> None:
    def enforced() -> bool:
        status = (store.api.get(_quotas(pool), QUOTA) or {}).get("status", {})
        return _has(status, counts) and status.get("used", {}).keys() >= hard(counts).keys()

    if not wait_until(enforced, seconds, interval=0.1):
        fix = "See `journalctl -u k3s` on the servers."
        raise FleetError(f"The quota of {pool} is stored, but after {seconds:g} s it is not enforced. {fix}")


def _warnings(counts: Mapping[str, int], before: Object | None, nodes: list[Object]) -> list[str]:
    offered = {kind for node in nodes for kind in node.get("status", {}).get("capacity", {})}
    return [
        *left_out(before["quota"] if before else {}, counts),
        *(
            f"No node offers {kind} now. See `gpufleet capacity`."
            for kind in counts
            if counts[kind] and kind not in offered
        ),
        *(
            f"The pool uses {used} of {kind}, above its new quota. That work goes on, and no more starts."
            for kind, used in (before["used"].items() if before else ())
            if used > counts.get(kind, 0)
        ),
    ]


def _contents(store: Store, pool: str) -> str:
    """The work that deleting it would end, and the data that would go, in words."""
    kinds = {
        "pod": Place("v1", "Pod", pool),
        "VM": Place("kubevirt.io/v1", "VirtualMachine", pool),
        "volume": Place("v1", "PersistentVolumeClaim", pool),
    }
    parts = []
    for word, place in kinds.items():
        try:
            found = store.api.list(place)
        except ClusterError as error:
            if error.status != 404:
                raise
            continue
        names = [
            e["metadata"]["name"] for e in found if e.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        ]
        if names:
            shown = ", ".join(names[:_NAMED]) + ", ..." * (len(names) > _NAMED)
            parts.append(f"{len(names)} {word}{'s' * (len(names) > 1)} ({shown})")
    return " and ".join(parts)


def _summary(described: Object) -> Object:
    return {"name": described["name"], "quota": described["quota"]}

"""Making, changing and deleting pools. All but the listing need an admin's credential, which the hub has not."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ...base.errors import Denied, FleetError
from ...base.quantities import count
from ...base.waiting import wait_until
from ...kube.errors import NotFound
from ...kube.paths import NODES, collection, collection_of
from ..policy import Object, covers
from ..principal import ADMIN, Principal
from ..store import Store, retrying
from . import index, pool_settings, share, share_policy, tenants, upkeep
from .bounds import Bounds, title
from .outcome import Outcome, outcome
from .pool import (
    FORMAT,
    FORMAT_ANNOTATION,
    LABEL,
    NAMESPACES,
    QUOTA,
    checked,
    checked_name,
    describe,
    hard,
    is_going,
    is_pool,
    left_out,
    require_format,
)
from .pool_settings import Settings
from .readiness import require_mutation

WAIT_SECONDS = 120
_SECURITY = {f"pod-security.kubernetes.io/{mode}": "baseline" for mode in ("enforce", "warn")}
_NAMED = 3


class Busy(Denied):
    """Deleting the pool would end work or lose data, and nobody has consented."""


def listing(store: Store, caller: Principal) -> list[dict[str, Any]]:
    caller.require(ADMIN)
    quotas = {
        each["metadata"]["namespace"]: each
        for each in store.api.list(collection("v1", "ResourceQuota"))
        if each["metadata"]["name"] == QUOTA
    }
    rows = []
    for namespace in filter(is_pool, store.api.list(NAMESPACES)):
        name = namespace["metadata"]["name"]
        state = "deleting" if is_going(namespace) else "ready" if name in quotas else "incomplete"
        cards, settings = describe(quotas.get(name, {"metadata": {"namespace": name}})), _settings_or_none(namespace)
        ceilings = {key: share.text(key, most) for key, most in share.ceilings(cards["quota"], settings.limits).items()}
        rows.append({**cards, "state": state, **settings.view(), "ceilings": ceilings})
    return rows


def put(
    store: Store,
    caller: Principal,
    name: object,
    quota: object,
    *,
    opened: object = None,
    limits: object = None,
    dry_run: bool = False,
    wait: float = WAIT_SECONDS,
) -> Outcome:
    """`quota` is the whole of it: a type that it leaves out is zero. So are `opened` and `limits`, but None keeps."""
    caller.require(ADMIN)
    pool, counts = checked(name, quota)
    pool_settings.given(pool, opened, limits)
    require_mutation(store, share_policy.PODS, "pools")
    namespace = find(store, pool)
    if namespace and is_going(namespace):
        raise Denied(409, "deleting", f"The pool {pool} is being deleted. Set it again once it has gone.")
    earlier = pool_settings.read(namespace)
    settings = earlier.changed(pool, opened, limits)
    found, nodes = store.api.get(_quotas(pool), QUOTA), store.api.list(NODES)
    bounds = Bounds(store, nodes)
    bounds.want(pool, counts, settings)
    concerned = {pool, *earlier.opened, *settings.opened}
    outdated = [each for each in bounds.outdated() if each["metadata"]["namespace"] in concerned]

    changes = [] if namespace else [f"Create the pool {pool}"]
    if namespace and not covers(namespace["metadata"]["labels"], _SECURITY):
        changes.append(f"Restore Pod Security in the pool {pool}")
    if settings.opened != earlier.opened:
        changes.append(f"Open {', '.join(settings.opened) or 'nothing further'} to {pool}")
    if settings.limits != earlier.limits:
        changes.append(f"Set the limits of {pool} to {_pairs(settings.limits) or 'what its cards come to'}")
    if changes and not dry_run:
        namespace = retrying(lambda: _write_namespace(store, pool, opened, limits))
    if not found or not _has(found.get("spec", {}), counts):
        changes.append(f"Set the quota of {pool} to {_pairs(counts) or 'no GPUs'}")
        if not dry_run:
            retrying(lambda: _write_quota(store, pool, counts))
    changes += map(title, outdated)
    for each in [] if dry_run else outdated:
        store.api.apply(each)
    if _grant(store, namespace or _namespace(pool, settings), dry_run):
        changes.append(f"Give the tenants of {pool} their account")
    ceilings = share.wanted(pool, counts, settings.limits)
    if not dry_run:
        upkeep.advertise(store, nodes)
        _await_quota(store, pool, counts, ceilings, wait)
        if changes:
            store.audit(caller, "pool.set", pool, quota=counts, **settings.view())
    before = describe(found) if found else None
    warnings = [
        *_warnings(counts, before, nodes),
        *share.exceeded(store.api.get(_quotas(pool), share.QUOTA), ceilings),
        *(
            f"There is no namespace {target} now. Whoever gets that name can be reached from {pool}."
            for target in settings.opened
            if not pool_settings.is_range(target) and target not in bounds.namespaces
        ),
    ]
    after = {"name": pool, "quota": counts}
    return outcome(changes, before and _summary(before, earlier), _summary(after, settings), warnings)


def delete(
    store: Store,
    caller: Principal,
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
    if lost and not allow_busy and not is_going(namespace):
        fix = "Pass --yes, or set allow_busy: true, to delete them with it."
        raise Busy(409, "pool_busy", f"The pool {pool} holds {lost}. Nothing was changed. {fix}")
    cards = describe(store.api.get(_quotas(pool), QUOTA) or {"metadata": {"namespace": pool}})
    before = _summary(cards, _settings_or_none(namespace))
    warnings = [
        f"The reservation {each.display_name} still names {pool}. Whoever gets that name next may claim it."
        for each in index.read(store)
        if pool in each.namespaces
    ]
    guests = Bounds(store).guests(pool)
    if not dry_run:
        _close(store, pool, guests)
        tenants.revoke(store, pool)
        if not is_going(namespace):
            store.api.delete(NAMESPACES, pool)
            store.audit(caller, "pool.delete", pool, contents=lost, closed_to=guests)
        if not wait_until(lambda: not store.api.get(NAMESPACES, pool), wait):
            left = _contents(store, pool) or "other objects"
            fix = f"A node that is offline holds its pods back. See `kubectl describe namespace {pool}`."
            raise FleetError(f"The pool {pool} is closed, but after {wait:g} s it still holds {left}. {fix}")
    changes = [f"Delete the pool {pool}{f', with {lost}' if lost else ''}"]
    return outcome([*changes, *(f"Close {pool} to {guest}" for guest in guests)], before, None, warnings)


def kubeconfig(store: Store, caller: Principal, name: object, *, server: str = "", rotate: bool = False) -> str:
    """A secret. With `rotate`, every earlier one stops working."""
    caller.require(ADMIN)
    pool, address = checked_name(name), tenants.checked_server(store, server)
    namespace = find(store, pool)
    if not namespace or is_going(namespace):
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
    if found and not is_pool(found):
        raise Denied(409, "not_a_pool", f"The namespace {pool} is not a pool, and is left alone. Use another name.")
    if found:
        require_format(found)
    return found


def _namespace(pool: str, settings: Settings) -> Object:
    annotations = {FORMAT_ANNOTATION: FORMAT, **settings.annotations()}
    metadata = {"name": pool, "labels": {LABEL: pool, **_SECURITY}, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def _write_namespace(store: Store, pool: str, opened: object, limits: object) -> Object:
    """Not by applying, which would adopt a namespace that someone has made this very moment, or undo their setting."""
    found = find(store, pool)
    settings = pool_settings.read(found).changed(pool, opened, limits)
    return store.api.replace(_marked(found, settings)) if found else store.api.create(_namespace(pool, settings))


def _marked(found: Object, settings: Settings) -> Object:
    wanted = _namespace(found["metadata"]["name"], settings)["metadata"]
    marks = {key: found["metadata"][key] | wanted[key] for key in ("labels", "annotations")}
    return {**found, "metadata": found["metadata"] | marks}


def _close(store: Store, pool: str, guests: list[str]) -> None:
    """Or they would reach whoever gets that name next."""

    def write(guest: str) -> None:
        if found := find(store, guest):
            settings = pool_settings.read(found)
            others = [target for target in settings.opened if target != pool]
            store.api.replace(_marked(found, settings._replace(opened=others)))

    for guest in guests:
        retrying(partial(write, guest))
    for each in Bounds(store).outdated() if guests else []:
        if each["metadata"]["namespace"] in guests:
            store.api.apply(each)


def _settings_or_none(namespace: Object) -> Settings:
    """A pool whose settings cannot be read can still be listed and deleted."""
    with suppress(Denied):
        return pool_settings.read(namespace)
    return Settings([], {})


def _quotas(pool: str) -> str:
    return collection("v1", "ResourceQuota", pool)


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
    found = [store.api.get(collection_of(each), each["metadata"]["name"]) for each in wanted]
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


def _await_quota(store: Store, pool: str, counts: Mapping[str, int], ceilings: Object, seconds: float) -> None:
    def enforced() -> bool:
        status = (store.api.get(_quotas(pool), QUOTA) or {}).get("status", {})
        counted = _has(status, counts) and status.get("used", {}).keys() >= hard(counts).keys()
        return counted and share.is_enforced(store.api.get(_quotas(pool), share.QUOTA), ceilings)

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
        "pod": collection("v1", "Pod", pool),
        "VM": collection("kubevirt.io/v1", "VirtualMachine", pool),
        "volume": collection("v1", "PersistentVolumeClaim", pool),
    }
    parts = []
    for word, place in kinds.items():
        try:
            found = store.api.list(place)
        except NotFound:
            continue
        names = [
            e["metadata"]["name"] for e in found if e.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        ]
        if names:
            shown = ", ".join(names[:_NAMED]) + ", ..." * (len(names) > _NAMED)
            parts.append(f"{len(names)} {word}{'s' * (len(names) > 1)} ({shown})")
    return " and ".join(parts)


def _pairs(amounts: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={amount}" for key, amount in amounts.items())


def _summary(described: Object, settings: Settings) -> Object:
    return {"name": described["name"], "quota": described["quota"], **settings.view()}

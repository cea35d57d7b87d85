"""Pools. The hub may not make namespaces or grant rights, so it leaves each change to the worker."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypedDict

from ..base.errors import Denied, FleetError
from ..base.waiting import wait_until
from ..cluster.operations.long_operations import SUCCEEDED, Operation
from ..cluster.operations.operation_kinds import POOL_DELETE, POOL_RETIRE, POOL_SET
from ..cluster.policy import Object, covers
from ..cluster.pools import borrowing, ceiling_policy, ceilings, namespaces, pool, reconcile, settings, tenants, units
from ..cluster.pools.reconcile import Reconciler
from ..cluster.pools.settings import Settings
from ..cluster.prerequisites import require_mutation
from ..cluster.records import User
from ..cluster.reservations import index
from ..cluster.store import retrying
from ..kube.objects import is_terminating
from ..kube.paths import NAMESPACES, NODES
from . import operations
from .core import Context, Session, use_case
from .outcome import Changed, Outcome, State, outcome, revision_of

WAIT_SECONDS = 120
Progress = Callable[[str], None]


class Pool(TypedDict):
    name: str
    quota: dict[str, int]
    used: dict[str, int]
    state: str
    open: list[str]
    limits: dict[str, str]
    allow: list[str]
    ceilings: dict[str, str]
    shared_kubeconfig: bool
    revision: str


@use_case("pools.read", "GET /pools")
def listing(ctx: Context) -> list[Pool]:
    """Each pool's quota, what it uses of that, and its settings. Who may not see all pools sees their own."""
    found = ctx.api.list(pool.quotas(), fieldSelector=f"metadata.name={pool.QUOTA}")
    quotas = {each["metadata"]["namespace"]: each for each in found}
    found = ctx.api.list(pool.quotas(), fieldSelector=f"metadata.name={ceilings.QUOTA}")
    small = {each["metadata"]["namespace"]: units.stored(each) for each in found}
    rows, shared = [], tenants.bindings(ctx.api, tenants.ROLE)
    for namespace in filter(pool.is_pool, ctx.api.list(NAMESPACES)):
        name = namespace["metadata"]["name"]
        if not ctx.may_use(name, "pools.read"):
            continue
        state = "deleting" if is_terminating(namespace) else "ready" if name in quotas else "incomplete"
        (quota, used), (opened, limits, allow) = pool.counted(quotas.get(name)), _readable_settings(namespace)
        most = {key: ceilings.text(key, number) for key, number in ceilings.of(quota, limits, small.get(name)).items()}
        rows.append(
            Pool(
                name=name,
                quota=quota,
                used=used,
                state=state,
                open=opened,
                limits=limits,
                allow=allow,
                ceilings=most,
                shared_kubeconfig=name in shared,
                revision=revision_of(quota, opened, limits, allow),
            )
        )
    return rows


@use_case("pools.change")
def put(
    ctx: Context,
    name: object,
    quota: object,
    open: object = None,
    limits: object = None,
    allow: object = None,
    dry_run: bool = False,
    wait: float = WAIT_SECONDS,
) -> Outcome:
    """`quota` is the whole of it: a type that it leaves out is zero. So are the settings, but None keeps one."""
    name, counts = pool.checked(name, quota)
    ctx = ctx.rehearsing(dry_run)
    api, given = ctx.api, settings.given(name, open, limits, allow)
    require_mutation(api, ceiling_policy.PODS, "pools")
    namespace = namespaces.find(api, name)
    if namespace and is_terminating(namespace):
        raise Denied(409, "deleting", f"The pool {name} is being deleted. Set it again once it has gone.")
    earlier = settings.read(namespace)
    chosen = earlier._replace(**given)
    if chosen.borrows:
        borrowing.require(api)
    found, nodes = api.get(pool.quotas(name), pool.QUOTA), api.list(NODES)
    before = pool.counted(found)
    offered = {kind for node in nodes for kind in node.get("status", {}).get("capacity", {})}
    pool.check_spelling(before.quota, counts, offered)
    reconciler = Reconciler(ctx.store, nodes)
    reconciler.want(name, counts, chosen)
    concerned = {name, *earlier.open, *chosen.open}
    outdated = [each for each in reconciler.outdated() if each["metadata"]["namespace"] in concerned]

    changes = [] if namespace else [f"Create the pool {name}"]
    if namespace and not covers(namespace["metadata"]["labels"], namespaces.POD_SECURITY):
        changes.append(f"Restore Pod Security in the pool {name}")
    if chosen.open != earlier.open:
        changes.append(f"Open {', '.join(chosen.open) or 'nothing further'} to {name}")
    if chosen.limits != earlier.limits:
        changes.append(f"Set the limits of {name} to {_pairs(chosen.limits) or 'what its cards come to'}")
    if chosen.allow != earlier.allow:
        changes.append(f"Allow {name} {' and '.join(chosen.allow) or 'nothing further'}")
    if changes:
        namespace = namespaces.write(api, name, lambda stored: stored._replace(**given))
    if not pool.is_stored(found, counts, chosen.borrows):
        changes.append(f"Set the quota of {name} to {_pairs(counts) or 'no GPUs'}")
        namespaces.write_quota(api, name, counts, chosen.borrows)
    changes += map(reconcile.title, outdated)
    for each in outdated:
        api.apply(each)
    most = ceilings.wanted(name, counts, chosen.limits, units.of_nodes(nodes))
    changes += reconcile.advertise(ctx.store, nodes)
    if not dry_run:
        _await_quota(ctx, name, counts, chosen.borrows, most, wait)
    if changes:
        ctx.audit("pool.set", name, quota=counts, **chosen._asdict())
    warnings = [
        *_warnings(counts, before, offered),
        *ceilings.exceeded(api.get(pool.quotas(name), ceilings.QUOTA), most),
        *(
            f"There is no namespace {target} now. Whoever gets that name can be reached from {name}."
            for target in chosen.open
            if not settings.is_range(target) and target not in reconciler.namespaces
        ),
    ]
    return outcome(changes, found and _state(name, before.quota, earlier), _state(name, counts, chosen), warnings)


@use_case("pools.change")
def delete(
    ctx: Context, name: object, allow_busy: bool = False, dry_run: bool = False, wait: float = WAIT_SECONDS
) -> Outcome:
    ctx = ctx.rehearsing(dry_run)
    api, name = ctx.api, pool.checked_name(name)
    if not (namespace := namespaces.find(api, name)):
        return outcome([], None, None, [])
    lost = namespaces.contents(api, name)
    if lost and not allow_busy and not is_terminating(namespace):
        fix = "Pass --yes, or set allow_busy: true, to delete them with it."
        raise Denied(409, "pool_busy", f"The pool {name} holds {lost}. Nothing was changed. {fix}")
    before = _state(name, pool.counted(api.get(pool.quotas(name), pool.QUOTA)).quota, _readable_settings(namespace))
    warnings = [
        f"The reservation {each.display_name} still names {name}. Whoever gets that name next may claim it."
        for each in index.read(ctx.store)
        if name in each.namespaces
    ]
    guests = Reconciler(ctx.store).guests(name)
    _close(ctx, name, guests)
    tenants.revoke(api, name)
    _dismiss(ctx, name)
    if not is_terminating(namespace):
        api.delete(NAMESPACES, name)
        ctx.audit("pool.delete", name, contents=lost, closed_to=guests)
    if not dry_run and not wait_until(lambda: not api.get(NAMESPACES, name), wait):
        left = namespaces.contents(api, name) or "other objects"
        fix = f"A node that is offline holds its pods back. See `kubectl describe namespace {name}`."
        raise FleetError(f"The pool {name} is closed, but after {wait:g} s it still holds {left}. {fix}")
    changes = [f"Delete the pool {name}{f', with {lost}' if lost else ''}"]
    return outcome([*changes, *(f"Close {name} to {guest}" for guest in guests)], before, None, warnings)


@use_case("pools.change")
def kubeconfig(ctx: Context, name: object, server: str = "", rotate: bool = False) -> str:
    """A secret. With `rotate`, every earlier one stops working."""
    name, address = pool.checked_name(name), tenants.checked_server(ctx.store, server)
    namespace = find(ctx, name)
    if rotate:
        tenants.revoke(ctx.api, name)
    tenants.grant(ctx.api, namespace)
    text = tenants.kubeconfig(ctx.api, name, address)
    ctx.audit("pool.kubeconfig", name, rotated=rotate)
    return text


@use_case("pools.change")
def retire(ctx: Context, name: object, dry_run: bool = False) -> Outcome:
    """End the shared kubeconfig. The members' own kubectl, and all work, go on."""
    ctx, name = ctx.rehearsing(dry_run), pool.checked_name(name)
    find(ctx, name)
    if ended := tenants.revoke(ctx.api, name):
        ctx.audit("pool.kubeconfig.retire", name)
    return _retirement(name, ended)


@use_case("pools.change", "DELETE /pools/{name}/kubeconfig", status=202)
def submit_retire(ctx: Context, name: str) -> Operation:
    """The answer is an operation, which ends the kubeconfig that the pool's tenants share."""
    find(ctx, pool.checked_name(name))
    return operations.submit(ctx, POOL_RETIRE, name, {})


@use_case("pools.change", "PUT /pools/{name}", status=202)
def submit_put(
    ctx: Context,
    name: str,
    quota: dict[str, int],
    open: list[str] | None = None,
    limits: dict[str, str | int] | None = None,
    allow: list[str] | None = None,
    revision: str = "",
) -> Operation:
    """The answer is an operation. A GPU type that `quota` leaves out is zero. `open`, `limits` and `allow` stay as
    they are unless they are given. With the `revision` that was read, it is refused if the pool has changed since.
    """
    namespaces.find(ctx.api, checked := pool.checked_name(name))
    if revision:
        if not (found := next((each for each in listing(ctx) if each["name"] == checked), None)):
            raise _missing(checked)
        if found["revision"] != revision:
            now = [_pairs(found["quota"]) or "no GPUs", _pairs(found["limits"]), *found["open"], *found["allow"]]
            raise Changed(f"the pool {checked}", ", ".join(filter(None, now)), found["revision"])
    return operations.submit(ctx, POOL_SET, name, {"quota": quota, "open": open, "limits": limits, "allow": allow})


@use_case("pools.change", "DELETE /pools/{name}", status=202)
def submit_delete(ctx: Context, name: str, allow_busy: bool = False) -> Operation:
    """The answer is an operation. Without `allow_busy` it fails if the pool holds pods, VMs or volumes."""
    namespaces.find(ctx.api, pool.checked_name(name))
    return operations.submit(ctx, POOL_DELETE, name, {"allow_busy": allow_busy})


def change(
    session: Session, name: str, quota: object, chosen: Mapping[str, object], dry_run: bool, progress: Progress
) -> Outcome:
    """`put`, at once or by the worker. A `quota` of None stays as it is, as does a setting in `chosen`.

    So do the limits that it does not name.
    """
    name = pool.checked_name(name)
    given = settings.given(name, chosen["open"], None, chosen["allow"])
    counts = None if quota is None else pool.checked(name, quota)[1]
    before = _listed(session, name)
    if chosen["limits"] is not None:
        given["limits"] = settings.amended_limits(name, before["limits"] if before else {}, chosen["limits"])
    if counts is None:
        if not before:
            raise FleetError(f"There is no pool {name}. To make it, give it a --quota.")
        counts = before["quota"]
    if session.direct:
        return put(session, name, counts, **given, dry_run=dry_run)
    after = {**(before or _state(name, {}, settings.read(None))), "quota": counts, **given}
    warnings = pool.left_out(before["quota"], counts) if before and dry_run else []
    expected = outcome([f"Set the pool {name}"] * (before != after), before, after, warnings)
    return expected if dry_run else _result(session, submit_put(session, name, counts, **given), expected, progress)


def remove(session: Session, name: str, allow_busy: bool, dry_run: bool, progress: Progress) -> Outcome:
    """`delete`, at once or by the worker. A dry run needs no consent."""
    name = pool.checked_name(name)
    if session.direct:
        return delete(session, name, allow_busy or dry_run, dry_run)
    before = _listed(session, name)
    expected = outcome([f"Delete the pool {name}"] if before else [], before, None, [])
    return expected if dry_run else _result(session, submit_delete(session, name, allow_busy), expected, progress)


def retire_kubeconfig(session: Session, name: str, dry_run: bool, progress: Progress) -> Outcome:
    """`retire`, at once or by the worker."""
    name = pool.checked_name(name)
    if session.direct:
        return retire(session, name, dry_run)
    if not (found := next((each for each in listing(session) if each["name"] == name), None)):
        raise _missing(name)
    expected = _retirement(name, found["shared_kubeconfig"])
    return expected if dry_run else _result(session, submit_retire(session, name), expected, progress)


def find(ctx: Context, name: str) -> Object:
    """Its Namespace."""
    namespace = namespaces.find(ctx.api, name)
    if not namespace or is_terminating(namespace):
        raise _missing(name)
    return namespace


def _missing(name: str) -> Denied:
    return Denied(404, "not_found", f"There is no pool {name}. See `gpufleet pool list`.")


def _retirement(name: str, was_shared: bool) -> Outcome:
    before, after = ({"name": name, "shared_kubeconfig": shared} for shared in (was_shared, False))
    return outcome([f"Retire the shared kubeconfig of {name}"] * was_shared, before, after, [])


def _dismiss(ctx: Context, name: str) -> None:
    """Or its members would be in whichever pool gets that name next."""

    def without(pools: list[str]) -> list[str]:
        return [each for each in pools if each != name]

    def attempt() -> None:
        for user in ctx.store.list(User):
            if name in (*user.pools, *user.former_pools):
                ctx.store.save(replace(user, pools=without(user.pools), former_pools=without(user.former_pools)))

    retrying(attempt)


def _result(session: Session, begun: Operation, expected: Outcome, progress: Progress) -> Outcome:
    """`expected` is as much as the hub's rights show. It stands in where an earlier release keeps only the log."""
    progress(f"Waiting for the worker to carry out operation {begun['id']}.")
    ended = operations.wait(session, begun)
    if result := ended.get("result"):
        return outcome(result["changes"], result.get("before"), result.get("after"), result["warnings"])
    for line in ended["log"]:
        progress(line)
    if ended["state"] != SUCCEEDED:
        raise FleetError(ended["message"])
    return expected


def _listed(session: Session, name: str) -> State:
    found = next((each for each in listing(session) if each["name"] == name), None)
    if not found:
        return None
    return _state(
        name, found["quota"], Settings(found.get("open", []), found.get("limits", {}), found.get("allow", []))
    )


def _state(name: str, quota: Mapping[str, int], chosen: Settings) -> dict[str, Any]:
    return {"name": name, "quota": quota, **chosen._asdict()}


def _readable_settings(namespace: Object) -> Settings:
    """A pool whose settings cannot be read can still be listed and deleted."""
    with suppress(Denied):
        return settings.read(namespace)
    return settings.read(None)


def _close(ctx: Context, name: str, guests: list[str]) -> None:
    """Or they would reach whoever gets that name next."""

    def without(stored: Settings) -> Settings:
        return stored._replace(open=[target for target in stored.open if target != name])

    for guest in guests:
        namespaces.write(ctx.api, guest, without, create=False)
    for each in Reconciler(ctx.store).outdated() if guests else []:
        if each["metadata"]["namespace"] in guests:
            ctx.api.apply(each)


def _await_quota(
    ctx: Context, name: str, counts: Mapping[str, int], borrows: bool, most: Object, seconds: float
) -> None:
    def enforced() -> bool:
        quotas = ctx.api.by_name(pool.quotas(name))
        status = quotas.get(pool.QUOTA, {}).get("status", {})
        names = pool.hard(counts, borrows).keys()
        counted = pool.has(status, counts, borrows) and status.get("used", {}).keys() >= names
        return counted and ceilings.is_enforced(quotas.get(ceilings.QUOTA), most)

    if not wait_until(enforced, seconds, interval=0.1):
        fix = "See `journalctl -u k3s` on the servers."
        raise FleetError(f"The quota of {name} is stored, but after {seconds:g} s it is not enforced. {fix}")


def _warnings(counts: Mapping[str, int], before: pool.Counts, offered: set[str]) -> list[str]:
    missing = [kind for kind in counts if counts[kind] and kind not in offered]
    return [
        *pool.left_out(before.quota, counts),
        *(f"No node offers {kind} now. See `gpufleet capacity`." for kind in missing),
        *(
            f"The pool uses {used} of {kind}, above its new quota. That work goes on, and no more starts."
            for kind, used in before.used.items()
            if used > counts.get(kind, 0)
        ),
    ]


def _pairs(amounts: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={amount}" for key, amount in amounts.items())

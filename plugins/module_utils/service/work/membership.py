"""Acting in a pool. The hub has no rights there of its own, and borrows those of the member who asks."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from ...base.errors import Denied
from ...cluster.identity import accounts
from ...cluster.policy import Object
from ...cluster.pools.pool import is_pool
from ...cluster.records import User
from ...cluster.store import Store
from ...kube.client import KubeClient
from ...kube.errors import Forbidden, Unauthorized
from ...kube.kubeconfig import with_one_context
from ...kube.paths import NAMESPACES
from ..core import Context
from ..rights import ANY

T = TypeVar("T")
# A new member's binding takes a moment to reach the API server's authorizer.
_PAUSES = (0, 0.2, 1)


def pool_for(ctx: Context, pool: str, action: str) -> Object:
    """Its namespace, if the caller may do that there."""
    if not (ctx.may_use(pool, action) and (found := ctx.api.get(NAMESPACES, pool)) and is_pool(found)):
        raise Denied(404, "not_found", f"There is no pool {pool[:80]!r} that you may use. See `gpufleet pool list`.")
    return found


def pools_for(ctx: Context, pool: str, action: str) -> list[str]:
    """The one named, or all in which the caller may do that. An empty name stands for every pool."""
    if pool:
        pool_for(ctx, pool, action)
    return [pool] if pool or ctx.scope(action) is ANY else list(ctx.principal.pools)


def visible(ctx: Context, pool: str, action: str, collection: str, name: str) -> Object | None:
    """A record of that pool. One that the caller may not see is like one that is not there."""
    return ctx.api.get(collection, name) if ctx.may_use(pool, action) and pool.strip(".") else None


def may_enter(ctx: Context, pool: str) -> bool:
    return ctx.direct or pool in ctx.principal.pools


def require_member(ctx: Context, pool: str) -> None:
    if not may_enter(ctx, pool):
        fix = f"Join it with `gpufleet user set {ctx.principal.name} --pool {pool}`, or pass --kubeconfig."
        raise Denied(403, "no_member", f"Only the members of {pool} work in it through the hub. {fix}")


def as_member(ctx: Context, pool: str, work: Callable[[KubeClient], T]) -> T:
    """`work` may be called again, if the API server refuses the member's token."""
    require_member(ctx, pool)
    if ctx.direct:
        return work(ctx.api)
    assert ctx.principal.user
    user = ctx.principal.user
    period = int(time.monotonic() / (accounts.TOKEN_SECONDS / 2))
    kept = _slot(user.identity, user.name, ctx.principal.key_id, period)
    for pause in _PAUSES:
        try:
            kept[:] = kept or [_client(ctx.store, user, ctx.principal.key_id)]
            return work(kept[0])
        except (Unauthorized, Forbidden) as refusal:
            if isinstance(refusal, Forbidden) and "quota" in refusal.message:
                raise Denied(409, "pool_full", f"The pool {pool} is at a ceiling: {refusal.message}") from None
            kept.clear()
            time.sleep(pause)
    return work(_client(ctx.store, user, ctx.principal.key_id))


@lru_cache(maxsize=256)
def _slot(*_key: object) -> list[KubeClient]:
    """Whoever follows a log asks every second, and a token takes several requests to get."""
    return []


def _client(store: Store, user: User, key_id: str) -> KubeClient:
    token, _ = accounts.issue(store, user, key_id)
    return KubeClient(store.api.kubeconfig, 20, with_one_context(user.name, store.api.cluster, {"token": token}))

"""Jobs' data. Its routes carry bytes, so they are written by hand, in the hub's routes/data.py."""

from __future__ import annotations

import copy
import json
from collections.abc import Collection
from typing import Any, cast

from ...base.errors import Denied
from ...cluster.data import limits, servers
from ...cluster.data.blobs import Blobs, is_digest
from ...cluster.data.keeper import COLLECT_SECONDS, Keeper
from ...cluster.data.remote import RemoteBlobs
from ...cluster.data.shelf import Allowance
from ...cluster.policy import Object
from ...cluster.pools import pool as pool_names
from ...kube.objects import is_terminating
from ...kube.paths import NAMESPACES
from ...nodes.access.hub_client import HubClient
from ..core import Context, Session
from ..rights import ANY

# A hub may first wait for a turn, and then for a server that has gone silent.
_SECONDS = 90


def blobs(session: Session, pool: str) -> Blobs:
    """With a kubeconfig too they are reached through a hub, so it must be an admin's, which can read the hubs' key."""
    pool = pool_names.checked_name(pool)
    if not isinstance(session, Context):
        hub: HubClient = copy.copy(cast(Any, session).hub)
        # Or several threads would write the login's file at once.
        hub.timeout, hub.remember = max(hub.timeout, _SECONDS), None
        return RemoteBlobs(hub, f"/pools/{pool}/data")
    session.require("data.use")
    if session.direct:
        _find(session, pool)
        return RemoteBlobs(servers.any_hub(session.api, _SECONDS), f"/pools/{pool}/data")
    keeper, namespace = keeper_of(session), _find(session, pool)
    allowance = Allowance(limits.quota(namespace), is_upload=session.principal.user is not None)
    return keeper.blobs(namespace["metadata"]["uid"], allowance)


def collect(ctx: Context, pool: str, trees: Collection[str], blobs: Collection[str]) -> None:
    """Remove all but these, once its grace is over, and have each server fetch what it lacks of them.

    They must be all that the pool's jobs named a moment ago. What is no digest is passed over, since a member can write
    anything into a Job.
    """
    ctx.require("data.use", ANY)
    pool = pool_names.checked_name(pool)
    trees, blobs = list(filter(is_digest, trees)), list(filter(is_digest, blobs))
    if ctx.is_rehearsal:
        return
    if ctx.direct:
        body = json.dumps({"trees": trees, "blobs": blobs}).encode()
        servers.any_hub(ctx.api, COLLECT_SECONDS).request("POST", f"/pools/{pool}/data/collect", body)
    else:
        namespace = _find(ctx, pool)
        keeper_of(ctx).collect(namespace["metadata"]["uid"], limits.quota(namespace), trees, blobs)


def keeper_of(ctx: Context) -> Keeper:
    if ctx.data is None:
        raise Denied(503, "data_unavailable", "This hub has no folder for jobs' data. Run the site playbook.")
    return cast(Keeper, ctx.data)


def _find(ctx: Context, pool: str) -> Object:
    found = ctx.api.get(NAMESPACES, pool) if ctx.may_use(pool, "data.use") else None
    if not found or not pool_names.is_pool(found) or is_terminating(found):
        raise Denied(404, "not_found", f"There is no pool {pool} that you may use. See `gpufleet pool list`.")
    return found

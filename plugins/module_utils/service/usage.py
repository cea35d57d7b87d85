"""Who has used what, and who has lent what."""

from __future__ import annotations

import time
from collections.abc import Iterable
from functools import partial

from ..cluster.records import Registration, User
from ..cluster.usage import days, report
from ..cluster.usage.report import Query, Sight, Usage
from ..cluster.usage.shares import Cards
from ..kube.objects import name_of
from ..kube.paths import NAMESPACES, NODES
from .core import Context, use_case
from .rights import ANY


@use_case("usage.read", "GET /usage")
def read(
    ctx: Context,
    since: str = "",
    until: str = "",
    by: str = "pool",
    user: str = "",
    pool: str = "",
    node: str = "",
    model: str = "",
    owner: str = "",
) -> Usage:
    """GPU-hours from the day `since` to the day `until`, in UTC, by default of this month. Each is a day, a month or a
    year, and `since` may be a number of days, such as `30d`. `by` has columns with commas between: `user`, `pool`,
    `node`, `model`, `owner`, `day` and `month`. The others are filters, and one is refused if its name neither
    exists nor has usage in the period. Admins and viewers see all, and other users their pools and the machines that
    they lend.
    """
    now = time.time()
    query = Query.of(days.day_of(now), since, until, by, user=user, pool=pool, node=node, model=model, owner=owner)
    sees_all = ctx.scope("usage.read") is ANY
    sight = None if sees_all else Sight(frozenset(ctx.principal.pools), partial(_is_lender, ctx))
    found = report.read(ctx.api, query, now, sight)
    for column in () if found["rows"] else query.only:
        report.check_name(ctx.api, query, now, sight, column, _present(ctx, column, sight))
    return found


def _present(ctx: Context, column: str, sight: Sight | None) -> Iterable[str]:
    """Only those that the caller knows of, so that a refusal tells nobody who else there is."""
    if column == "pool":
        return sight.pools if sight else map(name_of, ctx.api.list(NAMESPACES))
    if column == "node":
        return (each.name for each in ctx.store.list(Registration) if not sight or ctx.principal.owns(each))
    if column == "model":
        return (unit.model for node in ctx.api.list(NODES) for unit in Cards.of(node).units)
    users = ctx.store.list(User)
    return (e.name for e in users if not sight or e.name == ctx.principal.name or sight.pools.intersection(e.pools))


def _is_lender(ctx: Context, lender: days.Lender) -> bool:
    return ctx.principal.owns(Registration(name="", **lender._asdict()))

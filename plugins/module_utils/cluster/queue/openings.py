"""When a job that does not fit now would, and what is kept for it until then."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..capacity.demand import Job
from . import quotas
from .demand import Running
from .quotas import Amounts
from .sites import Request, Site

_LEAST_GUESS, _LONGEST_GUESS = 3600, 86400


class Holder(NamedTuple):
    """A pod that will make room: one of the queue's, or one that is being deleted. Any other may stay for ever."""

    job: Job
    node: str
    pool: str
    charges: Amounts
    ends: float
    certain: bool
    """Otherwise it has no time limit, and `ends` is a guess."""
    borrower: Running | None = None
    """If it can be made to leave."""
    leaving: bool = False


class Opening(NamedTuple):
    site: Site
    holders: list[Holder]
    """Those that must go first, in the order in which they were given."""

    def fits(self, request: Request) -> bool:
        return not self.site.without(each.job for each in self.holders).obstacle(request)


@dataclass
class Hold:
    """What is kept for one job. Another may have it only if it ends by `until`."""

    key: str
    until: float
    spare: Amounts
    """What its pool can spare even so."""
    site: Site | None = None
    """The node as it will be, with the job on it and every pod that may not have ended."""
    contested: bool = False
    """Whether a job behind it wanted any of that."""


def holder(
    job: Job, node: str, pool: str, charges: Amounts, seconds_left: float | None, since: float, now: float
) -> Holder:
    """A job without a time limit is guessed to run as long again as it has."""
    if seconds_left is None:
        return Holder(job, node, pool, charges, now + min(max(now - since, _LEAST_GUESS), _LONGEST_GUESS), False)
    return Holder(job, node, pool, charges, now + max(seconds_left, 0), True)


def last_to_go(site: Site, request: Request, holders: Sequence[Holder]) -> int | None:
    """How many of them must go at least, less one, by a count of cards alone. That is quick, and ranks the nodes."""
    units = site.units(request)
    # A VM takes cards of either mode.
    missing = 0 if request.need.vm else request.need.count - (units.available if units else 0)
    for place, holder in enumerate(holders):
        missing -= sum(amount for name, amount in holder.job.requests if name == request.resource)
        if missing <= 0:
            return place
    return None


def on_node(site: Site, request: Request, holders: Sequence[Holder]) -> Opening | None:
    """The first few of `holders` that would make room."""
    if (first := last_to_go(site, request, holders)) is None:
        return None
    tries = (Opening(site, list(holders[: end + 1])) for end in range(first, len(holders)))
    return next((each for each in tries if each.fits(request)), None)


def sparing(opening: Opening, request: Request) -> Opening:
    """Without the holders that need not go, such as a small one before a large one that is enough alone."""
    for place in reversed(range(len(opening.holders) - 1)):
        fewer = Opening(opening.site, opening.holders[:place] + opening.holders[place + 1 :])
        opening = fewer if fewer.fits(request) else opening
    return opening


def in_quota(room: Mapping[str, int], charges: Amounts, holders: Iterable[Holder], now: float) -> float | None:
    """When the charges would fit. None if they would not even once all of these have ended."""
    left, when = dict(room), now
    for holder in sorted(holders, key=lambda each: each.ends):
        if not quotas.lacking(left, charges):
            break
        quotas.take(left, holder.charges, -1)
        when = holder.ends
    return None if quotas.lacking(left, charges) else when


def spare(room: Mapping[str, int], charges: Amounts, holders: Iterable[Holder], until: float) -> Amounts:
    """A guess frees nothing here, or jobs without a time limit could take each other's places for ever."""
    left = dict(room)
    quotas.take(left, charges)
    for holder in holders:
        if holder.certain and holder.ends <= until:
            quotas.take(left, holder.charges, -1)
    return left

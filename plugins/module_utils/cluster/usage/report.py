"""Sums of the ledger over a period. It reads a day at a time, so a long period takes no more memory than a short."""

from __future__ import annotations

import difflib
import re
from calendar import monthrange
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple, TypedDict

from ...base import spreadsheet
from ...base.errors import Denied
from ...base.values import BadSetting, as_choice, as_text, as_words
from ...kube.client import KubeClient
from ...kube.errors import NotFound
from . import days
from .days import DAY, Lender, Sums

OF_TIME, OF_ACCOUNT, OF_SOURCE = ("day", "month"), ("user", "pool"), ("node", "model", "owner")
FILTERS = (*OF_ACCOUNT, *OF_SOURCE)
COLUMNS = (*FILTERS, *OF_TIME)
MOST_ROWS = 50_000
# The servers write a little behind the time, and a restart adds to that.
_USUAL_DELAY = 300
_HOUR = 3_600_000


class Row(TypedDict, total=False):
    """It has `gpu_hours`, and the columns that were asked for. An empty `user` or `owner` means none."""

    user: str
    pool: str
    node: str
    model: str
    owner: str
    day: str
    month: str
    gpu_hours: float


class Day(TypedDict):
    day: str
    gpu_hours: float
    lent_hours: float


class Usage(TypedDict):
    since: str
    until: str
    by: list[str]
    gpu_hours: float
    lent_hours: float
    rows: list[Row]
    days: list[Day]
    counted_until: str | None
    uncounted_hours: float


class Query(NamedTuple):
    since: date
    until: date
    """The last day that counts."""
    by: tuple[str, ...]
    only: Mapping[str, str]

    @classmethod
    def of(cls, today: date, since: object, until: object, by: object, **only: object) -> Query:
        """With no `since`, from the first of the last day's month. With no `until`, up to today."""
        last = _day(until, "The last day", today, end=True) or today
        start = _day(since, "The first day", last, end=False) or last.replace(day=1)
        if start > last:
            raise BadSetting("The first day", f"is {start}, after the last day, {last}", "Give an earlier one.")
        columns = dict.fromkeys(as_choice(each, "A column to sum by", COLUMNS) for each in as_words(by, "The columns"))
        wanted = {name: _plain(as_text(value, f"The {name}")) for name, value in only.items()}
        return cls(start, last, tuple(columns) or ("pool",), {name: value for name, value in wanted.items() if value})


class Sight(NamedTuple):
    """What someone may see who may not see all: these pools, and the machines of the lenders that pass."""

    pools: frozenset[str]
    lent_by: Callable[[Lender], bool]


def read(api: KubeClient, query: Query, now: float, sight: Sight | None = None) -> Usage:
    try:
        first = days.first(api)
    except NotFound:
        raise Denied(
            503, "no_ledger", "The cluster keeps no usage yet. Run the site playbook on the servers."
        ) from None
    table, each_day, counted, until = _Table(query, sight), [], 0.0, 0.0
    for day in _days(max(query.since, first.day), min(query.until, days.day_of(now))) if first else ():
        total = lent = 0
        for part in days.parts(api, day):
            added = table.add(day, part.sums())
            total, lent, counted, until = total + added[0], lent + added[1], counted + part.counted, part.until
        each_day.append((day, total, lent))
    passed = min(days.start_of(query.until) + DAY, now) - max(days.start_of(query.since), first.since if first else now)
    return Usage(
        since=str(query.since),
        until=str(query.until),
        by=list(query.by),
        gpu_hours=_hours(sum(total for _, total, _ in each_day)),
        lent_hours=_hours(sum(lent for _, _, lent in each_day)),
        rows=table.rows(),
        days=[Day(day=str(day), gpu_hours=_hours(total), lent_hours=_hours(lent)) for day, total, lent in each_day],
        counted_until=f"{datetime.fromtimestamp(until, UTC):%Y-%m-%dT%H:%M:%SZ}" if until else None,
        uncounted_hours=round((passed - counted) / 3600, 1) if passed - counted > _USUAL_DELAY else 0,
    )


def check_name(
    api: KubeClient, query: Query, now: float, sight: Sight | None, column: str, present: Iterable[str]
) -> None:
    """A mistyped filter would read as no usage. What has gone since is known by its usage in the period."""
    typed, known = query.only[column], {_plain(name): name for name in present}
    if typed not in known:
        rows: Sequence[Mapping[str, Any]] = read(api, query._replace(by=(column,), only={}), now, sight)["rows"]
        known |= {_plain(row[column]): row[column] for row in rows}
    if typed in known:
        return
    near = "".join(f"Did you mean {known[each]}? " for each in difflib.get_close_matches(typed[:80], known, 1))
    nobody = f"no {column} of that name{' that you may see' * bool(sight)}"
    found = f"is {typed[:80]!r}, and there is {nobody}, now or in the usage from {query.since} to {query.until}"
    raise BadSetting(
        f"The {column}", found, f"{near}Check its spelling, or for one that has gone choose an earlier period."
    )


def csv(usage: Usage) -> str:
    fields = [*usage["by"], "gpu_hours"]
    rows: Sequence[Mapping[str, object]] = usage["rows"]
    return spreadsheet.text(fields, ([row[field] for field in fields] for row in rows))


def warnings(usage: Usage) -> list[str]:
    cause = "They were down, or the cluster was restored. If that goes on, see `journalctl -u gpufleet-worker` on one."
    missing = usage["uncounted_hours"]
    return [f"The servers counted nothing for {missing:g} hours of this period. {cause}"] if missing else []


class _Table:
    def __init__(self, query: Query, sight: Sight | None) -> None:
        self._query, self._sight = query, sight
        self._lent_by = cache(sight.lent_by) if sight else lambda lender: True
        self._groups: dict[tuple[str, ...], int] = {}
        """The places of the accounts' own columns."""
        self._sums: dict[tuple[str, ...], dict[int, int]] = {}
        self._count = 0

    def add(self, day: date, sums: Sums) -> tuple[int, int]:
        """The milliseconds that passed the filters, and those of them that were lent."""
        by, times = self._query.by, {"day": str(day), "month": f"{day:%Y-%m}"}
        of_time = tuple(times[name] for name in OF_TIME if name in by)
        on_own = [self._place(account) for account in sums.accounts]
        elsewhere = on_own
        if self._sight:
            pools = self._sight.pools
            elsewhere = [at if pool in pools else None for at, (_, pool) in zip(on_own, sums.accounts, strict=True)]
        total = lent = 0
        for node, model, lender, accounts, amounts in sums.sources:
            if (of_source := self._chosen(OF_SOURCE, (node, model, lender[0]))) is None:
                continue
            places = on_own if self._sight and self._lent_by(Lender(*lender)) else elsewhere
            row = self._sums.get(of_time + of_source) or defaultdict(int)
            known, passed = len(row), 0
            for account, amount in zip(accounts, amounts, strict=True):
                if (place := places[account]) is not None:
                    row[place] += amount
                    passed += amount
            if len(row) > known:
                self._sums[of_time + of_source] = row
                self._count += len(row) - known
            total, lent = total + passed, lent + passed * bool(lender[0])
        if self._count > MOST_ROWS:
            fix = "Choose fewer columns, a shorter period, or one user, pool or node."
            raise Denied(400, "too_many_rows", f"That report has more than {MOST_ROWS:,} rows. {fix}")
        return total, lent

    def rows(self) -> list[Row]:
        """In the order of time, and then the greatest first."""
        by, groups = self._query.by, list(self._groups)
        names = [name for name in (*OF_TIME, *OF_SOURCE, *OF_ACCOUNT) if name in by]
        times = sum(name in by for name in OF_TIME)
        found = [(key + groups[place], amount) for key, row in self._sums.items() for place, amount in row.items()]
        found.sort(key=lambda each: (each[0][:times], -each[1], each[0]))
        places = {name: names.index(name) for name in by}
        return [
            Row(**{name: key[place] for name, place in places.items()}, gpu_hours=_hours(amount))  # type: ignore[typeddict-item]
            for key, amount in found
        ]

    def _place(self, account: Sequence[str]) -> int | None:
        chosen = self._chosen(OF_ACCOUNT, account)
        return None if chosen is None else self._groups.setdefault(chosen, len(self._groups))

    def _chosen(self, names: Sequence[str], values: Sequence[str]) -> tuple[str, ...] | None:
        """Those that are summed by. None if a filter refuses one."""
        only, chosen = self._query.only, []
        for name, value in zip(names, values, strict=True):
            if name in only and only[name] != _plain(value):
                return None
            if name in self._query.by:
                chosen.append(value)
        return tuple(chosen)


def _plain(name: str) -> str:
    """A page shows a model with spaces and without its maker, and whoever copies that means the same."""
    return "-".join(name.casefold().split()).removeprefix("nvidia-")


def _day(value: object, name: str, reference: date, end: bool) -> date | None:
    """A month or a year stands for its first day, or with `end` its last. `30d` counts back from `reference`."""
    text = as_text(value, name).lower()
    if not text:
        return None
    with suppress(ValueError, OverflowError):
        if not end and (back := re.fullmatch(r"([1-9][0-9]{0,4})d", text)):
            return reference - timedelta(days=int(back[1]) - 1)
        if written := re.fullmatch(r"([0-9]{4})(?:-([0-9]{1,2})(?:-([0-9]{1,2}))?)?", text):
            year, month, day = written.groups()
            start = date(int(year), int(month or (12 if end else 1)), int(day or 1))
            return start.replace(day=monthrange(start.year, start.month)[1]) if end and not day else start
    fix = "Write it as 2027-03-31, 2027-03 or 2027" + ("." if end else ", or as 30d for the last 30 days.")
    raise BadSetting(name, f"is {text[:40]!r}", fix)


def _days(first: date, last: date) -> Iterator[date]:
    return (first + timedelta(days=number) for number in range((last - first).days + 1))


def _hours(milliseconds: int) -> float:
    return round(milliseconds / _HOUR, 6)

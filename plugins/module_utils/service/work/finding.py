"""From a user's machine: which pool they mean, and which job or VM."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from ...base.errors import Denied, FleetError
from ...kube.errors import ApiUnreachable
from .. import pools
from ..core import Session
from ..people import account

T = TypeVar("T")
# In seconds. Work outlives its user's network and the hub's restart, and so does following it.
_PAUSE, _LONGEST_OUTAGE = 2, 600


def own_pool(session: Session, typed: str | None = None) -> str:
    """The one named, or else the only one that the caller has."""
    if typed and typed.strip():
        return typed.strip().lower()
    found = own_account(session)[1] or sorted(each["name"] for each in pools.listing(session))
    if len(found) != 1:
        fix = f"Name one with --pool: {', '.join(found[:20])}." if found else "Ask an admin to put you in one."
        raise FleetError(f"You can work in {len(found) or 'no'} pools. {fix}")
    return found[0]


def own_account(session: Session) -> tuple[str, list[str]]:
    """The user's name and pools. A kubeconfig has neither."""
    try:
        found = account.read(session)
    except Denied as refusal:
        if refusal.code != "no_user":
            raise
        return "", []
    return found["name"], found["pools"]


def find(
    session: Session,
    name: str,
    pool: str | None,
    read: Callable[[Session, str, str], T],
    noun: str,
    missing: Callable[[str], Denied],
) -> T:
    """Without a pool, in any that the caller may see, and in their own first."""
    name = name.strip().lower()
    if pool and pool.strip():
        return read(session, pool.strip().lower(), name)

    def among(names: Iterable[str]) -> dict[str, T]:
        found = {each: if_there(lambda: read(session, each, name)) for each in names}  # noqa: B023
        return {each: one for each, one in found.items() if one}

    found = among(own_account(session)[1]) or among(each["name"] for each in pools.listing(session))
    if len(found) > 1:
        raise FleetError(f"The pools {', '.join(found)} each have a {noun} {name}. Give --pool.")
    if not found:
        raise missing(name)
    return next(iter(found.values()))


def if_there(ask: Callable[[], T]) -> T | None:
    try:
        return ask()
    except Denied as refusal:
        if refusal.code != "not_found":
            raise
    return None


def patiently(ask: Callable[[], T], is_patient: bool = True) -> T:
    deadline = time.monotonic() + _LONGEST_OUTAGE * is_patient
    while True:
        try:
            return ask()
        except ApiUnreachable:
            if time.monotonic() >= deadline:
                raise
        time.sleep(_PAUSE)

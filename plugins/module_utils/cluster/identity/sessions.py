"""Browser sessions and one-time sign-in links.

Their hashes are kept in the User, inside the access key that they came from. So every server knows them, and they end
when that key is revoked or the user is removed.
"""

import hmac
import re
import secrets
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from ...base.errors import Denied
from ...nodes import credentials
from ..principal import Principal
from ..records import User, timestamp
from ..store import Store, retrying

# Each is the prefix of such a text, and the field of a key that holds their hashes and ends.
SESSION, LINK = "gfs1", "gfl1"
_FIELDS = {SESSION: "sessions", LINK: "links"}
LIVES = {SESSION: timedelta(days=7), LINK: timedelta(minutes=5)}
# Of each kind, for one key. One more ends the oldest.
MOST = 20
_ENDED = {
    SESSION: "Your session has ended. Sign in again.",
    LINK: "This link was used already, or is more than five minutes old. Run `gpufleet open` for a new one.",
}
_Ends = dict[str, str]


class Ticket(NamedTuple):
    """What a session's cookie or a link holds."""

    kind: str
    user: str
    key_id: str
    secret: str

    @property
    def text(self) -> str:
        return "_".join(self)

    def __repr__(self) -> str:
        return f"<{self.kind} of {self.user}>"


def parse(text: str, kind: str) -> Ticket:
    match = re.fullmatch(rf"{kind}_([a-z0-9.-]{{1,63}})_([0-9a-f]{{10}})_([0-9a-f]{{40}})", text.strip())
    if not match:
        raise _ended(kind)
    return Ticket(kind, match[1], match[2], match[3])


def issue(store: Store, caller: Principal, kind: str, user: str, key_id: str) -> Ticket:
    """For a caller who has shown that key, or holds the cluster's admin credential."""
    ticket = Ticket(kind, user, key_id, secrets.token_hex(20))

    def add(ends: _Ends) -> _Ends:
        newest = sorted(ends.items(), key=lambda entry: entry[1])[1 - MOST :]
        return {**dict(newest), credentials.digest(ticket.secret): timestamp(LIVES[kind])}

    _edit(store, ticket, add)
    caller.audit("session.start" if kind == SESSION else "link.create", user, key=key_id)
    return ticket


def authenticate(store: Store, ticket: Ticket, source: str = "") -> Principal:
    user = _holder(store, ticket)
    _check(ticket, _current(user, ticket))
    return Principal.of(user, source, ticket.key_id)


def spend(store: Store, ticket: Ticket, source: str = "") -> Principal:
    """End a session, or use a link up. Of several who try at once, one succeeds."""

    def without(ends: _Ends) -> _Ends:
        _check(ticket, ends)
        return {digest: end for digest, end in ends.items() if digest != credentials.digest(ticket.secret)}

    return Principal.of(_edit(store, ticket, without), source, ticket.key_id)


def _edit(store: Store, ticket: Ticket, change: Callable[[_Ends], _Ends]) -> User:
    def attempt() -> User:
        user = _holder(store, ticket)
        key = {**user.keys[ticket.key_id], _FIELDS[ticket.kind]: change(_current(user, ticket))}
        return store.save(replace(user, keys={**user.keys, ticket.key_id: key}))

    return retrying(attempt)


def _holder(store: Store, ticket: Ticket) -> User:
    user = store.get(User, ticket.user)
    if not user or ticket.key_id not in user.keys:
        raise _ended(ticket.kind)
    return user


def _current(user: User, ticket: Ticket) -> _Ends:
    now = timestamp()
    return {digest: end for digest, end in user.keys[ticket.key_id].get(_FIELDS[ticket.kind], {}).items() if end > now}


def _check(ticket: Ticket, ends: _Ends) -> None:
    presented = credentials.digest(ticket.secret)
    if not any(hmac.compare_digest(digest, presented) for digest in ends):
        raise _ended(ticket.kind)


def _ended(kind: str) -> Denied:
    return Denied(401, "session_ended" if kind == SESSION else "link_ended", _ENDED[kind])

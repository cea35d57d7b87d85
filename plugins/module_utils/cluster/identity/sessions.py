"""Browser sessions and one-time sign-in links.

Their hashes are kept in the User, inside the access key that they came from. So every server knows them, and they end
when that key ends or is revoked, or the user is removed.
"""

import hmac
import re
import secrets
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from ...base.errors import Denied
from ...nodes.access import credentials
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
_KEY_ENDED = "The access key that made this link is revoked or has ended. Sign in with another, or ask an admin."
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
    retrying(lambda: store.save(_with(_holder(store, ticket), ticket)))
    caller.audit("session.start" if kind == SESSION else "link.create", user, key=key_id)
    return ticket


def authenticate(store: Store, ticket: Ticket, source: str = "") -> Principal:
    user = _holder(store, ticket)
    _check(user, ticket)
    return Principal.of(user, source, ticket.key_id)


def spend(store: Store, ticket: Ticket, source: str = "") -> Principal:
    """End a session."""
    return Principal.of(retrying(lambda: store.save(_without(_holder(store, ticket), ticket))), source, ticket.key_id)


def redeem(store: Store, link: Ticket, visit: str, source: str = "") -> Ticket:
    """Turn a link into a session. Of several who try at once, one succeeds.

    `visit` is a secret of one showing of the page. A second press of its button gets the same session, since a browser
    drops the answer to the first.
    """
    secret = hmac.new(link.secret.encode(), (visit or secrets.token_hex(20)).encode(), "sha256").hexdigest()[:40]
    session = link._replace(kind=SESSION, secret=secret)

    def attempt() -> None:
        user = _holder(store, link)
        if not _holds(user, session):
            store.save(_with(_without(user, link), session))
            Principal.of(user, source).audit("session.start", user.name, key=link.key_id)

    retrying(attempt)
    return session


def _with(user: User, ticket: Ticket) -> User:
    newest = sorted(_current(user, ticket).items(), key=lambda entry: entry[1])[1 - MOST :]
    return _set(user, ticket, {**dict(newest), credentials.digest(ticket.secret): timestamp(LIVES[ticket.kind])})


def _without(user: User, ticket: Ticket) -> User:
    _check(user, ticket)
    spent = credentials.digest(ticket.secret)
    return _set(user, ticket, {digest: end for digest, end in _current(user, ticket).items() if digest != spent})


def _set(user: User, ticket: Ticket, ends: _Ends) -> User:
    return replace(user, keys={**user.keys, ticket.key_id: {**user.keys[ticket.key_id], _FIELDS[ticket.kind]: ends}})


def _holder(store: Store, ticket: Ticket) -> User:
    user = store.get(User, ticket.user)
    if not user or ticket.key_id not in user.live_keys:
        raise _ended(SESSION) if ticket.kind == SESSION else Denied(401, "link_ended", _KEY_ENDED)
    return user


def _current(user: User, ticket: Ticket) -> _Ends:
    now = timestamp()
    return {digest: end for digest, end in user.keys[ticket.key_id].get(_FIELDS[ticket.kind], {}).items() if end > now}


def _holds(user: User, ticket: Ticket) -> bool:
    presented = credentials.digest(ticket.secret)
    return any(hmac.compare_digest(digest, presented) for digest in _current(user, ticket))


def _check(user: User, ticket: Ticket) -> None:
    if not _holds(user, ticket):
        raise _ended(ticket.kind)


def _ended(kind: str) -> Denied:
    return Denied(401, "session_ended" if kind == SESSION else "link_ended", _ENDED[kind])

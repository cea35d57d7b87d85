"""What the hub tidies up unasked. Every server does it, and doing it twice does no harm."""

from dataclasses import replace
from datetime import timedelta

from ..principal import ADMIN, Principal
from ..records import Registration, Reservation, Token, timestamp
from ..reservations import index
from ..store import Store, retrying
from . import bootstrap, roster

HUB_ITSELF = Principal(ADMIN, "(hub)")
# How long after its end a token still shows in the list.
TOKEN_HISTORY = timedelta(days=30)


def end_joins(store: Store) -> bool:
    """Delete the bootstrap tokens that have served or run out. Says whether any is left."""
    left = False
    for registration in store.list(Registration):
        if bootstrap.is_live(registration) and not bootstrap.has_served(store, registration):
            left = True
        else:
            bootstrap.end(store, HUB_ITSELF, registration)
    return left


def tidy(store: Store) -> None:
    """Make up for crashes and for edits by hand, and forget what is over."""
    retrying(lambda: _mend_ports(store))
    for token in store.list(Token):
        if token.expires < timestamp(-TOKEN_HISTORY) and store.delete(token):
            HUB_ITSELF.audit("token.forget", token.name)
    for reservation in store.list(Reservation):
        if reservation.expires < timestamp() and store.delete(reservation):
            HUB_ITSELF.audit("name.release", reservation.name)
    index.synchronise(store)


def _mend_ports(store: Store) -> None:
    registrations = store.list(Registration)
    ports = roster.synchronise(store)
    for registration in registrations:
        if ports.get(registration.name, registration.tunnel_port) != registration.tunnel_port:
            store.save(replace(registration, tunnel_port=ports[registration.name]))

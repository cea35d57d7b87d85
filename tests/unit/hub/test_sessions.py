import json
from datetime import timedelta

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import sessions
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity.sessions import LINK, SESSION
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import parse_key
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users


@pytest.fixture
def issue(store, admin):
    key = parse_key(users.add_key(admin, "ann")["key"])
    return lambda kind=SESSION: sessions.issue(store, admin.principal, kind, "ann", key.id)


def test_only_a_hash_is_stored_and_no_listing_shows_it(store, admin, issue):
    ticket = issue()
    assert sessions.authenticate(store, sessions.parse(ticket.text, SESSION)).name == "ann"
    assert ticket.secret not in f"{store.api.objects} {store.log} {ticket!r}"
    assert "sha256" not in json.dumps(users.listing(admin))


def test_a_session_ends_with_its_own_key_alone(store, admin, issue):
    ticket = issue()
    other = sessions.issue(store, admin.principal, SESSION, "ann", parse_key(users.add_key(admin, "ann")["key"]).id)
    users.revoke_key(admin, "ann", ticket.key_id)
    assert sessions.authenticate(store, other)
    with pytest.raises(Denied, match="has ended"):
        sessions.authenticate(store, ticket)


def test_a_link_works_once_and_is_no_session(store, issue):
    link = issue(LINK)
    with pytest.raises(Denied):
        sessions.authenticate(store, link._replace(kind=SESSION))
    session = sessions.redeem(store, link, "one visit")
    assert sessions.authenticate(store, session).name == "ann"
    for other in ("another visit", ""):
        with pytest.raises(Denied, match="used already"):
            sessions.redeem(store, link, other)


def test_a_second_press_gets_the_same_session_until_that_has_ended(store, issue):
    link = issue(LINK)
    session = sessions.redeem(store, link, "one visit")
    assert sessions.redeem(store, link, "one visit") == session
    sessions.spend(store, session)
    with pytest.raises(Denied, match="used already"):
        sessions.redeem(store, link, "one visit")


@pytest.mark.parametrize("kind", [SESSION, LINK])
def test_each_runs_out(store, issue, monkeypatch, kind):
    monkeypatch.setitem(sessions.LIVES, kind, timedelta(seconds=-1))
    with pytest.raises(Denied):
        sessions.authenticate(store, issue(kind))


def test_one_too_many_ends_the_oldest(store, admin, issue, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setitem(sessions.LIVES, SESSION, timedelta(days=1))
        oldest = issue()
    assert all(sessions.authenticate(store, each) for each in [issue() for _ in range(sessions.MOST)])
    with pytest.raises(Denied):
        sessions.authenticate(store, oldest)


def test_a_user_without_a_key_gets_no_link(store, admin):
    with pytest.raises(Denied, match="user invite bob"):
        users.create_link(admin, "bob")

"""Roles, the ends of keys, and what a removed user may still hold. tests/cluster has what needs Kubernetes."""

from dataclasses import replace
from datetime import timedelta

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import authenticators, sessions
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import namespaces, tenants
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Token, User, timestamp
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import parse_key
from ansible_collections.gpufleet.core.plugins.module_utils.service import tokens
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import invitation, shared_credentials, users


@pytest.fixture(autouse=True)
def pools(store, monkeypatch):
    """The first two have a shared kubeconfig."""
    for name in ("nlp", "vision", "robots"):
        namespaces.write(store.api, name, lambda settings: settings)
    monkeypatch.setattr(tenants, "bindings", lambda _, name: {"nlp": {}, "vision": {}} if name == tenants.ROLE else {})


def edit_keys(store, name, edit):
    user = store.get(User, name)
    store.save(replace(user, keys={id_: edit(key) for id_, key in user.keys.items()}))


def apply(admin, *arguments, **options):
    steps = users.plan(admin, *arguments, **options)
    for step in steps.values():
        step()
    return list(steps)


def test_a_key_ends_with_its_sessions_and_the_module_makes_the_next(store, admin):
    made = users.add_key(admin, "ann", "90d")
    assert timestamp(timedelta(days=89)) < made["keys"][0]["expires"] <= timestamp(timedelta(days=90))
    key = parse_key(made["key"])
    session = sessions.issue(store, admin.principal, sessions.SESSION, "ann", key.id)
    edit_keys(store, "ann", lambda stored: {**stored, "expires": timestamp()})
    with pytest.raises(Denied, match="reached its end"):
        authenticators.by_access_key(store, key)
    with pytest.raises(Denied, match="has ended"):
        sessions.authenticate(store, session)
    assert apply(admin, "ann", None, "present", False) == ["give ann a key"]


def test_a_key_of_the_first_release_has_no_end(store, admin):
    key = parse_key(users.add_key(admin, "ann")["key"])
    edit_keys(store, "ann", lambda stored: {"hash": stored["hash"], "created": "2020-01-01T00:00:00Z"})
    assert authenticators.by_access_key(store, key).name == "ann"


@pytest.mark.parametrize(
    ("given", "said"),
    [({"ttl": "731d"}, "at most 730 days"), ({"pools": ["nlp", "npl"]}, "no pool npl"), ({"role": "boss"}, "no role")],
)
def test_bad_input_adds_nobody(store, admin, given, said):
    with pytest.raises(FleetError, match=said):
        users.add(admin, "sam", **given)
    assert not store.get(User, "sam")


def test_the_module_sets_pools_once_however_they_are_typed(store, admin):
    assert apply(admin, "sam", None, "present", False, [" Vision", "nlp,nlp"]) == [
        "add the member sam",
        "give sam a key",
    ]
    assert (
        apply(admin, "sam", None, "present", False, ["nlp", "vision"])
        == apply(admin, "sam", None, "present", False)
        == []
    )
    assert apply(admin, "sam", "viewer", "present", False, []) == ["make sam a viewer", "put sam in no pool"]


@pytest.mark.parametrize("change", [{"role": "member"}, {"disabled": True}])
def test_who_may_no_longer_lend_keeps_no_token(store, admin, change):
    token = tokens.create(admin, "ann")["id"]
    users.change(admin, "ann", **change)
    assert store.get(Token, token).state == "revoked"


def test_the_last_way_in_of_any_admin_is_kept_unless_forced(store, admin):
    only = users.add_key(admin, "root")["keys"][0]["id"]
    users.change(admin, "ann", "admin")
    for attempt in (
        lambda: users.revoke_key(admin, "root", only),
        lambda: users.change(admin, "root", disabled=True),
        lambda: users.change(admin, "root", "viewer"),
        lambda: users.remove(admin, "root"),
    ):
        with pytest.raises(Denied, match="sign in"):
            attempt()
    anns = users.add_key(admin, "ann")["keys"][0]["id"]
    users.revoke_key(admin, "root", only)
    users.revoke_key(admin, "ann", anns, force=True)
    assert not any(user.can_sign_in for user in store.list(User))


def test_a_link_of_a_revoked_key_says_so(store, admin):
    key_id = users.add_key(admin, "ann")["keys"][0]["id"]
    link = sessions.issue(store, admin.principal, sessions.LINK, "ann", key_id)
    users.revoke_key(admin, "ann", key_id)
    with pytest.raises(Denied, match="is revoked"):
        sessions.authenticate(store, link)


def held(admin, name):
    return [f"{each['kind']} {each['subject']}".strip() for each in shared_credentials.listing(admin, name)]


def test_a_member_could_hold_what_belongs_to_their_present_and_former_pools(admin):
    users.add(admin, "sam", pools=["nlp"])
    users.change(admin, "sam", pools=["robots"])
    assert held(admin, "sam") == ["pool-kubeconfig nlp", "pool-secrets nlp", "pool-secrets robots"]
    assert held(admin, "ann") == []


def test_a_former_admin_could_hold_what_they_made_for_others_and_all_that_is_shared(store, admin):
    users.add_key(admin, "bob")
    grace = replace(admin, principal=Principal.of(store.get(User, users.add(admin, "grace", "admin")["name"])))
    users.add_key(grace, "ann"), tokens.create(grace, "bob"), users.add_key(admin, "root")
    users.change(admin, "grace", "owner")
    assert held(admin, "grace") == [
        *("pool-kubeconfig nlp", "pool-kubeconfig vision", "access-key ann", "registration-token bob"),
        *("ssh-key", "cluster-admin"),
    ]


@pytest.mark.parametrize("role", ["admin", "viewer", "owner", "member"])
def test_an_invitation_names_the_pages_and_asks_only_an_owner_to_lend(admin, role):
    user = users.add(admin, "sam", role, ["nlp"] if role == "member" else [])
    text = invitation.text(user)
    assert "gpufleet open" in text and "https://127.0.0.1:1/" in text and text.split()[-1] == user["key"]
    assert ("Lend the machine" in text, "gpufleet kubeconfig" in text) == (role == "owner", role == "member")

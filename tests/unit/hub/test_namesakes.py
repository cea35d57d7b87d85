"""What a user had stays theirs, also when another gets their name."""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import (
    Registration,
    Reservation,
    Token,
    User,
)
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import new_machine_key
from ansible_collections.gpufleet.core.plugins.module_utils.service import removal, tokens
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users

FIRST_RELEASE = Path(__file__).parents[2] / "promises/stored/0.1.0/cluster.yaml"


def register(hub, token, name, key=None):
    body = {"name": name, "machine_key": key or new_machine_key(), "join": False}
    return hub.client(token).request("POST", "/registrations", body)


def refusal(action, *arguments):
    with pytest.raises(Denied) as caught:
        action(*arguments)
    return caught.value.code


def seen(hub):
    client = hub.client(hub.key("ann"))
    return [len(client.request("GET", path)) for path in ("/tokens", "/registrations")]


@pytest.fixture
def first_release(store):
    """In place of today's ann: that release's, with a token, the node gpu-1 and the kept name gpu-2."""
    for found in yaml.load_all(FIRST_RELEASE.read_text(), yaml.CSafeLoader):
        if found["kind"] in ("User", "RegistrationToken", "NodeRegistration", "NameReservation"):
            store.api.apply(found)
    store.save(replace(store.get(Reservation, "gpu-2"), expires="2999-01-01T00:00:00Z"))


def test_a_new_user_gets_neither_the_tokens_nor_the_kept_names_of_the_last(hub, store, admin):
    register(hub, hub.token(), "ws")
    (old,) = store.list(Token)
    removal.remove_node(admin, "ws")
    users.remove(admin, "ann")
    users.add(admin, "ann")
    assert seen(hub) == [0, 0]
    assert refusal(hub.client(hub.key("ann")).request, "DELETE", f"/tokens/{old.name}") == "not_found"
    assert refusal(register, hub, hub.token(), "ws") == "name_reserved"


def test_a_user_deleted_behind_the_hubs_back_leaves_no_node_or_token_to_the_next(hub, store, admin, key):
    register(hub, hub.token(), "ws", key)
    unused = hub.token()
    store.delete(User(name="ann"))
    users.add(admin, "ann")
    assert seen(hub) == [0, 0]
    assert refusal(hub.client(hub.key("ann")).request, "DELETE", "/nodes/ws") == "not_found"
    assert refusal(register, hub, unused, "other") == "token_revoked"
    assert refusal(register, hub, hub.token(), "ws") == "name_taken"
    assert refusal(register, hub, hub.token(), "ws", key) == "other_owner"
    tokens.create_for_hosts(admin, [{"name": "ws"}])
    assert [token.owner for token in store.list(Token) if token.grant] == ["root"]
    users.remove(admin, "ann")


def test_what_the_first_release_stored_is_still_its_users(hub, store, admin, first_release):
    assert seen(hub) == [1, 1]
    assert refusal(register, hub, hub.token("bob"), "gpu-2") == "name_reserved"
    register(hub, hub.token(), "gpu-2")
    removal.remove_node(admin, "gpu-1")
    register(hub, hub.token(), "gpu-1")
    assert seen(hub) == [3, 2]


def test_a_node_that_the_first_release_handed_to_a_later_user_is_theirs(hub, store, first_release):
    store.save(replace(store.get(Registration, "gpu-1"), created="2020-01-01T00:00:00Z"))
    assert seen(hub) == [1, 1]


def test_what_the_first_release_stored_goes_to_no_namesake(hub, store, admin, first_release):
    store.delete(User(name="ann"))
    users.add(admin, "ann")
    store.save(replace(store.get(User, "ann"), created="2026-12-26T00:00:00Z"))
    assert seen(hub) == [0, 0]
    assert refusal(register, hub, hub.token(), "gpu-2") == "name_reserved"


def test_a_namesake_from_before_the_upgrade_loses_what_they_had_inherited(hub, store, admin, first_release):
    removal.remove_node(admin, "gpu-1")
    store.save(replace(store.get(User, "ann"), created="2026-12-26T00:00:00Z"))
    assert seen(hub) == [0, 0]
    assert refusal(register, hub, hub.token(), "gpu-2") == "name_reserved"


def test_ids_are_in_the_records_themselves_and_so_come_back_with_any_copy_of_them(hub, store):
    for found in yaml.safe_load_all((FIRST_RELEASE.parents[1] / "0.2.0/owners.yaml").read_text()):
        store.api.apply(found)
    assert seen(hub) == [2, 1]
    store.save(replace(store.get(User, "ann"), id="another"))
    assert seen(hub) == [0, 0]

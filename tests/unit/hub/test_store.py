import json
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import authenticators
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import (
    Registration,
    Reservation,
    Token,
    User,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import enrolment, housekeeping, roster
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import CONFIG_MAPS
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import SYSTEM_SECRETS
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import (
    new_machine_key,
    parse_key,
    parse_token,
)
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import ROSTER, SERVER_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.service import registrations, removal, tokens
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users

PAST = "2001-01-01T00:00:00Z"
SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43  # synthetic


def acting(store, role="admin", name="root"):
    """In the hub."""
    return Context(store.api, Principal(role, name, user=store.get(User, name)), direct=False)


def ann(store):
    return acting(store, "owner", "ann")


def token(store, owner="ann", **grant):
    return store.get(Token, tokens.create(acting(store), owner, grant=grant)["id"])


def code(call, *arguments, **options):
    with pytest.raises(Denied) as denied:
        call(*arguments, **options)
    return denied.value.code


def listed(store):
    data = store.api.get(CONFIG_MAPS, ROSTER).get("data", {})
    return {name: port for name, port in data.items() if name != roster.LENT_KEY}


def join(store, key, name="gpu-07", owner="ann"):
    used = token(store, owner)
    enrolment.redeem(store, used, name, key)
    store.add_node(name, uid="1")
    return used


def test_only_hashes_are_stored(store, key):
    secret = parse_token(tokens.create(ann(store))["token"])
    access = parse_key(users.add_key(acting(store), "ann")["key"])
    enrolment.redeem(store, store.get(Token, secret.id), "ws", key)
    stored = json.dumps(list(store.api.objects.values()))
    assert not any(text in stored for text in (secret.secret, access.secret, key))


def test_the_list_shows_each_state(store, key):
    made = [token(store) for _ in range(4)]
    enrolment.redeem(store, made[1], "ws", key)
    store.save(replace(made[2], expires=PAST))
    tokens.revoke(ann(store), made[3].name)
    states = {each["id"]: each["state"] for each in tokens.listing(ann(store))}
    assert [states[each.name] for each in made] == ["active", "used", "expired", "revoked"]
    assert [code(enrolment.redeem, store, each, "other", new_machine_key()) for each in made[1:]] == [
        *("token_used", "token_expired", "token_revoked")
    ]


@pytest.mark.parametrize("ttl", ["", "24", "0h", "31d", "-1h", "1.5h", "9" * 30 + "d"])
def test_a_bad_lifetime_makes_no_token(store, ttl):
    assert code(tokens.create, ann(store), ttl=ttl) == "bad_ttl"
    assert store.list(Token) == []


def test_a_refused_name_does_not_use_the_token_up(store, key):
    store.add_node("taken")
    mine = token(store)
    assert code(enrolment.redeem, store, mine, "taken", key) == "name_taken"
    assert code(enrolment.redeem, store, mine, "../x", key) == "bad_name"
    assert enrolment.redeem(store, mine, "free", key)[0].lent


@pytest.mark.parametrize("writes", range(6))
def test_a_redemption_that_dies_after_any_write_can_be_repeated(store, key, writes):
    mine = token(store)
    store.api.writes_left = writes
    try:
        enrolment.redeem(store, mine, "ws", key)
    except ApiError:
        assert writes < 5
    store.api.writes_left = 100
    registration, bootstrap = enrolment.redeem(store, mine, "ws", key)
    (secret,) = store.api.list(SYSTEM_SECRETS)
    assert bootstrap.endswith("::{token-id}.{token-secret}".format_map(secret["stringData"]))
    assert listed(store) == {"ws": str(registration.tunnel_port)}


@pytest.mark.parametrize("writes", range(8))
def test_a_removal_that_dies_after_any_write_can_be_repeated_by_the_node(store, key, writes):
    used = join(store, key)
    node = acting(store, "node", "gpu-07")
    store.api.writes_left = writes
    with pytest.raises(ApiError):
        removal.remove_node(node, "gpu-07")
    store.api.writes_left = 100
    assert authenticators.by_machine_key(store, f"{key}@gpu-07")
    assert removal.remove_node(node, "gpu-07")["changed"]
    assert (listed(store), store.api.list(SYSTEM_SECRETS), store.list(Registration)) == ({}, [], [])
    assert code(enrolment.redeem, store, used, "gpu-07", key) == "token_used"


def test_a_machine_that_lost_its_certificate_keeps_its_name_but_not_with_anothers_token(store, key):
    join(store, key)
    before = registrations.update(acting(store), "gpu-07", tunnel_key=SSH_KEY)
    assert code(enrolment.redeem, store, token(store, "bob"), "gpu-07", key) == "other_owner"
    after, bootstrap = enrolment.redeem(store, token(store), "gpu-07", key)
    assert bootstrap and registrations.read(acting(store), after.name) == before


def test_a_name_passes_to_a_new_disk_only_once_the_node_is_gone(store, key):
    join(store, key)
    assert code(enrolment.redeem, store, token(store), "gpu-07", new_machine_key()) == "name_taken"
    assert code(removal.remove_node, ann(store), "gpu-07", release=True) == "forbidden"
    removal.remove_node(ann(store), "gpu-07")
    assert code(enrolment.redeem, store, token(store, "bob"), "gpu-07", new_machine_key()) == "name_reserved"
    assert enrolment.redeem(store, token(store), "gpu-07", new_machine_key())[0].owner == "ann"
    # It has no Node yet, but is joining.
    assert code(enrolment.redeem, store, token(store), "gpu-07", new_machine_key()) == "name_taken"


def test_a_hosts_own_word_displaces_no_key(store, key):
    join(store, key)
    claim = {"node": "gpu-07", "joined": True}
    assert code(enrolment.redeem, store, token(store, **claim), "gpu-07", new_machine_key()) == "name_taken"
    assert code(enrolment.redeem, store, token(store, **claim), "other", key) == "token_other_name"
    enrolment.redeem(store, token(store, **claim, replace=True), "gpu-07", new_machine_key(), join=False)
    assert code(authenticators.by_machine_key, store, f"{key}@gpu-07") == "node_unknown"


def test_a_play_gets_tokens_for_all_hosts_but_the_faulty_one(store, key):
    join(store, key)
    hosts = [{"name": "gpu-07"}, {"name": "new"}, {"name": "typo", "owner": "nobody"}]
    tokens.create_for_hosts(acting(store), hosts)
    made, errors = tokens.create_for_hosts(acting(store), hosts)
    assert list(errors) == ["typo"]
    active = {each.name: each.owner for each in store.list(Token) if each.state == "active"}
    assert active == {parse_token(made["gpu-07"]).id: "ann", parse_token(made["new"]).id: "root"}


def test_a_port_is_freed_on_removal_and_a_wiped_roster_is_rebuilt(store):
    for name in "abc":
        join(store, new_machine_key(), name)
    removal.remove_node(acting(store), "a")
    store.api.replace({**store.api.get(CONFIG_MAPS, ROSTER), "data": {"stranger": "22001"}})
    housekeeping.tidy(store)
    join(store, new_machine_key(), "d")
    assert {name: int(port) - roster.PORTS[0] for name, port in listed(store).items()} == {"b": 1, "c": 2, "d": 0}


def test_a_bootstrap_token_goes_when_it_runs_out_but_not_for_a_node_that_was_ready_before(store, key):
    join(store, key)
    ready = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": PAST}]}
    store.api.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu-07"}, "status": ready})
    assert housekeeping.end_joins(store) and store.api.list(SYSTEM_SECRETS)
    store.save(replace(store.get(Registration, "gpu-07"), join_expires=PAST))
    assert not housekeeping.end_joins(store) and not store.api.list(SYSTEM_SECRETS)


def test_what_is_long_over_is_forgotten(store):
    current = token(store)
    store.save(replace(token(store), expires=PAST))
    store.save(Reservation(name="old", owner="ann", expires=PAST))
    housekeeping.tidy(store)
    assert (store.list(Token), store.list(Reservation)) == ([current], [])


def test_a_server_is_removed_only_on_purpose(store):
    store.add_node("hub", labels={SERVER_LABEL: "true"})
    assert code(removal.remove_node, acting(store), "hub") == "is_server"
    assert removal.remove_node(replace(acting(store), direct=True), "hub")["changed"]


@pytest.mark.parametrize(
    "text", [f'command="sh" {SSH_KEY}', f"{SSH_KEY}\n{SSH_KEY}", SSH_KEY.replace("ed25519", "rsa")]
)
def test_a_tunnel_key_is_one_key_and_nothing_else(store, key, text):
    join(store, key)
    assert code(registrations.update, acting(store, "node", "gpu-07"), "gpu-07", tunnel_key=text) == "bad_key"


def test_removing_a_user_ends_their_keys_and_tokens(store, key):
    join(store, key)
    access, spare = parse_key(users.add_key(acting(store), "ann")["key"]), token(store)
    assert code(users.remove, acting(store), "ann") == "user_has_nodes"
    assert code(users.remove, acting(store), "root") == "last_admin"
    removal.remove_node(ann(store), "gpu-07")
    users.remove(acting(store), "ann")
    users.add(acting(store), " Ann ")
    assert code(authenticators.by_access_key, store, access) == "key_unknown"
    assert code(enrolment.redeem, store, spare, "ws", key) == "token_revoked"


def test_a_disabled_user_has_no_key_and_stays_without(store):
    users.add_key(acting(store), "ann")
    for step in users.plan(acting(store), "ann", None, "disabled", False).values():
        step()
    assert store.get(User, "ann").keys == users.plan(acting(store), "ann", None, "disabled", False) == {}


def test_a_field_from_a_later_release_survives_a_write(store):
    stored = store.get(User, "ann").stored
    store.api.replace({**stored, "spec": {**stored["spec"], "quota": 3}})
    users.change(acting(store), "ann", "admin")
    assert store.get(User, "ann").stored["spec"]["quota"] == 3

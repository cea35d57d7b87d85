"""Check mode and diffs of the hub's objects, users, tokens and registrations, from a cluster with no hub on."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration, Token, User
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.setup.install import Setup
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.service import tokens
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users
from ansible_collections.gpufleet.core.plugins.modules import registration_token, user

from tests.cluster import snapshots

CLUSTER = {"url": "https://127.0.0.1:1", "version": "v1.36.5+k3s1", "ca_hash": "a" * 64}
TOKEN = {"state": "present", "owner": None, "ttl": "24h", "description": "", "id": None, "hosts": None, "admin": None}


@pytest.fixture(scope="module")
def ctx(plane):
    return Context(KubeClient(plane.kubeconfig, 120), Principal("admin", "root"))


@pytest.fixture
def play(plane, tmp_path):
    def run(tasks, hosts, *flags, **variables):
        given = {"kubeconfig": str(plane.kubeconfig)}
        defaults = {f"gpufleet.core.{module}": dict(given) for module in ("registration_token", "admin_key")}
        local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        plays = [{"hosts": "all", "gather_facts": False, "module_defaults": defaults, "tasks": tasks}]
        (tmp_path / "play.yml").write_text(yaml.safe_dump(plays))
        (tmp_path / "hosts.yml").write_text(yaml.safe_dump({"all": {"vars": local | variables, "hosts": hosts}}))
        argv = [Path(sys.executable).with_name("ansible-playbook"), "-i", "hosts.yml", "play.yml", *flags]
        done = subprocess.run(argv, input="", capture_output=True, text=True, cwd=tmp_path)
        return done.stdout + done.stderr

    return run


def snapshot(ctx):
    """Kubernetes makes an APIService for each new group."""
    return snapshots.take(ctx.api, without=["APIService"])


def planned(ctx, minutes):
    setup = Setup(ctx.store, ctx.principal)
    setup.want(Settings(True, 1, ["127.0.0.1:1"], "", "", False, minutes, {}, 120), CLUSTER, {})
    return setup


def tried(ctx, *hosts, admin=None):
    return registration_token.run(
        ctx, {**TOKEN, "hosts": [{"owner": None, **each} for each in hosts], "admin": admin}, True
    )


def test_before_there_is_a_hub_only_its_first_admin_can_own_a_node(ctx):
    found = tried(ctx, {"name": "a"}, {"name": "b", "owner": "Root"}, {"name": "c", "owner": "bob"}, admin="root")
    assert found["errors"] == {"c": "There is no user bob. Add one with `gpufleet user add`."}


def test_the_hubs_diff_is_what_it_then_changes_and_holds_no_secret(ctx):
    for minutes in (15, 20):
        before, setup = snapshot(ctx), planned(ctx, minutes)
        diff = setup.diffs()
        assert snapshot(ctx) == before
        setup.apply(120)
        snapshots.assert_shown(diff, before, snapshot(ctx))
        secrets = [
            text
            for title, fields in snapshot(ctx).items()
            if title.startswith("Secret ")
            for place, text in fields.items()
            if place[0] == "data"
        ]
        assert secrets and not any(text in json.dumps(diff) for text in secrets)
        ctx.api.delete("/apis/rbac.authorization.k8s.io/v1/clusterroles", "gpufleet-tenant")


def test_a_check_names_each_host_that_could_not_register_and_changes_nothing(ctx):
    assert tried(ctx, {"name": "new", "owner": "root"}, admin="root")["errors"] == {}
    for name, role in (("root", "admin"), ("ann", "owner")):
        users.add(ctx, name, role)
    ann = ctx.store.get(User, "ann")
    for name in ("hers", "taken", "leaving"):
        ctx.store.save(
            Registration(
                name=name, owner="ann", owner_id=ann.identity, machine_key_hash="1", removing=name == "leaving"
            )
        )
    tokens.create_for_hosts(ctx, [{"name": "new"}])
    (earlier,), before = ctx.store.list(Token), snapshot(ctx)
    found = tried(
        ctx,
        {"name": "new"},
        {"name": "typo", "owner": "bob"},
        {"name": "hers", "owner": "root", "registered": True},
        {"name": "taken", "owner": "root"},
        {"name": "leaving", "registered": True},
    )
    assert {name: why.partition(". ")[0] for name, why in found["errors"].items()} == {
        "typo": "There is no user bob",
        "taken": "The cluster knows another machine as taken",
        "leaving": "leaving is half removed",
    }
    assert found["diff"][0]["prepared"].splitlines() == [
        f"* revoke the registration token {earlier.name}",
        "* make a registration token for new",
        "* make a registration token for hers",
    ]
    assert found["tokens"] == {} and snapshot(ctx) == before


def test_a_tokens_check_refuses_a_bad_request_and_returns_no_token(ctx):
    before = ctx.store.list(Token)
    for bad in ({"owner": "bob"}, {"ttl": "1y"}):
        with pytest.raises(Denied):
            registration_token.run(ctx, TOKEN | bad, True)
    assert set(registration_token.run(ctx, TOKEN | {"owner": "ann"}, True)) == {"changed", "diff"}
    revoking = registration_token.run(ctx, TOKEN | {"state": "absent", "id": before[0].name}, True)
    assert before[0].name in revoking["diff"][0]["prepared"] and ctx.store.list(Token) == before


def test_a_users_removal_lists_the_tokens_that_go_too(ctx):
    def converge(state, check_mode):
        params = {"name": "cy", "role": None, "state": state, "new_key": False}
        params |= {"pools": None, "ttl": "1d", "ssh_key": None}
        return user.run(ctx, SimpleNamespace(params=params, check_mode=check_mode, _diff=True))

    assert "key" not in converge("present", True) and not ctx.store.get(User, "cy")
    assert converge("present", False)["key"]
    made = tokens.create(ctx, "cy")
    checked = converge("absent", True)
    assert checked["changes"] == [f"revoke the registration token {made['id']}", "remove the user cy"]
    assert converge("absent", False) == checked


def test_the_role_fails_in_check_mode_just_the_host_whose_owner_is_no_user(ctx, play):
    tasks = [
        {"import_role": {"name": "gpufleet.core.hub", "tasks_from": "settings", "public": True}},
        {"import_role": {"name": "gpufleet.core.node_registration", "tasks_from": "try"}},
        {"debug": {"msg": "{{ inventory_hostname }} goes on"}},
    ]
    result = {"node_name": "{{ inventory_hostname }}", "joined": False}
    hosts = {"hub": {}, "good": {"gpufleet_owner": "ann"}, "bad": {"gpufleet_owner": "bob"}}
    hosts["declared"] = {"gpufleet_owner": "Dee", "gpufleet_users": [{"name": "dee"}]}
    known = {"k3s_servers": ["hub"], "cluster_info_server": "hub", "node_registration_result": result}
    shown = play(tasks, hosts, "--check", "--diff", **known)
    assert "bad could not register: There is no user bob" in shown and "bad goes on" not in shown
    assert "* make a registration token for good" in shown and "good goes on" in shown and "hub goes on" in shown
    assert "declared goes on" in shown and not ctx.store.get(User, "dee")


def test_an_admins_key_is_checked_without_being_made(ctx, play, tmp_path):
    hub = {"pin": ctx.store.settings().pin, "addresses": ["127.0.0.1:1"]}
    cases = {"fine": ("root", "key"), "owner": ("ann", "key"), "nowhere": ("root", "hosts.yml/key")}
    hosts = {host: {"who": who, "file": str(tmp_path / file)} for host, (who, file) in cases.items()}
    before = ctx.store.list(User)
    task = {"gpufleet.core.admin_key": {"name": "{{ who }}", "dest": "{{ file }}", "hub": hub}}
    shown = play([task], hosts, "--check", "--diff")
    assert "* write an access key for root" in shown and "changed: [fine]" in shown
    assert "The user ann is no admin" in shown and "cannot be written: Not a directory" in shown
    assert ctx.store.list(User) == before and not (tmp_path / "key").exists()

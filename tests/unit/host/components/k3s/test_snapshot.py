"""Snapshots of etcd, with a hand-made k3s command."""

import hashlib

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.snapshot import FOLDER, plan_snapshot
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import BINARY
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Result

WHOLE = b"e" * 1024 + hashlib.sha256(b"e" * 1024).digest()
OWN = ["upgrade-gpufleet-hub-99", "upgrade-gpufleet-hub-100"]
OTHERS = ["etcd-snapshot-hub-1", "upgrade-hub-1", "manual-gpufleet-hub-1"]
NEW = "upgrade-gpufleet-hub-101"


def saves(host, content):
    def save(argv):
        host.put(f"{FOLDER}/{NEW}", content)
        return Result(0, err=f'level=info msg="Snapshot {NEW} saved."')

    host.on(f"{BINARY} etcd-snapshot save", save)


@pytest.fixture
def server(host):
    options = {"hub_address": "https://hub.example.org:7443"}
    Manifest(host).set("settings", "k3s", {"role": "server", "node_name": "hub", "options": options})
    for name in OWN + OTHERS:
        host.put(f"{FOLDER}/{name}", WHOLE)
    host.on("systemctl show", "ActiveState=active")
    host.on(f"{BINARY} etcd-snapshot delete", lambda argv: host.path(f"{FOLDER}/{argv[-1]}").unlink())
    saves(host, WHOLE)
    return host


def take(host, name="upgrade"):
    plan = host.plan()
    plan_snapshot(plan, {"name": name, "keep": 2})
    plan.apply()
    return plan.result["path"]


def test_only_its_own_oldest_makes_room(server):
    assert take(server) == f"{FOLDER}/{NEW}"
    assert set(server.names(FOLDER)) == {OWN[1], NEW, *OTHERS}
    assert "--etcd-server=https://127.0.0.1:7443" in server.commands[-1]


@pytest.mark.parametrize("content", [b"", WHOLE[:-1], b"x" + WHOLE[1:]], ids=["empty", "short", "changed"])
def test_a_damaged_one_goes_and_costs_no_good_one(server, content):
    saves(server, content)
    with pytest.raises(FleetError, match="checksum"):
        take(server)
    assert set(server.names(FOLDER)) == {*OWN, *OTHERS}


def test_a_command_that_succeeds_without_saving_is_a_failure(server):
    server.on(f"{BINARY} etcd-snapshot save")
    with pytest.raises(FleetError, match="took no snapshot"):
        take(server)


@pytest.mark.parametrize("name", ["", "../x", "--s3", "two words", "etcd-snapshot"])
def test_a_bad_name_is_refused(server, name):
    with pytest.raises(FleetError, match="name is"):
        take(server, name)
    assert not server.commands


def test_it_needs_a_running_server(server):
    server.on("systemctl show", "ActiveState=inactive")
    with pytest.raises(FleetError, match="not running"):
        take(server)

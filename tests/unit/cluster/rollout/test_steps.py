import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import reprovision
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout import gate, steps
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds, notices, status
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from gpufleet.cli.common.output import Format
from gpufleet.cli.node import status as node_status
from tests.unit.nodes.conftest import api, clock

__all__ = ["api", "clock"]

LIMITS = {"max_unavailable": 2, "drain_timeout": 5, "stop_vms": False}
NOTICE = {"gpufleet": "0.2.0", "k3s": "v1.36.5+k3s1", "driver": {"branch": "620"}}


def admit(api, *names, drain=True, meanwhile=lambda: None, **more):
    going = [{"node": name, "host": name, "drain": drain, "why": "k3s to v1"} for name in names]
    held = steps.admit(api, going, LIMITS, api.log)
    meanwhile()
    return {host: each["state"] for host, each in steps.empty(api, going, held, LIMITS, api.log, **more).items()}


def holders(api, name="gpu-1"):
    return [hold["holder"] for hold in holds.read(api.nodes[name])]


def test_earlier_holds_use_up_room_and_other_holders_do_not(api):
    for name in "abcd":
        api.node(name)
    api.node("off", ready="Unknown")
    holds.place(api, "a", "upgrade", "")
    holds.place(api, "gpu-1", "admin", "")

    assert admit(api, "off", "b", "c", "a") == {"off": "skipped", "b": "started", "c": "postponed", "a": "started"}
    assert [name for name in api.nodes if "upgrade" in holders(api, name)] == ["a", "b"]


@pytest.mark.parametrize("drain", [True, False])
def test_work_is_evicted_only_for_a_change_that_needs_it(api, drain):
    api.pod("job")
    admit(api, "gpu-1", drain=drain)
    assert len(api.pods) == (not drain)


def test_a_node_that_cannot_be_drained_fails_and_is_given_back(api):
    def refuse(pod):
        raise ApiRefused(429, {"message": "the budget"})

    api.pod("job")
    api.on_eviction = refuse
    assert (admit(api, "gpu-1"), api.cordoned()) == ({"gpu-1": "failed"}, False)


@pytest.mark.parametrize(
    ("pod", "seconds", "waits"),
    [
        ({"restart": "Never"}, 1800, True),
        ({"restart": "OnFailure"}, 1800, True),
        ({"restart": "Never"}, 0, False),
        ({"restart": "Always"}, 1800, False),
        ({"restart": "Never", "phase": "Succeeded"}, 1800, False),
        ({"restart": "Never", "deletionTimestamp": "2026-01-01T00:00:00Z"}, 1800, False),
    ],
)
def test_only_work_that_ends_is_waited_for(api, pod, seconds, waits):
    api.pod("work", **pod)
    going = [{"node": "gpu-1", "host": "gpu-1", "drain": True, "why": ""}]
    limits = {**LIMITS, "job_timeout": seconds}
    assert steps.worth_waiting(api, going, steps.admit(api, going, limits, api.log), limits) == ["gpu-1"] * waits


@pytest.mark.parametrize("resumed", [False, True])
def test_a_node_whose_owner_came_back_during_the_wait_keeps_its_work(api, resumed):
    api.pod("job")
    if resumed:
        holds.place(api, "gpu-1", "upgrade", "", "failed: no card answers")
    others = {"gpu-1": {"state": "skipped", "reason": "its owner is using a card"}}
    assert (admit(api, "gpu-1", others=others), len(api.pods), api.cordoned()) == ({"gpu-1": "skipped"}, 1, resumed)


def test_lifting_the_hold_during_the_wait_spares_the_node(api):
    api.pod("job")
    states = admit(api, "gpu-1", meanwhile=lambda: holds.lift(api, "gpu-1", "upgrade"))
    assert (states, len(api.pods), api.cordoned()) == ({"gpu-1": "failed"}, 1, False)


def test_the_gate_wants_a_report_from_after_the_reboot(api):
    node = api.node()
    node["status"]["nodeInfo"] = {"bootID": "first"}
    assert ("has not reported" in gate.lack(node, {}, boot="second"), gate.lack(node, {}, boot="first")) == (True, "")


def test_a_failure_keeps_the_hold_and_a_success_keeps_the_owners(api):
    holds.place(api, "gpu-1", "owner", "")
    admit(api, "gpu-1")
    steps.release(api, "gpu-1", "no card\nanswers " + "x" * 300, api.log)
    assert holds.read(api.nodes["gpu-1"])[1]["reason"].startswith("failed: no card answers")
    steps.release(api, "gpu-1", "", api.log)
    assert (holders(api), api.cordoned()) == (["owner"], True)


@pytest.mark.parametrize(
    ("states", "lack"),
    [(["free", "lent", "busy"], ""), (["free"] * 3, "2 nvidia.com/gpu, not 3"), (["starting"], "GPU")],
)
def test_the_gate_wants_every_lendable_card_advertised(api, states, lack):
    card = {"address": "a", "uuid": "u", "name": "n", "reason": "", "pods": [], "resource": "nvidia.com/gpu"}
    cards = json.dumps({"version": 1, "cards": [{**card, "state": state} for state in states]})
    found = gate.lack(api.node(annotations={"gpufleet.io/cards": cards}), {})
    assert lack in found if lack else not found
    assert "not Ready" in gate.lack(api.node(ready="False"), {})


def test_a_notice_is_written_once_and_shown_until_the_owner_has_acted(api):
    assert (len(steps.announce(api, {"gpu-1": NOTICE}, check_mode=True)), api.writes) == (1, [])
    steps.announce(api, {"gpu-1": NOTICE}, check_mode=False)
    assert status.of_node(api, "gpu-1")["upgrade"] == NOTICE
    notices.write(api, "gpu-1", NOTICE, done=True)
    assert steps.announce(api, {"gpu-1": NOTICE}, check_mode=False) == []
    assert status.of_node(api, "gpu-1")["upgrade"] is None


@pytest.mark.parametrize("change", [{"version": 2}, {"k3s": "\x1b[2J"}, {"driver": []}, {"gpufleet": 1}])
def test_a_notice_of_a_later_release_or_a_damaged_one_is_not_read(api, change):
    node = api.node(annotations={notices.ANNOTATION: json.dumps({"version": 1, **NOTICE, **change})})
    assert notices.waiting(node) is None


def test_the_list_names_the_nodes_that_wait_for_an_upgrade(api, monkeypatch, capsys):
    monkeypatch.setattr(node_status, "connect", lambda _: Context(api, Principal("admin", "ada")))
    for notice, listed in ((NOTICE, True), (None, False)):
        steps.announce(api, {"gpu-1": notice}, check_mode=False)
        node_status.list_nodes(None, Format.TABLE)
        assert ("Not yet upgraded, as far as the last rollout could tell: gpu-1." in capsys.readouterr().err) is listed


def test_the_gate_wants_the_new_kubelet(api):
    node = api.node()
    node["status"]["nodeInfo"] = {"kubeletVersion": "v1.35.3+k3s1"}
    assert gate.lack(node, {}, "v1.36.5+k3s1") == "its kubelet is v1.35.3+k3s1, not v1.36.5+k3s1"
    assert not gate.lack(node, {}, "v1.35.3+k3s1")


def test_a_rollout_and_a_reprovisioning_keep_off_each_others_node(api):
    registration = {"metadata": {"name": "gpu-1"}, "spec": {"remoteAdmin": True, "hostKey": "key"}}
    admit(api, "gpu-1")
    assert "is being upgraded" in reprovision.obstacle(registration, api.nodes["gpu-1"])
    steps.release(api, "gpu-1", "no card answers", api.log)
    assert not reprovision.obstacle(registration, api.nodes["gpu-1"])
    holds.place(api, "gpu-1", holds.REPROVISION, "")
    assert admit(api, "gpu-1") == {"gpu-1": "skipped"}

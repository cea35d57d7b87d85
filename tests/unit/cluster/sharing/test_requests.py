"""What an inventory asks for, and when a node counts as having it."""

import json
from dataclasses import asdict

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import nodes, products
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.names import BadConfig
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.specs import FleetSpec, NodeSpec
from ansible_collections.gpufleet.core.plugins.plugin_utils.sharing import merge

from tests.paths import ROOT

GPU = "nvidia.com/gpu"
EXAMPLES = ROOT / "examples"


def asking(name, time_slicing=None, **fleet):
    return {"host": name, "folder": EXAMPLES, "own": {"time_slicing": time_slicing, "mig": None}, "fleet": fleet}


def node(label="time-slice-4", capacity=4, allocatable=4, ready=True, card=None, **said):
    card = {
        "address": "0000:07:00.0",
        "uuid": "GPU-0",
        "name": "A100",
        "state": "free",
        "reason": "",
        "pods": [],
        "index": 0,
        "pci_id": "10de:20b0",
        "mig_capable": True,
        "resource": GPU,
        "replicas": 4,
        **(card or {}),
    }
    said = {"revision": "7", "time_slicing_label": label, "problems": [], **said}
    annotations = {"gpufleet.io/cards": json.dumps({"version": 1, "cards": [card], "sharing": said})}
    return {
        "metadata": {"name": "n", "labels": {"nvidia.com/device-plugin.config": label}, "annotations": annotations},
        "status": {
            "capacity": {GPU: str(capacity)},
            "allocatable": {GPU: str(allocatable)},
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def test_hosts_that_ask_for_nothing_cost_no_call():
    assert merge([asking("a", files=[], mig_configs={}, taint=None)]) == ({}, [])


def test_a_fleet_wide_setting_counts_from_any_host():
    pool = {"name": "team", "quota": {GPU: 1}}
    hosts = [asking("hub", taint=None), *(asking(n, taint=False, pools=[pool], files=["mig.yaml"]) for n in "ab")]
    options, problems = merge(hosts)
    assert (problems, options["taint"], options["pools"]) == ([], False, [pool])
    assert list(options["mig_configs"]) == ["training-and-inference"]


def test_the_default_that_helm_values_name_holds_unless_a_variable_says_otherwise(tmp_path):
    (values := tmp_path / "values.yaml").write_text("config: {default: any, map: {any: {version: v1}}}")
    hosts = [asking("a", files=[str(values)]), asking("b", default_time_slicing=4)]
    assert [merge(some)[0]["default_time_slicing"] for some in (hosts[:1], hosts)] == ["any", 4]


def test_every_bad_setting_is_named_at_once():
    hosts = [asking("a", mig_strategy="mixed"), asking("b", mig_strategy="single"), asking("c", files=["none.yaml"])]
    first, second = (problem.message for problem in merge(hosts)[1])
    assert "a and b give it different values" in first
    assert "none.yaml cannot be read" in second


@pytest.mark.parametrize("value", [0, -1, 2.5, "0", "-1", "2,5", 61681, True, False])
def test_a_count_that_is_no_count_is_refused(value):
    for host in (asking("a", value), asking("a", default_time_slicing=value)):
        assert "from 1 (whole cards) to 61680" in merge([host])[1][0].message


@pytest.mark.parametrize(("value", "count"), [(1, 1), (" 1 ", 1), ("time-slice-10", 10), ("", 4)])
def test_a_host_outranks_the_default(value, count):
    settings = FleetSpec.of({"default_time_slicing": 4}).onto(Settings())
    assert nodes.consider(node(), settings, NodeSpec.of("n", value, None).slicing).resources == {GPU: count}


def test_an_inventorys_yaml_guesses_are_undone_or_refused():
    entry = {"device-filter": 0x20B010DE, "devices": "all", "mig-enabled": True, "mig-devices": {}}
    assert FleetSpec.of({"mig_configs": {"a": [entry]}}).mig_configs["a"][0]["device-filter"] == ["0x20B010DE"]
    rules = [{"name": "mig-1g.5gb", "replicas": 2, "devices": [60]}]
    with pytest.raises(BadConfig, match="in quotes"):
        FleetSpec.of({"time_slicing_configs": {"a": {"sharing": {"timeSlicing": {"resources": rules}}}}})


@pytest.mark.parametrize(
    ("stored", "message"),
    [('{"version": 2}', "has version 2"), ("[", "no readable"), ('{"version": 1, "mig_configs": 3}', "no readable")],
)
def test_newer_or_damaged_settings_are_refused(stored, message):
    with pytest.raises(BadConfig, match=message):
        Settings.from_object({"data": {"sharing.json": stored}})


@pytest.mark.parametrize(
    ("found", "state", "message"),
    [
        (node(), "ready", ""),
        (node("time-slice-1000", "1k", "1k", card={"replicas": 1000}), "ready", ""),
        (node(allocatable=0, card={"state": "busy"}), "ready", ""),
        (node(capacity=10, card={"state": "lent", "pods": ["a/b"]}), "ready", "once the pods from before have ended"),
        (node(revision="6", mig_state="failed"), "pending", "has not read"),
        (node(time_slicing_label="old"), "pending", "has not read"),
        (node(card={"replicas": 2}), "pending", "is not ready: its guardian is changing it"),
        (node(capacity=1), "pending", "Kubelet has yet"),
        (node(capacity=10), "pending", "Kubelet has yet"),
        (node(allocatable=1), "pending", "Kubelet has yet"),
        (node(mig_state="pending", problems=[{"topic": "mig", "message": "Held by 7."}]), "pending", "Held by 7."),
        (node(problems=[{"topic": "time-slicing", "message": "No\x1b[2J."}]), "failed", "No\\x1b[2J."),
        (node(capacity=1, ready=False), "pending", "offline"),
        ({"metadata": {"name": "n"}}, "unwatched", "was not checked"),
    ],
)
def test_a_node_has_its_setting_only_when_it_is_seen_to(found, state, message):
    view = nodes.view(found, Settings(), "7")
    assert view["state"] == state
    assert message in view["message"]


def test_what_a_card_goes_back_to_is_not_promised():
    assert nodes.consider(node(mig="all-1g.5gb"), Settings(), mig="").resources is None


def test_profiles_that_no_card_could_have_are_not_searched():
    real = asdict(products.profiles_for("10de:20b0")[0])
    odd = [{**real, "starts": list(range(64)), "most": 64}, {**real, "size": 0}, {**real, "name": "<b>"}]
    assert [each.name for each in nodes.gpus_of(node(card={"profiles": [*odd, real]}))[0].profiles] == ["1g.5gb"]

import hashlib
import json

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.kubevirt import cards, resource, settings
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import for_vms
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import passthrough_states

from lab.guest.kubevirt import components, handler
from lab.standins import kubevirt as standin
from tests.paths import ROOT

DEFAULTS = {
    name.removeprefix("kubevirt_"): value
    for name, value in yaml.safe_load((ROOT / "roles/kubevirt/defaults/main.yml").read_text()).items()
}


def node(created, *pci_ids):
    listed = [{"address": f"0000:{n:02x}:00.0", "pci_id": each, "mode": "vfio"} for n, each in enumerate(pci_ids)]
    annotations = {passthrough_states.ANNOTATION: json.dumps({"version": 1, "cards": listed})}
    return {"metadata": {"creationTimestamp": created, "annotations": annotations}}


def entry(pci_id):
    return {"pciVendorSelector": pci_id, "resourceName": for_vms(pci_id), "externalResourceProvider": True}


def test_a_node_can_list_only_a_few_nvidia_models():
    flood = node("2", "8086:1533", *(f"10de:{n:04x}" for n in range(60)))
    found = cards.models([flood, {"metadata": {}}, node("1", "10de:2684")])
    assert found == ["10de:2684", *(f"10de:{n:04x}" for n in range(cards.MOST_MODELS_A_NODE))]


def test_a_full_list_loses_no_model_to_newcomers():
    after = cards.entries([entry("10de:2684")], [*(f"10de:{n:04x}" for n in range(500)), "10de:2684"])
    assert after[0] == entry("10de:2684") and len(after) == cards.MOST_MODELS


@pytest.mark.parametrize(
    "theirs",
    [
        {"pciVendorSelector": "10DE:2684", "resourceName": "nvidia.com/AD102"},
        {**entry("10de:2684"), "resourceName": "nvidia.com/AD102"},
    ],
)
def test_a_model_that_an_admin_has_listed_gets_no_second_name(theirs):
    assert cards.entries([theirs], ["10de:2684"]) == cards.entries([theirs], []) == [theirs]


def test_a_users_tolerations_are_added_to_ours():
    mine = {"key": "example.org/slow", "operator": "Exists"}
    placement = resource.wanted({"workloads": {"nodePlacement": {"tolerations": [mine]}}})["spec"]["workloads"]
    assert [each["key"] for each in placement["nodePlacement"]["tolerations"]] == ["nvidia.com/gpu", mine["key"]]
    assert "affinity" in placement["nodePlacement"]


def test_a_false_field_that_the_operator_drops_is_no_change():
    wanted = resource.wanted({"synchronizationPort": "", "configuration": {"instancetype": {"flag": False}}})
    assert resource.is_stored({**wanted, "spec": resource.wanted({})["spec"]}, wanted)
    assert not resource.is_stored(resource.wanted({}), wanted)


@pytest.mark.parametrize("changed", [{"enabled": True}, {}, None])
def test_templates_that_were_turned_on_again_are_a_change(changed):
    wanted, found = resource.wanted({}), resource.wanted({})
    assert resource.is_stored(found, wanted)
    found["spec"]["configuration"]["virtTemplateDeployment"] = changed
    assert not resource.is_stored(found, wanted)


def test_a_users_false_field_that_became_true_is_a_change():
    wanted, found = (
        resource.wanted({"configuration": {"developerConfiguration": {"useEmulation": False}}}) for _ in "ab"
    )
    found["spec"]["configuration"]["developerConfiguration"]["useEmulation"] = True
    assert not resource.is_stored(found, wanted)


def test_a_release_from_before_templates_is_not_given_their_field():
    assert "virtTemplateDeployment" not in resource.wanted({}, "v1.7.0")["spec"]["configuration"]


@pytest.mark.parametrize(
    ("version", "theirs", "stays"),
    [("v1.9.0", {}, True), ("v1.7.0", {}, True), ("v1.9.0", {"mediatedDeviceTypes": ["nvidia-222"]}, False)],
)
def test_a_hosts_mediated_devices_stay_unless_the_operator_has_kubevirt_manage_them(tmp_path, version, theirs, stays):
    (device := tmp_path / "owners").write_text("i915-GVTg_V5_4")
    extra = {"developerConfiguration": {"featureGates": ["Snapshot"]}, "mediatedDevicesConfiguration": theirs or None}
    handler.remove_mediated(resource.wanted({"configuration": extra}, version), tmp_path)
    assert device.exists() is stays


@pytest.mark.parametrize(
    ("oldest", "theirs", "disabled"),
    [
        ("v1.35.0+k3s1", {}, None),
        ("v1.34.3+k3s1", {}, ["ImageVolume"]),
        ("v1.34.3+k3s1", {"disabledFeatureGates": ["Snapshot"]}, ["ImageVolume", "Snapshot"]),
        ("v1.34.3+k3s1", {"featureGates": ["ImageVolume"]}, None),
    ],
)
def test_container_disks_avoid_image_volumes_while_a_node_lacks_them(oldest, theirs, disabled):
    nodes = [{"status": {"nodeInfo": {"kubeletVersion": each}}} for each in ("v1.36.5+k3s1", oldest, "")]
    made = resource.wanted({"configuration": {"developerConfiguration": theirs}}, "v1.9.0", nodes)
    assert made["spec"]["configuration"]["developerConfiguration"].get("disabledFeatureGates") == disabled


def test_a_guest_cannot_sit_on_the_pods_bridge():
    network = resource.wanted({})["spec"]["configuration"]["network"]
    assert network == {"defaultNetworkInterface": "masquerade", "permitBridgeInterfaceOnPodNetwork": False}


def placed_by(part, terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return resource.wanted({part: {"nodePlacement": {"affinity": {"nodeAffinity": required}}}})["spec"][part]


def test_a_users_affinity_narrows_where_handlers_run_and_never_widens_it():
    rack = {"key": "example.org/rack", "operator": "Exists"}
    (required,) = placed_by("workloads", [{"matchExpressions": [rack]}])["nodePlacement"]["affinity"][
        "nodeAffinity"
    ].values()
    assert [
        [each["key"].rpartition("/")[2] for each in term["matchExpressions"]] for term in required["nodeSelectorTerms"]
    ] == [
        ["rack", "no-kubevirt", "lent"],
        ["rack", "no-kubevirt", "gpufleet-vm-cards"],
    ]
    with pytest.raises(FleetError, match="malformed nodeSelectorTerms"):
        placed_by("workloads", ["rack"])


def test_a_users_own_place_for_the_control_components_stands():
    assert (
        "nodeSelector"
        not in placed_by("infra", [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}])["nodePlacement"]
    )


def test_of_all_that_kubevirt_runs_only_the_handler_may_leave_the_servers():
    made = components.objects(resource.wanted({"configuration": {"virtTemplateDeployment": {"enabled": True}}}))
    pods = {
        each["metadata"]["name"]: each["spec"]["template"]["spec"]
        for each in made
        if "template" in each.get("spec", {})
    }
    assert set(components.TEMPLATES) < set(pods)
    assert [
        name for name, pod in pods.items() if "node-role.kubernetes.io/control-plane" not in pod["nodeSelector"]
    ] == ["virt-handler"]


@pytest.mark.parametrize("version", ["v1.9.0", " 1.9.0", "V1.9.0"])
def test_the_default_release_has_a_digest_however_it_is_typed(version):
    assert settings.read({**DEFAULTS, "version": version}).sha256 == settings.DIGESTS[DEFAULTS["version"]]


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("version", 1.9, "kubevirt_version"),
        ("version", "latest", "kubevirt_version"),
        ("version", "v1.9.1", "kubevirt_sha256"),
        ("registry", "https://user:secret@registry.example.org", "kubevirt_registry"),
        ("spec", {"uninstallStrategy": "RemoveWorkloads"}, "uninstallStrategy"),
        ("spec", {"configuration": {"permittedHostDevices": {"pciHostDevices": []}}}, "pciHostDevices"),
        ("spec", "a: b", "kubevirt_spec"),
        ("timeout", "0", "kubevirt_timeout"),
    ],
)
def test_a_bad_setting_is_named(name, value, named):
    with pytest.raises(Refused, match=named) as caught:
        settings.read({**DEFAULTS, name: value})
    assert "secret" not in str(caught.value)


def test_the_labs_inventory_has_the_stand_ins_digest():
    variables = yaml.safe_load((ROOT / "inventories/lab/group_vars/all.yml").read_text())
    assert variables["kubevirt_sha256"] == hashlib.sha256(standin.manifest(DEFAULTS["version"])).hexdigest()

"""Whether a card can be had, on hand-made objects. tests/cluster/capacity compares it with the real scheduler."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import availability, demand, supply
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.availability import Asker
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import status
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import LENT_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import passthrough_states

from lab.made_up import A100, GPU, container, node, pod

SHARED, CLAIM, GI = f"{GPU}.shared", "reserved.gpufleet.io/certainone", 2**30
RESERVATION = {"metadata": {"name": "certainone"}, "spec": {"namespaces": ["team-a"]}}


def asked(found, *pods, **asker):
    result = availability.of_cluster([found], pods, [RESERVATION], **asker)["n"]
    for units in (*result.resources.values(), *result.claims.values()):
        assert units.total + units.overcommitted == units.in_use + units.available + sum(units.reasons.values())
    return result


def lent_to(*pods, **card):
    return {"state": "lent", "pods": [f"default/{name}" for name in pods], **card}


def test_it_names_the_models_and_the_least_memory_that_a_pod_may_get():
    units = asked(node("n", {GPU: 2}, cards=[{}, {"name": "Tesla T4", "memory_mib": 15360}])).resources[GPU]
    assert (units.models, units.memory_mib) == ((A100, "Tesla-T4"), 15360)
    labels = {"gpu.product": f"{A100}-SHARED", "gpu.memory": 40960}
    assert asked(node("n", {GPU: 2}, labels=labels)).resources[GPU][6:8] == ((A100,), 40960)
    assert asked(node("n", {GPU: 2})).resources[GPU][6:8] == ((), None)


def test_every_pod_takes_cpu_and_memory():
    pods = [
        pod("a", "n", {GPU: 1, "cpu": "1500m", "memory": "2Gi"}, overhead={"cpu": "250m"}),
        pod("b", "n", {"cpu": 1}, initContainers=[container("init", {"cpu": 2, "memory": "1Gi"})]),
        pod("c", "n", {"cpu": 1}, resources={"requests": {"cpu": "3"}}),
        pod("ended", "n", {"cpu": 1}, phase="Succeeded"),
    ]
    found = asked(node("n", {GPU: 2, "cpu": "7800m", "memory": "16Gi"}), *pods)
    assert (found.cpu, found.memory) == (1050, 13 * GI)
    wishes = [{"cpu": 1050, "memory": 13 * GI}, {"cpu": 1051}, {"memory": 13 * GI + 1}]
    assert [found.obstacle(GPU, **wish) for wish in wishes] == ["", "cpu", "memory"]


def test_a_pools_pod_leaves_what_idle_cards_need():
    found = node("n", {GPU: 2, "spare.gpufleet.io/extra-cpu": "1k"})
    assert [asked(found, pool="team-a").obstacle(GPU, cpu=cpu) for cpu in (1120, 1121)] == ["", "cpu"]
    assert asked(found).obstacle(GPU, cpu=1121) == ""
    placed = demand.planned("n", {GPU: 1}, cpu=1020)
    after = availability.of_node(supply.machine(found), [placed], Asker.of("team-a"))
    assert [after.obstacle(GPU, cpu=cpu) for cpu in (220, 221)] == ["", "cpu"]
    assert after.obstacle(GPU, 2) == "taken"


def test_a_lent_machine_is_closed_to_work_that_must_stay_off():
    found = node("n", {GPU: 2})
    assert asked(found, may_use_lent=False).obstacle(GPU) == ""
    found["metadata"]["labels"][LENT_LABEL] = "true"
    assert (asked(found).lent, asked(found).obstacle(GPU)) == (True, "")
    closed = asked(found, may_use_lent=False)
    assert (closed.resources[GPU].reasons, closed.obstacle(GPU)) == ({"lent": 2}, "lent")


def test_only_its_pools_can_claim_a_reserved_card_also_from_a_borrower():
    cards = [lent_to("a", reservation="CertainOne"), {"reservation": "CertainOne", "state": "busy"}]
    found, borrower = node("n", {GPU: 2, CLAIM: 2}, healthy={GPU: 1, CLAIM: 1}, cards=cards), pod("a", "n", {GPU: 1})
    ours, theirs = (asked(found, borrower, pool=pool) for pool in ("team-a", "team-b"))
    assert (ours.claims[CLAIM].available, ours.claims[CLAIM].reasons) == (1, {"owner": 1})
    assert [ours.obstacle(*wish) for wish in ((CLAIM, 1), (CLAIM, 2), (GPU, 1))] == ["", "owner", "taken"]
    assert (theirs.claims, theirs.obstacle(CLAIM)) == ({}, "reserved")


def test_a_claimant_on_a_card_that_has_left_the_reservation_takes_none_of_its_cards():
    cards = [lent_to("a", claimants=["default/a"]), {"reservation": "CertainOne"}]
    found = node("n", {GPU: 2, CLAIM: 2}, healthy={GPU: 1}, cards=cards)
    assert asked(found, pod("a", "n", {CLAIM: 1}), pool="team-a").claims[CLAIM][:5] == (1, 1, 1, {}, 1)


def test_an_idle_reserved_card_can_be_borrowed_unless_it_is_exclusive():
    units = asked(node("n", {GPU: 2, CLAIM: 1}, cards=[{"reservation": "CertainOne"}, {}])).resources[GPU]
    assert (units.available, units.borrowed) == (2, 1)
    found = node("n", {GPU: 1, CLAIM: 1}, healthy={GPU: 0}, cards=[{"reservation": "CertainOne", "exclusive": True}])
    assert [asked(found, pool="team-a").obstacle(name) for name in (GPU, CLAIM)] == ["reserved", ""]


def test_an_mps_share_has_its_part_of_the_memory_and_a_claimant_all_of_it():
    card = {"replicas": 4, "mps": 4, "memory_mib": 40960}
    found = asked(node("n", {GPU: 8, CLAIM: 1}, cards=[card | {"reservation": "CertainOne"}, card]), pool="team-a")
    assert (found.resources[GPU].memory_mib, found.claims[CLAIM].memory_mib) == (10240, 40960)
    assert [found.obstacle(GPU, count) for count in (1, 2)] == ["", "one_slice"]


def test_a_container_gets_its_slices_from_different_cards():
    cards = [lent_to("a", "b", replicas=2), {"replicas": 2}]
    found = asked(node("n", {GPU: 4}, cards=cards), pod("a", "n", {GPU: 1}), pod("b", "n", {GPU: 1}))
    assert [found.obstacle(GPU, count) for count in (1, 2, 3, 5)] == ["", "taken", "one_slice", "absent"]


def test_each_cause_counts_only_what_is_idle_of_its_card():
    cards = [lent_to("a", "b", "c", replicas=4, state="failed"), {"replicas": 4, "state": "busy"}]
    found = asked(node("n", {GPU: 8}, healthy={GPU: 3}, cards=cards), *(pod(name, "n", {GPU: 1}) for name in "abc"))
    assert found.resources[GPU].reasons == {"failed": 1, "owner": 4}


def test_a_card_in_vm_mode_is_named_as_the_cause():
    found = node("n", {"vm.gpufleet.io/10de-2684": 1})
    card = {"address": "0000:01:00.0", "pci_id": "10de:2684", "mode": "vfio"}
    found["metadata"]["annotations"][passthrough_states.ANNOTATION] = json.dumps({"version": 1, "cards": [card]})
    assert [asked(found).obstacle(GPU, count) for count in (1, 2)] == ["vm", "absent"]


@pytest.mark.parametrize("listed", [2, 0], ids=["at once", "once kubelet has forgotten the cards"])
def test_a_stopped_guardians_cards_are_unavailable(listed):
    found = node("n", {GPU: listed}, healthy={GPU: 0}, cards=[lent_to("a"), {}])
    assert asked(found, pod("a", "n", {GPU: 1})).resources[GPU][:4] == (2, 1, 0, {"guardian": 1})
    assert set(availability.of_cards(supply.machine(found)).values()) == {"guardian"}
    assert status.derive(found) == ("online", "it offers no card, as its guardian is stopped or starting")


@pytest.mark.parametrize(
    ("listed", "card"),
    [
        ({GPU: 1}, {"state": "busy"}),
        ({GPU: 0, SHARED: 1}, lent_to("a")),
        ({GPU: 1, CLAIM: 1}, lent_to(claimants=["a"])),
    ],
)
def test_a_guardian_that_withholds_every_card_is_not_taken_for_stopped(listed, card):
    assert not supply.machine(node("n", listed, healthy=dict.fromkeys(listed, 0), cards=[card])).unserved


def test_pods_that_outlast_their_slices_are_an_excess_and_no_further_cards():
    pods = [pod(name, "n", {GPU: 1}) for name in "abcde"]
    full = node("n", {GPU: 5}, healthy={GPU: 2}, cards=[lent_to(*"abc"), lent_to(*"de")])
    assert asked(full, *pods).resources[GPU][:6] == (2, 5, 0, {}, 3, {"full": 2})
    one_left = node("n", {GPU: 4}, cards=[lent_to(*"abc"), {}])
    assert asked(one_left, *pods[:3]).resources[GPU][:6] == (2, 3, 1, {}, 2, {"full": 2})


def test_a_card_that_pods_hold_under_its_former_name_is_not_free():
    found = asked(node("n", {GPU: 1, SHARED: 1}, cards=[lent_to("a"), {}]), pod("a", "n", {SHARED: 1}))
    assert found.resources[GPU][:5] == (2, 0, 1, {"changing": 1}, 0)
    assert found.resources[SHARED][:5] == (0, 1, 0, {}, 1)


@pytest.mark.parametrize(("rules", "most"), [({}, 2), ({"packed": True}, 7), ({"one_slice_each": True}, 1)])
def test_what_one_container_can_get_follows_the_configuration(rules, most):
    found = node("n", {GPU: 8}, cards=[lent_to("a", replicas=4), {"replicas": 4}])
    annotations = found["metadata"]["annotations"]
    document = {**json.loads(annotations["gpufleet.io/cards"]), "sharing": {"revision": "", "problems": [], **rules}}
    annotations["gpufleet.io/cards"] = json.dumps(document)
    assert asked(found, pod("a", "n", {GPU: 1})).resources[GPU].at_once == most


def test_a_failed_instance_takes_neither_its_card_nor_the_others_with_it():
    each = {"uuid": "MIG-1", "profile": "1g.5gb", "resource": "nvidia.com/mig-1g.5gb", "pods": []}
    card = {"resource": None, "mig_enabled": True, "instances": [{**each, "fault": "Xid 94"}, each]}
    found = node("n", {each["resource"]: 2}, healthy={each["resource"]: 1}, cards=[card])
    assert asked(found).resources[each["resource"]][:4] == (2, 0, 1, {"failed": 1})
    assert availability.unavailable(found) == {}

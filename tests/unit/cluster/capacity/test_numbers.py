"""The arithmetic, on hand-made objects. tests/cluster/capacity compares it with the real scheduler."""

import json
import random

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base import quantities
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import captures, demand, ledger
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.ledger import NODES, PODS, QUOTAS, Ledger
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import key_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import SERVER_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import passthrough_states

from lab.made_up import A100, GPU, container, node, pod, quota

SHARED, SMALL, LARGE = f"{GPU}.shared", "nvidia.com/mig-1g.5gb", "nvidia.com/mig-3g.20gb"
CLAIM, FOR_VMS = "reserved.gpufleet.io/certainone", "vm.gpufleet.io/10de-2684"


def numbers(*objects):
    report = captures.parse(json.dumps({"kind": "List", "items": objects}).encode(), "the file")
    for row in report["resources"]:
        assert row["total"] + row["overcommitted"] == row["in_use"] + row["available"] + row["unavailable"]
    return report


def figures(*objects):
    rows = numbers(*objects)["resources"]
    return {row["type"]: (row["total"], row["in_use"], row["available"], row["reasons"]) for row in rows}


def only_node(*objects):
    (row,) = numbers(*objects)["nodes"]
    return row


def instances(profile, how_many):
    each = {"uuid": "MIG-1", "profile": profile, "resource": f"nvidia.com/mig-{profile}", "pods": []}
    return {"resource": None, "mig_enabled": True, "instances": [each] * how_many}


def test_the_fields_of_the_command_line_contract():
    gpu_node = node("gpu-1", {GPU: 8}, labels={"gpu.product": A100, "gpu.count": 8})
    report = numbers(gpu_node, node("cpu-1"), pod("a", "gpu-1", {GPU: 3}), quota("team", {f"requests.{GPU}": 6}))
    (resource,), (row,) = report["resources"], report["nodes"]
    counts = {"total": 8, "pool_allocated": 6, "in_use": 3, "available": 5, "usage_percent": 37.5}
    assert resource.items() >= {"cluster": "main", "type": GPU, **counts}.items()
    counts = {"physical_gpus": 8, "total_instances": 8, "allocated": 3, "available": 5, "status": "Ready"}
    assert row.items() >= {"cluster": "main", "name": "gpu-1", "ip": "192.0.2.11", "product": A100, **counts}.items()


def test_an_init_container_counts_as_the_scheduler_counts_it():
    running = pod("a", "n", {GPU: 1}, initContainers=[container("init", {GPU: 2})])
    over = [pod(phase, "n", {GPU: 1}, phase=phase) for phase in ("Succeeded", "Failed")]
    waiting = pod("unscheduled", "", {GPU: 1}, phase="Pending")
    assert figures(node("n", {GPU: 4}), running, waiting, *over, pod("lost", "gone", {GPU: 1})) == {GPU: (4, 2, 2, {})}


@pytest.mark.parametrize(
    ("init", "main", "expected"),
    [
        ("", "1 2", 3),
        ("2 3", "1", 3),
        ("1", "2", 2),
        ("s1", "2", 3),
        ("s1 3", "1", 4),
        ("3 s1", "1", 3),
        ("s2 s1", "0", 3),
    ],
)
def test_sidecars_run_beside_what_starts_after_them(init, main, expected):
    def containers(text):
        sidecar = {"restartPolicy": "Always"}
        return [container("c", {GPU: word[-1]}, **(sidecar if "s" in word else {})) for word in text.split()]

    assert demand.requests(pod("a", initContainers=containers(init), containers=containers(main))) == {GPU: expected}


def test_starting_and_terminating_pods_and_overhead_hold_cards():
    leaving = pod("b", "n", {GPU: 1}, overhead={GPU: "1"})
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert figures(node("n", {GPU: 4}), pod("a", "n", {GPU: 1}, phase="Pending"), leaving) == {GPU: (4, 3, 1, {})}


@pytest.mark.parametrize(
    ("text", "value"),
    {
        "1k": 1000,
        "3k": 3000,
        "1Ki": 1024,
        "1e3": 1000,
        "1E3": 1000,
        "1E": 10**18,
        "1.5k": 1500,
        "2000m": 2,
        "1m": 1,
        "1500m": 2,
        "+4": 4,
        "4.": 4,
        ".5Ki": 512,
        "20e-1": 2,
        "1000000u": 1,
        "1n": 1,
        "007": 7,
        "-3": 0,
        "1e999999999999": quantities.LARGEST,
        "1e-999999999999": 1,
        "9Ei": quantities.LARGEST,
        8: 8,
    }.items(),
)
def test_every_form_of_a_quantity(text, value):
    assert quantities.count(text) == value


@pytest.mark.parametrize("text", ["", "k", "1K", "1ki", "1,000", "1 k", "1e", "0x10", "\u0663", True, None, "9" * 5000])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is no Kubernetes quantity"):
        quantities.count(text)


def test_one_odd_node_costs_no_other_its_row():
    broken = {**node("broken"), "status": "what"}
    garbled = node("garbled", {GPU: 2})
    garbled["metadata"]["annotations"] = {"gpufleet.io/cards": "[" * 5000, passthrough_states.ANNOTATION: "7"}
    report = numbers(
        node("large", {GPU: "1k", "pods": "3k"}), node("odd", {GPU: "many"}), broken, garbled, pod("a", "odd")
    )
    assert {row["name"]: row["available"] for row in report["nodes"]} == {"garbled": 2, "large": 1000, "odd": 0}
    assert [warning.split(" of ")[0] for warning in report["warnings"]] == ["Node broken", "Node odd"]


def test_a_node_cannot_flood_the_table_with_types():
    assert len(figures(node("n", {f"nvidia.com/mig-{n}": 1 for n in range(500)}))) == 64


def held(holder):
    found = node("n", {GPU: 8}, unschedulable=True)
    found["metadata"]["annotations"][holds.PREFIX + holder] = "{}"
    return found


def tainted(key, effect="NoSchedule"):
    return node("n", {GPU: 8}, taints=[{"key": key, "effect": effect}])


@pytest.mark.parametrize(
    ("found", "status", "reason"),
    [
        (node("n", {GPU: 8}, ready="False"), "Not Ready", "offline"),
        (node("n", {GPU: 8}, ready="Unknown", healthy={GPU: 3}), "Not Ready", "offline"),
        (node("n", {GPU: 8}, unschedulable=True), "Maintenance", "paused"),
        (held(holds.OWNER), "Maintenance", "paused"),
        (held(holds.REPROVISION), "Provisioning", "provisioning"),
        (tainted("dedicated"), "Ready", "tainted"),
        (tainted("node.kubernetes.io/disk-pressure", "NoExecute"), "Ready", "tainted"),
        (node("n", {GPU: 8, "pods": 0}), "Ready", "pod_limit"),
        (node("n", {GPU: 8}, healthy={GPU: 0}), "Ready", "failed"),
    ],
)
def test_a_node_that_takes_no_work_has_nothing_available(found, status, reason):
    assert figures(found) == {GPU: (8, 0, 0, {reason: 8})}
    assert only_node(found).items() >= {"status": status, "available": 0, "reasons": {reason: 8}}.items()


@pytest.mark.parametrize("found", [tainted(GPU), tainted("dedicated", "PreferNoSchedule")])
def test_the_gpu_taint_and_a_preference_keep_no_pod_off(found):
    assert figures(found) == {GPU: (8, 0, 8, {})}


def test_each_withheld_card_has_its_own_reason_also_on_a_paused_node():
    cards = [{"state": state} for state in ("busy", "kept", "failed", "starting", "free", "lent")]
    found, job = node("n", {GPU: 6}, healthy={GPU: 2}, cards=cards), pod("a", "n", {GPU: 1})
    assert figures(found, job) == {GPU: (6, 1, 1, {"owner": 2, "failed": 1, "changing": 1})}
    found["spec"]["unschedulable"] = True
    assert figures(found, job) == {GPU: (6, 1, 0, {"owner": 2, "failed": 1, "changing": 1, "paused": 1})}


def test_types_share_a_nodes_last_places():
    objects = node("n", {GPU: 2, SMALL: 7, "pods": 4}), pod("daemon", "n")
    assert figures(*objects) == {GPU: (2, 0, 2, {}), SMALL: (7, 0, 3, {"pod_limit": 4})}
    assert only_node(*objects).items() >= {"available": 3, "reasons": {"pod_limit": 6}}.items()


@pytest.mark.parametrize(
    "told", [{"cards": [{"replicas": 16384}]}, {"labels": {"gpu.count": 1, "gpu.replicas": 16384}}]
)
@pytest.mark.parametrize(("places", "available", "reasons"), [(2, 12288, {}), (1, 0, {"pod_limit": 12288})])
def test_one_place_for_a_pod_is_room_for_all_of_a_cards_small_units(told, places, available, reasons):
    objects = node("n", {GPU: 16384, "pods": places}, **told), pod("a", "n", {GPU: 4096})
    assert figures(*objects) == {GPU: (16384, 4096, available, reasons)}
    assert only_node(*objects).items() >= {"available": available, "reasons": reasons}.items()


def test_an_overcommitted_node_takes_nothing_from_the_others():
    (row,) = numbers(node("a", {GPU: 1}), node("b", {GPU: 2}), pod("p", "a", {GPU: 4}))["resources"]
    assert (row["total"], row["in_use"], row["available"], row["overcommitted"]) == (3, 4, 2, 3)


def test_a_reserved_card_counts_once():
    def reserved(healthy, **card):
        cards = [{"reservation": "CertainOne", **card}, {}, {}]
        return node("n", {GPU: 3, CLAIM: 1, "quota.gpufleet.io/gpu": "1M"}, healthy={GPU: healthy}, cards=cards)

    claimant = pod("claimant", "n", {CLAIM: 1, "quota.gpufleet.io/gpu": 1})
    assert figures(reserved(3)) == {GPU: (3, 0, 3, {})}
    assert figures(reserved(2, exclusive=True)) == {GPU: (3, 0, 2, {"reserved": 1})}
    assert figures(reserved(2, claimants=["default/claimant"]), claimant) == {GPU: (3, 1, 2, {})}
    assert figures(reserved(2), claimant, pod("borrowers", "n", {GPU: 3})) == {GPU: (3, 3, 0, {})}
    assert figures(node("n", {GPU: 3, CLAIM: 1}), claimant) == {GPU: (3, 1, 2, {})}
    assert only_node(reserved(3)).items() >= {"physical_gpus": 3, "instances": "3 Full"}.items()


def test_a_claimant_has_every_slice_also_after_its_reservation_moved():
    cards = [{"resource": SHARED, "replicas": 4, "claimants": ["default/a"]}, {"resource": SHARED, "replicas": 4}]
    found = node("n", {SHARED: 8, CLAIM: 0}, healthy={SHARED: 4}, cards=cards)
    assert figures(found, pod("a", "n", {CLAIM: 1})) == {SHARED: (8, 4, 4, {})}


@pytest.mark.parametrize(
    ("capacity", "labels", "physical", "described"),
    [
        ({GPU: 10}, {"gpu.count": 1, "gpu.replicas": 10, "gpu.product": f"{A100}-SHARED"}, 1, "10 Slices"),
        ({GPU: 10}, {"gpu.count": 1, "gpu.product": f"{A100}-SHARED"}, 1, "10 Slices"),
        ({GPU: 0, SHARED: 8}, {"gpu.count": 2, "gpu.replicas": 4}, 2, "8 Slices"),
        ({GPU: 1, SMALL: 18, LARGE: 2}, {"gpu.count": 5, "gpu.replicas": 1}, 5, "20 MIG, 1 Full"),
        ({GPU: 14}, {"gpu.count": 14, "gpu.replicas": 1, "gpu.product": f"{A100}-MIG-1g.5gb"}, 2, "14 MIG"),
        ({GPU: 12}, {"gpu.count": 12, "gpu.product": f"{A100}-MIG-1g.10gb"}, 3, "12 MIG"),
        ({GPU: 16}, {"gpu.count": 8, "gpu.replicas": 2, "gpu.product": "NVIDIA-A30-MIG-1g.6gb-SHARED"}, 2, "16 MIG"),
        ({GPU: 3}, {"gpu.count": 2, "gpu.replicas": 1}, 3, "3 of unknown kind"),
        ({GPU: 1, SMALL: 14}, {}, 3, "14 MIG, 1 of unknown kind"),
        ({"nvidia.com/GA102GL_A10": 2, "nvidia.com/hostdev": 8}, {}, 2, "2 VM"),
        ({}, {"gpu.present": "true", "gpu.count": "x"}, 0, "0"),
    ],
)
def test_physical_cards_by_nvidias_labels(capacity, labels, physical, described):
    row = only_node(node("n", capacity, labels=labels))
    assert (row["physical_gpus"], row["instances"]) == (physical, described)


def test_physical_cards_by_the_guardians_list():
    cards = [{}, {"replicas": 4}, {**instances("1g.5gb", 7), "state": "busy"}, {"state": "vfio", "resource": None}]
    found = node("n", {GPU: 5, SMALL: 7, FOR_VMS: 1}, healthy={SMALL: 0}, cards=cards)
    row = only_node(found)
    assert (row["physical_gpus"], row["instances"], row["product"]) == (4, "7 MIG, 1 Full, 4 Slices, 1 VM", A100)
    assert [(row["title"], row["reasons"]) for row in numbers(found)["resources"]] == [
        ("Whole cards and slices", {}),
        ("MIG 1g.5gb", {"owner": 7}),
        ("VM cards 10de-2684", {}),
    ]


def test_a_card_that_came_back_from_vms_is_not_a_failed_one():
    found = node("n", {GPU: 1, FOR_VMS: 1}, healthy={FOR_VMS: 0}, cards=[{}])
    card = {"address": "0000:01:00.0", "pci_id": "10de:2684", "mode": "nvidia"}
    found["metadata"]["annotations"][passthrough_states.ANNOTATION] = json.dumps({"version": 1, "cards": [card]})
    assert figures(found) == {GPU: (1, 0, 1, {})}


def test_a_namespace_counts_with_its_tightest_quota():
    asked = f"requests.{GPU}"
    quotas = [
        quota("a", {asked: 4, "requests.quota.gpufleet.io/gpu": 4, f"requests.{LARGE}": 0, f"requests.{SMALL}": 3}),
        quota("a", {asked: 2}, "tighter"),
        quota("a", {asked: 1}, "scoped", scopes=["Terminating"]),
        quota("b", {asked: 10}, "short", scopes=["Terminating"]),
        quota("b", {asked: 20}, "long", scopes=["NotTerminating"]),
        quota("unenforced", {GPU: 100, f"limits.{GPU}": 100}),
    ]
    rows = numbers(node("n", {GPU: 1}), *quotas)["resources"]
    assert {row["type"]: row["pool_allocated"] for row in rows} == {GPU: 32, SMALL: 3}


def test_registered_machines_show_without_cards_unless_they_are_servers():
    server = node("server")
    server["metadata"]["labels"][SERVER_LABEL] = "true"
    registered = [{"kind": "NodeRegistration", "metadata": {"name": name}} for name in ("server", "bare", "coming")]
    rows = numbers(server, node("bare"), *registered)["nodes"]
    assert {row["name"]: row["status"] for row in rows} == {"bare": "Ready", "coming": "Provisioning"}


def test_changes_one_by_one_give_what_a_fresh_count_gives():
    chance, kept, stored = random.Random(7), Ledger("main"), {NODES: {}, PODS: {}, QUOTAS: {}}

    def shown(of):
        return of.tables(), [of.detail(name) for name in "abc"]

    for _ in range(300):
        host, amount, before = chance.choice("abc"), chance.randrange(4), shown(kept)
        source, found = chance.choice(
            [
                (NODES, node(host, {GPU: amount, "pods": 3}, unschedulable=chance.random() < 0.3)),
                (PODS, pod(chance.choice("pqrs"), host, {GPU: amount}, phase=chance.choice(["Running", "Failed"]))),
                (PODS, pod(chance.choice("tuvw"), host)),
                (QUOTAS, quota(host, {f"requests.{GPU}": amount})),
            ]
        )
        stored[source][key_of(found)] = found
        if gone := chance.random() < 0.2:
            del stored[source][key_of(found)]
        said = kept.put(source, key_of(found), None if gone else ledger.digest(source, found))
        fresh = Ledger.of("main", {kind: ledger.digests(kind, each.values()) for kind, each in stored.items()})
        assert shown(kept) == shown(fresh)
        assert said or shown(kept) == before


def test_heartbeats_and_pods_without_gpus_are_no_change():
    kept, found = Ledger("main"), node("n", {GPU: 1})
    assert kept.put(NODES, "n", ledger.digest(NODES, found))
    found["status"]["conditions"][0]["lastHeartbeatTime"] = "2026-01-01T00:00:00Z"
    assert not kept.put(NODES, "n", ledger.digest(NODES, found))
    assert not kept.put(PODS, "default/a", ledger.digest(PODS, pod("a", "n")))

"""A pool's ceilings, and the settings that an admin types."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import BadSetting
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import ceilings, settings, tenants, units

from lab.made_up import node

GPU = "nvidia.com/gpu"


@pytest.mark.parametrize(
    "quota",
    [
        {f"{GPU}.shared": 4},
        {"nvidia.com/mig-1g.5gb": 7},
        {"nvidia.com/mig-4g.20gb": 1, "nvidia.com/mig-1c.3g.20gb": 1},
        {"vm.gpufleet.io/10de-2684": 1},
    ],
)
def test_parts_of_a_card_come_to_a_cards_share(quota):
    assert ceilings.of(quota, {})["memory"] == ceilings.of({GPU: 1}, {})["memory"] == 144 * ceilings.GI


@pytest.mark.parametrize("limits", [{}, {"cpu": "1", "memory": "1Gi", "ephemeral-storage": "1Gi"}])
@pytest.mark.parametrize("quota", [{}, {GPU: 0}, {GPU: 3, "nvidia.com/mig-1g.5gb": 5}, {f"{GPU}.shared": 1}])
def test_plain_pods_on_all_cards_and_two_without_fit_under_the_ceilings(quota, limits):
    for resource, unit in (("cpu", 0.001), ("memory", ceilings.MI), ("ephemeral-storage", ceilings.MI)):
        table = ceilings.defaults(resource, quota, limits)
        taken = sum(table[kind] * number for kind, number in quota.items() if number) + 2 * table[ceilings.NO_CARD]
        assert 0 < taken * unit <= ceilings.of(quota, limits)[resource]


@pytest.mark.parametrize("kind", [GPU, f"{GPU}.shared", f"{GPU}-mib"])
@pytest.mark.parametrize(("quota", "cards"), [(8, 1), (16384, 1), (16385, 2), (8 * 16384, 8)])
def test_small_units_count_as_the_cards_that_they_come_to(kind, quota, cards):
    small = units.of_nodes([node("n", cards=[{"resource": kind, "replicas": 16384}])])
    found, whole = ceilings.of({kind: quota}, {}, small), ceilings.of({GPU: cards}, {})
    assert found == whole | {key: whole[key] + 15 * cards for key in ("pods", "jobs", "volumes", "vms")}
    assert ceilings.defaults("memory", {kind: quota}, {"memory": f"{64 * cards}Gi"}, small)[kind] == 2048
    assert units.stored(ceilings.wanted("a", {kind: quota}, {}, small)) == {kind: 16384}


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([node("a", cards=[{"replicas": 1000}])], {}),
        ([node("a", cards=[{"replicas": 16384}]), node("b", cards=[{"replicas": 8192}])], {GPU: 8192}),
        ([node("a", cards=[{"replicas": 16384}]), node("b", {GPU: 8})], {}),
        ([node("a", {GPU: 32768}, labels={"gpu.replicas": 16384}), node("hub")], {GPU: 16384}),
        ([node("a", {GPU: 1, f"{GPU}.shared": 2048}, labels={"gpu.replicas": 2048})], {f"{GPU}.shared": 2048}),
    ],
)
def test_a_type_is_of_small_units_only_where_every_node_says_so(nodes, expected):
    assert units.of_nodes(nodes) == expected


def test_every_kind_that_a_tenant_may_create_is_counted():
    kinds = {
        f"count/{kind}.{rule['apiGroups'][0]}".rstrip(".")
        for rule in tenants.CLUSTER_ROLE["rules"]
        for kind in rule["resources"]
        if "create" in rule["verbs"] and "/" not in kind
    }
    assert "count/jobs.batch" in kinds
    assert kinds <= ceilings.wanted("a", {}, {})["spec"]["hard"].keys()


@pytest.mark.parametrize(("cards", "mebibytes"), [(0, 40), (1, 55), (16, 290), (200, 400)])
def test_a_pool_full_of_the_largest_objects_is_a_part_of_etcd(cards, mebibytes):
    hard = ceilings.wanted("a", {GPU: cards}, {})["spec"]["hard"]
    objects = sum(int(most) for name, most in hard.items() if name.startswith("count/"))
    assert objects * ceilings.of({GPU: cards}, {})["object-size"] <= mebibytes * ceilings.MI
    assert int(hard["count/pods"]) > cards


@pytest.mark.parametrize(
    "typed",
    [
        {"memory": "512 GB", "Ephemeral_Storage": "1.5t", "pods": 0, "storage": 0, "cpu": " 64"},
        "cpu=64, memory=512Gi ephemeral-storage=1536G pods=0 storage=0Gi",
        ["cpu=64,pods=0", "storage=0", "memory=0.5Ti", "ephemeral-storage=1536gib"],
    ],
)
def test_limits_are_read_as_people_type_them(typed):
    clean = {"cpu": "64", "ephemeral-storage": "1536Gi", "memory": "512Gi", "pods": "0", "storage": "0"}
    assert settings.checked_limits("a", typed) == settings.checked_limits("a", clean) == clean


@pytest.mark.parametrize(
    "typed",
    ["memory=512", "memory=1Ki", "memory", "cpu=0", "cpu=1.5", "pods=-1", "gpus=1", "pods=1 PODS=2", {"pods": None}, 7],
)
def test_a_limit_that_makes_no_sense_is_refused(typed):
    with pytest.raises(BadSetting, match=r"limits? of a"):
        settings.checked_limits("a", typed)


def test_what_is_opened_is_read_as_people_type_it():
    typed = ["192.168.1.5/24, Team-B", "2001:DB8::1 a", "team-b"]
    assert settings.checked_opened("a", typed) == ["192.168.1.0/24", "2001:db8::1/128", "team-b"]
    assert settings.checked_opened("a", "None") == settings.checked_opened("a", "") == []


@pytest.mark.parametrize(
    "typed",
    ["nas.example", "10.1.2", "10.0.0.1:22", "none b", "::ffff:10.0.0.1", "fd00::1%eth0", "a_b", [10.1], {"a": 1}],
)
def test_only_addresses_and_namespaces_are_opened(typed):
    with pytest.raises(BadSetting, match="What is opened to a"):
        settings.checked_opened("a", typed)

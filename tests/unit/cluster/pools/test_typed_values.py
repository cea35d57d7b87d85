"""What admins type for reservations and pools."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import BadSetting
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pool
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.reservations import cards, reservation
from ansible_collections.gpufleet.core.plugins.module_utils.service.sharing_inventory import reservation_spec

UUID = "GPU-5a1b2c3d-0000-4000-8000-0123456789ab"
ENTRY = {"name": "CertainOne", "gpus": ["a:0"], "namespaces": ["team-a"]}


@pytest.mark.parametrize(
    ("typed", "selector"),
    [
        (" Node-A : 00 ", "0"),
        (f"node-a:{UUID.upper()}", UUID),
        (f"node-a:{UUID.lower()}", UUID),
        ("node-a:00000000:C1:00.0", "0000:c1:00.0"),
    ],
)
def test_a_card_has_one_spelling(typed, selector):
    assert cards.parse(typed) == ("node-a", selector)


@pytest.mark.parametrize("typed", ["node-a", "node-a:", ":0", "a:-1", "a:1.5", "../a:0", "a:MIG-1", "a:0\nb:1", 600])
def test_what_names_no_card_is_refused(typed):
    with pytest.raises(BadSetting):
        cards.parse(typed)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"name": "a_b"}, "letters and digits"),
        ({"name": "a" * 41}, "up to 40"),
        ({"name": "\N{KELVIN SIGN}"}, "letters and digits"),
        ({"name": None}, "letters and digits"),
        ({"name": 7}, "in quotes"),
        ({"gpus": "a:0"}, "not a list"),
        ({"gpus": ["a:0"] * 1025}, "1 to 1024"),
        ({"namespaces": []}, "not a list"),
        ({"namespaces": ["team a"]}, "letters and digits"),
        ({"namespace": "team-a"}, "has the key 'namespace'"),
        ({"exclusive": "maybe"}, "not a boolean"),
        ({"state": "gone"}, "present, absent"),
    ],
)
def test_a_bad_reservation_is_refused_with_the_reason(change, reason):
    with pytest.raises(BadSetting, match=reason):
        reservation_spec({**ENTRY, **change})


def test_a_switch_given_as_text_means_what_it_says():
    assert reservation_spec({**ENTRY, "exclusive": "false"}).exclusive is False


def test_a_quota_has_one_spelling():
    typed = {" GPU ": "2", "mig-1g.5gb+me": 1, "requests.vm.gpufleet.io/10DE-2684": 0, "nvidia.com/GA102_A10": 1}
    clean = {
        "nvidia.com/gpu": 2,
        "nvidia.com/mig-1g.5gb.me": 1,
        "vm.gpufleet.io/10de-2684": 0,
        "nvidia.com/GA102_A10": 1,
    }
    assert pool.checked("Team-A", typed) == ("team-a", clean)


@pytest.mark.parametrize(
    "quota",
    [
        *({"gpu": count} for count in (-1, 2.5, True, None, 10**7)),
        *({kind: 1} for kind in ("cpu", "gpus", "amd.com/gpu", "reserved.gpufleet.io/one", "nvidia.com/a b", 5)),
        {"gpu": 1, "nvidia.com/gpu": 1},
        ["gpu"],
        None,
    ],
)
def test_a_bad_quota_is_refused(quota):
    with pytest.raises(BadSetting):
        pool.checked("team-a", quota)


@pytest.mark.parametrize("name", ["default", "kube-system", "kubevirt", "gpu-operator", "gpufleet-system"])
def test_a_pool_cannot_take_a_system_namespace(name):
    with pytest.raises(BadSetting, match="cluster's own use"):
        pool.checked_name(name)


def test_of_two_reservations_of_a_card_the_older_has_it():
    def stored(name, day, node="a"):
        metadata = {"name": name, "creationTimestamp": f"2026-01-0{day}T00:00:00Z"}
        return {"metadata": metadata, "spec": {"cards": [{"node": node, "uuid": UUID}]}}

    found = reservation.by_card([stored("late", 3), stored("soon", 2), stored("elsewhere", 1, "b")], "a")
    assert {uuid: each.name for uuid, each in found.items()} == {UUID: "soon"}


def test_a_misspelt_type_does_not_take_the_place_of_a_pools_cards():
    before, typo = {"nvidia.com/gpu": 2}, {"nvidia.com/gup": 2}
    with pytest.raises(BadSetting, match=r"nvidia\.com/gup, which no node offers"):
        pool.check_spelling(before, typo, before)
    pool.check_spelling(before, typo, typo)
    pool.check_spelling(before, typo | {"nvidia.com/gpu": 0}, before)
    pool.check_spelling(before, {"nvidia.com/mig-1g.5gb": 7}, before)

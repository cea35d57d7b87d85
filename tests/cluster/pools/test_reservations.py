"""Making, moving and deleting reservations."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import housekeeping
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.reservations import index
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.reservations.reservation import Card, Reservation
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import CONFIG_MAPS
from ansible_collections.gpufleet.core.plugins.module_utils.service import removal, reservations, sharing_inventory
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from .conftest import ADMIN, PATIENCE, eventually, pod


def declare(world, *listed, dry_run=False):
    entries = [{"namespaces": ["default"], **each} for each in listed]
    wishes = [sharing_inventory.reservation_spec(each) for each in entries]
    return reservations.apply(world.ctx, wishes, remember=True, wait=0, dry_run=dry_run)


def test_a_reservation_is_moved_widened_and_narrowed(world):
    a, b = world.node(), world.node()
    assert world.reserve("One", [f"{a}:0"], ["default"], dry_run=True)["changed"]
    assert world.reserved() == {}
    for gpus, cards in [
        ([f"{a}:0"], {world.uuids(a)[0]}),
        ([f"{a}:0000:02:00.0"], {world.uuids(a)[1]}),
        ([f"{a}:1", f"{b}:{world.uuids(b)[2].upper()}"], {world.uuids(a)[1], world.uuids(b)[2]}),
        ([f"{b}:2"], {world.uuids(b)[2]}),
    ]:
        assert world.reserve("One", gpus, ["default"])["changed"]
        assert world.reserved() == {"One": cards}
        assert not world.reserve("ONE", gpus[::-1], ["default"])["changed"]
    assert reservations.delete(world.ctx, "one", wait=0)["changed"]
    assert not reservations.delete(world.ctx, "one", wait=0)["changed"]


def test_the_reservation_stays_with_the_card_when_indices_shift(world):
    node = world.node()
    cards, entry = world.cards(node), {"name": "One", "gpus": [f"{node}:1"]}
    declare(world, entry)
    world.show(node, [{**card, "index": card["index"] - 1} for card in cards[1:]])
    assert not declare(world, entry)[0]["changed"]
    assert world.reserved() == {"One": {cards[1]["uuid"]}}
    assert reservations.listing(world.ctx)[0]["cards"][0]["index"] == 0
    # What is typed now means the card that has that index now.
    world.reserve("One", [f"{node}:1"])
    assert world.reserved() == {"One": {cards[2]["uuid"]}}


def test_refusals_change_nothing(world):
    node, bare = world.node(), world.node(cards=0)
    cards = world.cards(node)
    world.show(node, [cards[0], {**cards[1], "replicas": 4}, {**cards[2], "mig_enabled": True}])
    world.reserve("One", [f"{node}:0"], ["default"])
    for gpus, reason in [
        ([f"{node}:1", f"{node}:0"], "is in the reservation One"),
        ([f"{node}:2"], "is in MIG mode"),
        ([f"{node}:3"], f"has no card 3 for containers. It has 0 \\({cards[0]['uuid']}"),
        ([f"{node}:1", f"{node}:{cards[1]['uuid']}"], "is named twice"),
        (["nowhere:0"], "There is no node nowhere"),
        ([f"{bare}:0"], "shows no card"),
        (None, "Give both"),
    ]:
        with pytest.raises(FleetError, match=reason):
            world.reserve("Two", gpus, ["default"])
    assert world.reserved() == {"One": {cards[0]["uuid"]}}
    assert world.reserve("Sliced", [f"{node}:1"], ["default"])["changed"]


def test_of_several_who_race_for_a_card_one_gets_it(world):
    node = world.node()

    def reserve(name):
        try:
            return reservations.put(world.hub_ctx, name, [f"{node}:0"], ["default"], wait=0)["changed"]
        except Denied as error:
            return error.code

    with ThreadPoolExecutor(5) as threads:
        results = list(threads.map(reserve, "abcde"))
    assert sorted(results, key=str) == [True] + ["reserved_twice"] * 4
    assert len(world.reserved()) == 1


def test_a_dead_writers_lock_is_taken_over(world, monkeypatch):
    monkeypatch.setattr(index, "ABANDONED_SECONDS", 0.2)
    found = world.api.get(CONFIG_MAPS, index.NAME)
    world.api.replace({**found, "data": {**found["data"], index.LOCK: "dead"}})
    assert world.reserve("One", [f"{world.node()}:0"], ["default"])["changed"]
    assert index.LOCK not in world.api.get(CONFIG_MAPS, index.NAME)["data"]


def test_a_list_may_swap_cards(world):
    node = world.node()
    first, second, _ = world.uuids(node)
    declare(world, {"name": "A", "gpus": [f"{node}:0"]}, {"name": "B", "gpus": [f"{node}:1"]})
    declare(world, {"name": "A", "gpus": [f"{node}:1"]}, {"name": "B", "gpus": [f"{node}:0"]})
    assert world.reserved() == {"A": {second}, "B": {first}}
    declare(world, {"name": "C", "gpus": [f"{node}:0"]}, {"name": "B", "state": "absent"})
    assert world.reserved() == {"A": {second}, "C": {first}}


def test_one_written_by_hand_is_checked_and_then_followed(world):
    node = world.node()
    first, second, _ = world.uuids(node)
    world.reserve("One", [f"{node}:0"], ["default"])
    twice = Reservation("Hand", (Card(node, first),), ("default",)).to_object()
    assert f"{first} of {node} is in the reservation one" in world.refusal(twice)
    assert "only in case" in world.refusal({**twice, "metadata": {"name": "other"}})
    world.api.create(Reservation("Hand", (Card(node, second),), ("default",)).to_object())
    housekeeping.tidy(world.hub)
    eventually(lambda: not world.refusal(pod("default", claim="Hand")))


def test_a_node_may_read_reservations_and_not_write_them(world):
    node = world.node()
    world.reserve("One", [f"{node}:0"], ["default"])
    kubelet = world.store_of(f"system:node:{node}", "system:nodes")
    assert [each.name for each in index.read(kubelet)] == ["one"]
    assert "403" in world.refusal(Reservation("Mine").to_object(), kubelet.api)


def test_success_means_that_the_node_shows_it(world):
    node = world.node()
    cards = world.cards(node)

    def put(gpu, wait):
        return reservations.put(world.ctx, "One", [f"{node}:{gpu}"], ["default"], wait=wait)

    for _ in range(2):
        with pytest.raises(Denied, match=f"is stored, but after 0.1 s it does not show on {node}"):
            put(0, 0.1)
    world.show(node, [{**card, "reservation": "One"} for card in cards])
    assert not put(0, PATIENCE)["warnings"]
    with pytest.raises(Denied, match="does not show"):
        put(1, 0.1)  # The first card still has the name.
    world.patch(node, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, "/status")
    moved = put(2, PATIENCE)
    assert "its node is offline" in moved["warnings"][0]
    assert moved["changes"][1] == f"Release {node}:{cards[1]['uuid']}"


def test_a_removed_nodes_cards_are_forgotten(world):
    a, b = world.node(), world.node()
    world.reserve("Both", [f"{a}:0", f"{b}:0"], ["default"])
    world.reserve("Alone", [f"{a}:1"], ["default"])
    removal.remove_node(Context(world.hub.api, ADMIN), a)
    assert world.reserved() == {"Both": {world.uuids(b)[0]}, "Alone": set()}


def test_an_index_of_a_later_release_is_left_alone(world):
    node, found = world.node(), world.api.get(CONFIG_MAPS, index.NAME)
    later = world.api.replace({**found, "data": {index.FORMAT: "2"}})
    try:
        with pytest.raises(Denied, match="later release"):
            world.reserve("One", [f"{node}:0"], ["default"])
        assert world.reserved() == {}
    finally:
        world.api.replace({**later, "data": found["data"]})

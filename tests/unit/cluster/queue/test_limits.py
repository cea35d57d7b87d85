"""Which jobs are refused at once, and in what words."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import ceilings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue import fairness, limits, quotas
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.demand import Need
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.sites import Node
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.reservations.reservation import Reservation

from benchmarks.queue_fleet import node, pool_objects
from lab.made_up import GPU

RTX = {"name": "NVIDIA GeForce RTX 4090", "memory_mib": 24564}
KEPT = [{"reservation": "Mine", "exclusive": True, "state": "busy"}]


def why(need, *nodes, cards=4, borrows=False, can_move=True):
    namespace, *found = pool_objects("a", cards, borrows)
    pool = quotas.Pool(quotas.settings_of(namespace), map(quotas.Quota.of, found), ["mine"])
    named = [(each["metadata"]["name"], Node.of(each)) for each in nodes]
    return limits.explain("a", pool, named, [Reservation("Mine", exclusive=True)], need, can_move)


@pytest.mark.parametrize(
    "made",
    [
        node("n", [{"state": "busy"}, {"state": "failed"}], lent=True),
        node("n", 2, unschedulable=True),
        node("n", 2, ready="Unknown", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]),
    ],
)
def test_what_a_node_is_doing_now_refuses_nothing(made):
    assert why(Need(GPU, 2, "a100", 40960), made) == why(Need(GPU, 0), made) == ""


@pytest.mark.parametrize(
    ("need", "made", "words"),
    [
        (Need(GPU, 3), node("n", 2), f"No node has 3 cards. One job can have up to 2 of {GPU} (NVIDIA-A100-SXM4-40GB,"),
        (Need(GPU, 1, "h100"), node("n", 1), "No node has 1 card of the model h100."),
        (Need(GPU, 1, "a100"), node("n", [{}, RTX]), "mixed cards"),
        (Need(GPU, 1, gpu_memory_mib=30000), node("n", [RTX]), "24564 MiB"),
        (Need(GPU, 1, lent=False), node("n", 1, lent=True), "Only lent machines"),
        (Need(GPU, 1, millicpus=9000), node("n", 1, capacity={"cpu": 8}), "The most that one can give is 8 CPUs"),
        (Need(GPU, 2), node("n", [{"replicas": 4}]), "at most one slice"),
        (Need(GPU, 1), node("n", KEPT), "kept for a reservation's claimants"),
        (Need(GPU, 1, reservation="Other"), node("n", 1), "It may claim mine."),
        (Need(GPU, 2, reservation="Mine"), node("n", KEPT), "up to 1 of reserved.gpufleet.io/mine"),
        (Need("nvidia.com/mig-1g.5gb", 1), node("n", 1), f"the quota of the pool a is 4 of {GPU}"),
        (Need(GPU, 1, millicpus=200_000), node("n", 1, capacity={"cpu": 256}), "ceiling of the pool a is 136"),
    ],
)
def test_a_refusal_says_what_is_wrong_and_what_there_is(need, made, words):
    assert words in why(need, made)


def test_a_claimant_can_have_a_card_that_others_cannot():
    assert why(Need(GPU, 1, reservation="MINE"), node("n", KEPT)) == ""


def test_a_job_above_the_quota_is_accepted_only_if_it_can_borrow():
    need, made = Need(GPU, 2), node("n", 2)
    assert "needs 2" in why(need, made, cards=1)
    assert why(need, made, cards=1, borrows=True) == ""
    assert "does not borrow" in why(need, made, cards=1, borrows=True, can_move=False)


def test_small_units_weigh_as_their_card_and_are_charged_as_admission_will():
    namespace, quota, _ = pool_objects("a", 16384)
    found = quota, ceilings.wanted("a", {GPU: 16384}, {}, {GPU: 16384})
    pool = quotas.Pool(quotas.settings_of(namespace), map(quotas.Quota.of, found), ["mine"])
    assert (pool.share, fairness.weight(GPU, 4096)) == (1, 1)
    needs = Need(GPU, 1), Need(GPU, 4096), Need(GPU, 1, reservation="mine")
    assert [pool.charges(need, False)["limits.cpu"] for need in needs] == [1250, 5000, 20000]

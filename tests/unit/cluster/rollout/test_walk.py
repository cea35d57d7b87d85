"""Whole rollouts, walked as the upgrade playbook walks them, with scripted machines and a synthetic API server."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout import progress, steps
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds

from tests.unit.cluster.rollout.test_plan import PATCH, Fleet
from tests.unit.nodes.conftest import api

__all__ = ["api"]

BROKEN = {"failure": {"msg": "no card answers"}}
OUSTED = {"failure": {"msg": "lost", "problems": [{"code": "lock_lost"}]}}


class Walk:
    """`endings` says by host and step how that step ends. Any other succeeds."""

    def __init__(self, api, endings, **settings):
        self.fleet, self.api, self.endings = Fleet("a", "b", "c", k3s=PATCH), api, endings
        self.plan, self.outcomes, self.taken = self.fleet.plan(**settings), {}, {}
        for name in self.fleet.hosts:
            api.nodes.get(name) or api.node(name)
        order = self.plan["order"]
        for batch in (*([host] for host in order["servers"] + order["canaries"]), order["others"]):
            self._batch(batch)
        self.report = progress.report(self.plan, self.outcomes, False)["rollout"]
        self.states = " ".join(row["state"] for row in self.report["nodes"])
        self.held = {name: hold["reason"] for name, node in api.nodes.items() if (hold := holds.of(node, "upgrade"))}

    def _batch(self, hosts):
        turn = progress.turn(self.plan, self.outcomes, {host: self.fleet.survey(host) for host in hosts})
        if turn["stop"]:
            return
        held = steps.admit(self.api, turn["going"], self.plan, self.api.log, turn["later"])
        self.outcomes |= turn["others"] | steps.empty(self.api, turn["going"], held, self.plan, self.api.log)
        for host in hosts:
            while (outcome := self.outcomes[host])["state"] == "started":
                self.taken.setdefault(host, []).append((outcome["step"], outcome["expected"].get("k3s")))
                self.outcomes[host] = progress.step(outcome, **self.endings.get((host, outcome["step"]), {}))
            if "step" in outcome:
                failure = outcome["reason"] if outcome["step"] == "keep_hold" else ""
                steps.release(self.api, host, failure, self.api.log)


@pytest.mark.parametrize(
    ("endings", "budget", "states", "held"),
    [
        ({}, 0, "upgraded upgraded upgraded upgraded", []),
        ({("hub", "verify"): BROKEN}, 9, "rolled_back postponed postponed postponed", []),
        ({("a", "change"): BROKEN}, 9, "upgraded rolled_back postponed postponed", []),
        ({("b", "change"): BROKEN, ("b", "recheck"): BROKEN}, 1, "upgraded upgraded failed upgraded", ["b"]),
        ({("b", "change"): {"declined": "no reboot"}}, 0, "upgraded upgraded skipped upgraded", []),
    ],
)
def test_each_node_ends_released_unless_it_could_not_go_back(api, endings, budget, states, held):
    walk = Walk(api, endings, max_failures=budget)
    assert (walk.states, list(walk.held), bool(walk.report["stopped"])) == (states, held, "postponed" in states)


def test_the_gate_wants_the_new_versions_only_of_a_machine_that_was_changed(api):
    walk = Walk(api, {("b", "verify"): BROKEN, ("c", "change"): {"declined": "no reboot"}})
    assert walk.taken["b"] == [("change", PATCH), ("verify", PATCH), ("roll_back", None), ("recheck", None)]
    assert walk.taken["c"] == [("change", PATCH), ("verify", None)]


def test_a_node_that_cannot_go_back_says_both_reasons(api):
    walk = Walk(api, {("a", "verify"): BROKEN, ("a", "roll_back"): {"failure": {"msg": "no package"}}})
    assert walk.held == {"a": "failed: no card answers It stays held, since going back failed too: no package"}


def test_a_rollout_that_has_lost_its_lock_takes_nothing_back(api):
    walk = Walk(api, {("a", "verify"): OUSTED})
    assert ([step for step, _ in walk.taken["a"]], list(walk.held)) == (["change", "verify"], ["a"])

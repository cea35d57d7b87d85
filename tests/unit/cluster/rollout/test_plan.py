"""The decisions of a rollout, on made-up surveys."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout import plan, progress

OLD, PATCH, MINOR = "v1.35.3+k3s1", "v1.35.4+k3s1", "v1.36.4+k3s1"
RELEASE = "0.2.0+aaaaaaaa"
SETTINGS = {
    "max_unavailable": 2,
    "max_failures": 0,
    "drain_timeout": 60,
    "timeout": 60,
    "stop_vms": "false",
    "probe_image": "probe",
    "servers": ["hub"],
    "limited": False,
    "check_mode": False,
    "driver": {},
}


def driver(branch=620):
    target = {"source": "nvidia", "branch": branch, "flavor": "open", "version": ""}
    return {"from": "595.58.03", "to": str(branch), "target": target}


class Fleet:
    def __init__(self, *names, k3s="", **survey):
        self.hosts, self.nodes = {}, {}
        self.add("hub", role="server", wanted_k3s=k3s)
        for name in names:
            self.add(name, wanted_k3s=k3s, **survey)

    def add(self, name, **survey):
        quiet = dict.fromkeys(("in_use", "obstacle", "reboot", "wanted_k3s"), "")
        found = {"node_name": name, "role": "agent", "lent": False, "unfinished": False, "may_reboot": False, **quiet}
        found |= {"versions": {"k3s": OLD, "gpufleet": RELEASE}, "driver": None, "notes": [], "problems": []}
        self.hosts[name] = {"name": "", "driver": {}, "survey": found | survey}
        node = {"ready": True, "server": survey.get("role") == "server", "lent": False, "holds": [], "kubelet": OLD}
        self.nodes[name] = node | {"driver_choices": {}, "notice": None, "notice_done": False}

    def survey(self, name):
        return self.hosts[name]["survey"]

    def plan(self, **settings):
        cluster = {"nodes": self.nodes, "versions": {"k3s": OLD, "gpufleet": RELEASE}, "kubevirt": None}
        return plan.make(self.hosts, cluster, SETTINGS | settings, RELEASE)

    def row(self, name, **settings):
        return next(row for row in self.plan(**settings)["nodes"] if row["node"] == name)

    def refusal(self, **settings):
        return " ".join(f"{each['code']} {each['message']}" for each in self.plan(**settings)["problems"])


def ended(**states):
    return {host: {"state": state, "reason": "why"} for host, state in states.items()}


def test_a_fleet_that_is_current_gets_no_turn_and_no_snapshot():
    made = Fleet("a", "b").plan()
    assert ({row["state"] for row in made["nodes"]}, made["snapshot"], made["problems"]) == ({"current"}, False, [])


@pytest.mark.parametrize(
    ("survey", "drain"),
    [
        ({"k3s": PATCH}, False),
        ({"k3s": MINOR}, True),
        ({"driver": driver()}, True),
        ({"versions": {"k3s": OLD, "gpufleet": "0.1.0+bbbbbbbb"}}, False),
    ],
)
def test_only_a_driver_or_a_minor_version_drains(survey, drain):
    fleet = Fleet("a", **survey)
    assert (fleet.row("a")["state"], fleet.row("a")["drain"], fleet.row("hub")["drain"]) == ("pending", drain, False)


def test_nodes_follow_the_first_server():
    fleet = Fleet("a")
    fleet.survey("hub")["wanted_k3s"] = MINOR
    assert fleet.row("a")["changes"] == {"k3s": {"from": OLD, "to": MINOR}}


@pytest.mark.parametrize(
    ("host", "survey", "reason"),
    [
        ("hub", {"wanted_k3s": "v1.35.2+k3s1"}, "is installed"),
        ("hub", {"wanted_k3s": "v1.37.0+k3s1"}, "is installed"),
        ("a", {"wanted_k3s": "v1.35.3+k3s2"}, "newer than"),
        ("a", {"versions": {"k3s": OLD, "gpufleet": "0.10.0+bbbbbbbb"}}, "cannot go back"),
    ],
)
def test_downgrades_and_skew_are_refused_up_front(host, survey, reason):
    fleet = Fleet("a")
    fleet.survey(host).update(survey)
    assert reason in fleet.refusal()


def test_servers_do_not_leave_a_switched_off_node_too_far_behind():
    fleet = Fleet("a", "b", k3s=MINOR)
    fleet.hosts["b"]["survey"], fleet.nodes["b"]["kubelet"] = {"unreachable": True}, "v1.33.1+k3s1"
    assert not fleet.refusal()
    fleet.nodes["b"]["kubelet"] = "v1.32.1+k3s1"
    assert "version_skew b runs" in fleet.refusal()


def test_no_node_passes_a_server_that_is_down_or_outside_the_limit():
    fleet = Fleet("a", k3s=PATCH)
    fleet.add("second", role="server")
    fleet.hosts["second"]["survey"] = {"unreachable": True}
    assert "server_left_out" in fleet.refusal(servers=["hub", "second"])
    del fleet.hosts["second"]
    assert "The server second runs" in fleet.refusal(servers=["hub", "second"], limited=True)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ({"unreachable": True}, "offline"),
        ({"node_name": ""}, "not joined"),
        ({"msg": "no python"}, "no python"),
        ({"node_name": "b", "versions": 7}, "could not be read"),
    ],
)
def test_a_machine_with_no_usable_answer_is_skipped_and_the_rest_go_on(answer, reason):
    fleet = Fleet("a", "b", driver=driver())
    fleet.hosts["b"]["survey"] = answer
    assert (fleet.row("b")["state"], reason in fleet.row("b")["reason"], fleet.refusal()) == ("skipped", True, "")
    assert fleet.plan()["order"] == {"servers": [], "canaries": ["a"], "others": []}


def test_a_machine_cannot_pass_for_another_node():
    fleet = Fleet("a", "b", driver=driver())
    fleet.hosts["b"]["name"], fleet.survey("b")["node_name"] = "b", "a"
    assert (fleet.row("b")["state"], fleet.row("a")["host"]) == ("skipped", "a")


def test_an_owners_machine_is_skipped_for_what_would_refuse_the_operators():
    fleet = Fleet("a", versions={"k3s": MINOR, "gpufleet": RELEASE})
    assert fleet.refusal()
    fleet.nodes["a"]["lent"] = True
    assert (fleet.refusal(), fleet.row("a")["state"]) == ("", "skipped")


@pytest.mark.parametrize(
    ("lent", "allowed", "state"), [(False, True, "pending"), (False, False, "skipped"), (True, True, "skipped")]
)
def test_a_reboot_needs_consent_which_nobody_gives_for_an_owner(lent, allowed, state):
    fleet = Fleet("a", driver=driver(), reboot="the display uses the driver", may_reboot=allowed)
    fleet.nodes["a"]["lent"] = lent
    assert (fleet.row("a")["state"], fleet.row("a")["may_reboot"]) == (state, state == "pending")


def test_a_bare_server_is_refused_but_for_check_mode():
    hosts = {"hub": {"name": "", "driver": {}, "survey": {"node_name": ""}}}
    problems = [plan.make(hosts, {}, SETTINGS | {"check_mode": on}, RELEASE)["problems"] for on in (True, False)]
    assert [len(found) for found in problems] == [0, 1]


@pytest.mark.parametrize(("given", "room"), [("3", 3), ("50%", 2), ("1%", 1), (0, None), ("101%", None), (1.5, None)])
def test_max_unavailable_is_a_number_or_a_share(given, room):
    made = Fleet("a", "b", "c", "d").plan(max_unavailable=given)
    assert (None if made["problems"] else made["max_unavailable"]) == room


def test_each_driver_gets_a_canary_and_a_paused_or_lent_node_is_the_last_choice():
    fleet = Fleet("a", "b", "c", "d", driver=driver())
    fleet.nodes["a"]["holds"], fleet.nodes["b"]["lent"] = ["owner"], True
    fleet.survey("d")["driver"] = driver(580)
    assert fleet.plan()["order"] == {"servers": [], "canaries": ["c", "d"], "others": ["b", "a"]}


def test_nodes_that_an_earlier_run_left_held_go_first_even_if_they_are_done_or_not_ready():
    fleet = Fleet("a", "b", "c", driver=driver())
    fleet.nodes["b"]["holds"] = fleet.nodes["c"]["holds"] = ["upgrade"]
    fleet.survey("b")["driver"], fleet.nodes["c"]["ready"] = None, False
    assert fleet.plan()["order"] == {"servers": [], "canaries": ["c", "b"], "others": ["a"]}


def test_a_held_node_that_is_out_of_reach_uses_up_room():
    fleet = Fleet("a", "b", driver=driver())
    fleet.hosts["b"]["survey"], fleet.nodes["b"]["holds"] = {"unreachable": True}, ["upgrade"]
    assert ("no_room" in fleet.refusal(max_unavailable=1), fleet.refusal(max_unavailable=2)) == (True, "")


@pytest.mark.parametrize(
    ("outcomes", "budget", "stop"),
    [
        (ended(hub="failed"), 9, "the server hub"),
        (ended(hub="upgraded", a="rolled_back"), 9, "the canary a"),
        (ended(hub="upgraded", a="skipped", b="failed"), 9, "the canary b"),
        (ended(hub="upgraded", a="upgraded", b="rolled_back"), 0, "upgrade_max_failures (0)"),
        (ended(hub="upgraded", a="upgraded", b="rolled_back", c="started"), 1, "b, c failed"),
        (ended(hub="upgraded", a="upgraded", b="rolled_back", c="skipped"), 1, None),
    ],
)
def test_a_server_a_canary_or_the_budget_stops_it(outcomes, budget, stop):
    reason = progress.stop_reason(Fleet("a", "b", "c", k3s=PATCH).plan(max_failures=budget), outcomes)
    assert stop in reason if stop else not reason


def test_a_batch_waits_for_a_canary_and_for_no_machine_that_has_come_into_use():
    fleet = Fleet("a", "b", "c", "d", driver=driver())
    made, batch = fleet.plan(), {name: fleet.survey(name) for name in "bcd"}
    batch["b"]["in_use"] = "its owner is using a card"

    def going(outcomes):
        return [entry["node"] for entry in progress.turn(made, outcomes, batch)["going"]]

    assert (going(ended(a="skipped")), going(ended(a="upgraded"))) == (["c"], ["c", "d"])


def test_an_owner_out_of_reach_is_told_unless_the_rollout_has_stopped():
    fleet = Fleet("a", "home", k3s=PATCH)
    del fleet.hosts["home"]
    fleet.nodes["home"] |= {"lent": True, "driver_choices": {"flavor": "open"}}
    made = fleet.plan(driver={"branch": 620, "flavor": "auto"})

    told = progress.report(made, ended(hub="upgraded", a="upgraded"), False)["notices"]

    assert told == {"home": {"gpufleet": "0.2.0", "k3s": PATCH, "driver": {"branch": "620", "flavor": "open"}}}
    assert progress.report(made, ended(hub="upgraded", a="rolled_back"), False)["notices"] == {}


def test_a_machine_that_was_off_keeps_a_notice_until_a_rollout_has_reached_it():
    fleet = Fleet("a", "off", k3s=PATCH)
    fleet.nodes["off"]["ready"] = False
    report = progress.report(fleet.plan(), ended(hub="upgraded", a="upgraded"), False)
    assert (list(report["notices"]), report["notices"]["off"]["k3s"]) == (["off"], PATCH)
    assert report["nodes"]["off"]["warnings"] == ["off was not upgraded: it is offline."]

    fleet.nodes["off"] |= {"ready": True, "notice": report["notices"]["off"]}
    outcomes = ended(hub="upgraded", a="upgraded", off="upgraded")
    assert progress.report(fleet.plan(), outcomes, False)["notices"] == {"off": None}

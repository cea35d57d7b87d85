"""Where the plan of a maintenance differs from an upgrade's, and what it refuses of the operator's tasks."""

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout import progress
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout.maintain import MaintenancePlanner
from ansible_collections.gpufleet.core.plugins.plugin_utils import task_file

from tests.unit.cluster.rollout.test_plan import OLD, RELEASE, SETTINGS, Fleet, driver, ended


class Patched(Fleet):
    def add(self, name, **survey):
        super().add(name, **{"asked": True, "work": {"packages": "openssl"}, "kind": "debian 13 595", **survey})

    def plan(self, **settings):
        cluster = {"nodes": self.nodes, "versions": {"k3s": OLD, "gpufleet": RELEASE}, "kubevirt": None}
        return MaintenancePlanner(self.hosts, cluster, SETTINGS | settings, "").plan()


def test_each_kind_of_machine_has_a_canary_and_one_with_nothing_due_is_left_alone():
    fleet = Patched("a", "b", "c", "d")
    fleet.survey("c")["kind"], fleet.survey("d")["work"] = "ubuntu 24.04 595", {}
    assert fleet.plan()["order"] == {"servers": ["hub"], "canaries": ["a", "c"], "others": ["b"]}
    assert progress.line(fleet.row("a")) == "a: pending; packages openssl, with a drain"
    assert progress.stop_reason(fleet.plan(max_failures=9), ended(a="upgraded", c="failed")) == "the canary c failed"


def test_a_change_that_fails_is_not_taken_back_and_keeps_its_hold():
    fleet = Patched("a")
    (entry,) = progress.turn(fleet.plan(), {}, {"a": fleet.survey("a")})["going"]
    outcome = progress.step({**entry, "step": "change", "reason": ""}, failure={"msg": "No card answers."})
    assert (outcome["step"], outcome["state"], "stays held" in outcome["reason"]) == ("keep_hold", "failed", True)


def test_owners_keep_their_rights_and_their_notes_of_an_upgrade():
    fleet = Patched("busy", "boots", "home", may_reboot=True)
    fleet.survey("busy")["in_use"], fleet.survey("boots")["reboot"] = "its owner is using a card", "it is told to"
    del fleet.hosts["home"]
    for name in ("busy", "boots", "home"):
        fleet.nodes[name] |= {"lent": True, "notice": {"k3s": OLD}}
    assert [row["state"] for row in fleet.plan()["nodes"]] == ["pending", "skipped", "skipped", "skipped"]
    assert fleet.row("boots")["reason"].endswith("which only its owner may give")
    assert progress.report(fleet.plan(), ended(hub="upgraded"), False)["notices"] == {}


def test_neither_playbook_lifts_a_hold_that_the_other_has_left():
    patched, upgraded = Patched("a"), Fleet("a", in_maintenance=True)
    patched.nodes["a"]["holds"] = upgraded.nodes["a"]["holds"] = ["upgrade"]
    assert "the playbook upgrade finishes" in patched.row("a")["reason"]
    assert "the playbook maintain finishes" in upgraded.row("a")["reason"]
    patched.survey("a")["unfinished"], upgraded.survey("a")["driver"] = True, driver()
    assert (patched.row("a")["state"], upgraded.row("a")["state"]) == ("pending", "pending")


def test_no_server_is_taken_while_another_is_down():
    fleet = Patched("a")
    fleet.add("second", role="server")
    fleet.nodes["second"]["ready"] = False
    assert "server_left_out" in fleet.refusal(servers=["hub", "second"])
    del fleet.hosts["hub"]
    assert not fleet.refusal(servers=["hub", "second"], limited=True)


def test_a_run_that_names_no_work_is_refused():
    fleet = Patched()
    fleet.survey("hub").update(asked=False, work={})
    assert "nothing_asked" in fleet.refusal()


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("- {name: Note a reboot, command: touch /run/reboot-required}", None),
        ("- shell: last reboot | head; systemctl restart chrony", None),
        ("- meta: flush_handlers", None),
        ("- ansible.builtin.reboot:", "task_reboots"),
        ("- block: [{ping: }]\n  always: [{shell: 'sleep 2 && /sbin/shutdown -r now'}]", "task_reboots"),
        ("- ansible.builtin.command: {argv: [systemctl, --no-wall, reboot]}", "task_reboots"),
        ("- import_tasks: other.yml", "task_reboots"),
        ("- include_tasks: {file: tasks.yml}", None),
        ("- ansible.builtin.meta: end_host", "task_ends_play"),
        ("- {hosts: all, tasks: []}", "bad_setting"),
        ("", "bad_setting"),
        (None, "bad_setting"),
    ],
)
def test_tasks_that_would_get_round_the_checks_are_refused(tmp_path, text, code):
    (tmp_path / "other.yml").write_text("- reboot:")
    if text is not None:
        (tmp_path / "tasks.yml").write_text(text)
    found = task_file.problems(tmp_path / "tasks.yml", lambda file: yaml.safe_load(file.read_text()))
    assert [problem.code for problem in found] == [code] * bool(code)

"""Orders of events that are hard to bring about with a real run. The events are synthetic."""

import json

import pytest
import yaml

from gpufleet import FleetError, RunStatus
from gpufleet.api.collector import Collector
from gpufleet.api.job import Exit

KILLED = Exit(254, plays=1, fatal=False)
ENDED = Exit(0, plays=1, fatal=False)


def collect(*events, check=False):
    collector = Collector("site", check)
    collector.add({"event": "playbook_on_play_start", "event_data": {"play": "Play", "play_uuid": "1"}})
    for kind, data in events:
        collector.add({"event": kind, "event_data": {"host": "ws", "task": "Task", **data}})
    return collector


def test_a_cancel_that_came_after_the_end_changes_nothing():
    collector = collect(("runner_on_ok", {}), ("playbook_on_stats", {}))
    assert collector.result(KILLED, RunStatus.CANCELLED).ok


def test_a_host_cut_off_in_a_rescue_is_interrupted_and_keeps_its_changes():
    events = [
        ("runner_on_ok", {"res": {"changed": True, "changes": ["write a"]}}),
        ("runner_on_failed", {"res": {"msg": "No."}}),
        ("runner_on_start", {"task": "Rescue"}),
    ]
    host = collect(*events).result(KILLED, RunStatus.TIMED_OUT).hosts["ws"]
    assert (host.status, host.task, host.changes) == ("interrupted", "Rescue", ("write a",))


def test_ansible_being_killed_is_a_failure():
    result = collect(("runner_on_ok", {})).result(Exit(None, plays=1, fatal=False), None)
    assert (result.status, result.hosts["ws"].status, result.error) == ("failed", "interrupted", "Ansible was killed.")


def test_an_exit_code_that_no_host_explains_is_a_failure():
    result = collect(("runner_on_ok", {}), ("playbook_on_stats", {})).result(Exit(250, plays=1, fatal=False), None)
    assert not result.ok and "code 250" in result.summary


def test_a_crash_before_any_host_shows_its_last_lines():
    collector = Collector("site", False)
    collector.add({"event": "verbose", "stdout": "ModuleNotFoundError: No module named 'ansible'"})
    with pytest.raises(FleetError, match="No module named"):
        collector.result(Exit(1, plays=0, fatal=False), None)


@pytest.mark.parametrize(("answers", "expected"), [([True, None], True), ([True, False, None], False)])
def test_a_reboot_is_required_until_a_task_says_otherwise(answers, expected):
    events = [("runner_on_ok", {"res": {"reboot_required": answer}}) for answer in answers]
    assert collect(*events, ("playbook_on_stats", {})).result(ENDED, None).hosts["ws"].reboot_required is expected


def test_other_modules_may_use_our_keys_for_other_things():
    result = {"changed": True, "changes": {"a": 1}, "results": ["text"], "problems": ["x"], "warnings": None}
    host = collect(("runner_on_ok", {"res": result}), ("playbook_on_stats", {})).result(ENDED, None).hosts["ws"]
    assert (host.status, host.changes) == ("changed", ("Task",))


def test_summary_and_plain_data():
    problem = {"code": "a", "message": "B.", "fix": "C."}
    collector = collect(
        ("runner_on_ok", {"host": "hub", "res": {"changed": True}}),
        ("runner_on_failed", {"res": {"msg": "Two:\n- one\n- two", "problems": [problem]}}),
        ("playbook_on_stats", {"failures": {"ws": 1}}),
        check=True,
    )
    result = collector.result(Exit(2, plays=1, fatal=False), None)
    assert result.summary == 'site failed: 1 would change, 1 failed.\nws: failed at "Task": Two:\n  - one\n  - two'
    data = result.to_dict()
    assert yaml.safe_load(yaml.safe_dump(data)) == json.loads(json.dumps(data)) == data
    assert (data["version"], data["hosts"]["ws"]["problems"]) == (1, [problem])

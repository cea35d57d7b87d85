import json
import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpufleet import Fleet, FleetError, Output, PlayStarted, Problem, TaskFinished, TaskStarted

HELLO = [{"name": "Greet", "debug": {"msg": "hello"}}]
PROBLEM = {"code": "disk", "message": "The disk is full.", "fix": "Free 2 GiB."}


def on(host, **task):
    return {**task, "when": f"inventory_hostname == '{host}'"}


def statuses(result):
    return {name: host.status for name, host in result.hosts.items()}


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Hang:
    """A task that never ends. It leaves an orphan, a child in a session of its own, and one that ignores SIGTERM."""

    def __init__(self, folder, stubborn=False):
        self.file = folder / "pids"
        last = "trap '' TERM; " if stubborn else ""
        script = (
            f"(sleep 600 & echo $! > {self.file}.new); "
            + ("setsid " if stubborn else "")
            + f"sleep 600 & {last}echo $! $$ >> {self.file}.new; mv {self.file}.new {self.file}; exec sleep 600"
        )
        self.task = {"name": "Hang", "shell": script}

    def pids(self):
        eventually(self.file.exists)
        pids = self.file.read_text().split()
        assert len(pids) == 3
        return pids


def test_each_host_gets_its_own_result(fleet_of, playbook, scratch):
    failure = {"msg": "No room.", "problems": [PROBLEM], "changed": True, "changes": ["half"], "reboot_required": True}
    tasks = [
        on("busy", name="Install", report={"result": {"changed": True, "changes": ["install a"]}, "warn": "Old."}),
        on("bad", name="Check", report={"result": failure}),
        on("rescued", block=[{"fail": None}], rescue=HELLO),
        on("ignored", name="Try", fail=None, ignore_errors=True),
        on("gone", name="Ping", ping=None),
        on("looped", name="Loop", fail={"msg": "no {{ item }}"}, loop=["x", "y"]),
    ]
    # A stand-in for an SSH client that cannot connect.
    client = scratch.parent / "ssh"
    client.write_text("#!/bin/sh\ntest -t 0 || cat >/dev/null\necho 'No route to host' >&2; exit 255\n")
    client.chmod(0o755)
    hosts = dict.fromkeys(["idle", "busy", "bad", "rescued", "ignored", "looped"])
    hosts["gone"] = {"ansible_connection": "ssh", "ansible_ssh_executable": client}
    events = []

    result = fleet_of(hosts).run(playbook({"name": "First", "tasks": tasks}, HELLO), on_event=events.append)

    assert statuses(result) == {
        "idle": "ok",
        "busy": "changed",
        "bad": "failed",
        "rescued": "ok",
        "ignored": "ok",
        "gone": "unreachable",
        "looped": "failed",
    }
    assert (result.status, result.ok, bool(result), result.error) == ("failed", False, False, "")
    busy, bad = result.hosts["busy"], result.hosts["bad"]
    assert (busy.changes, busy.warnings, busy.reboot_required) == (("install a",), ("Old.",), False)
    assert (bad.task, bad.message, bad.changes, bad.reboot_required) == ("Check", "No room.", ("half",), True)
    assert bad.problems == (Problem(**PROBLEM),)
    assert result.hosts["looped"].message == "no x\nno y"
    assert 'bad: failed at "Check": No room.' in result.summary
    assert "gone: unreachable" in result.summary and "No route to host" in result.summary
    assert PlayStarted(play="First") in events
    assert TaskStarted(host="idle", task="Greet", action="ansible.builtin.debug") in events
    assert [e.status for e in events if isinstance(e, TaskFinished) and e.host == "ignored"].count("ignored") == 1
    assert any(isinstance(event, Output) and "PLAY RECAP" in event.text for event in events)
    assert list(scratch.glob("gpufleet-*")) == []


def test_check_mode_diff_and_limit(fleet_of, playbook, tmp_path):
    copy = {"content": "new text\n", "dest": f"{tmp_path}/{{{{ inventory_hostname }}}}.txt"}
    fleet, play = fleet_of("a", "b"), playbook([{"name": "Write", "copy": copy}], {"hosts": "absent", "tasks": HELLO})

    plan = fleet.run(play, check=True, diff=True, limit=["a"])
    assert statuses(plan) == {"a": "changed"} and plan.ok and plan.check
    assert "+new text\n" in plan.hosts["a"].diff
    assert list(tmp_path.glob("*.txt")) == []

    assert fleet.run(play, limit="a").hosts["a"].changes == plan.hosts["a"].changes == ("Write",)
    assert statuses(fleet.run(play)) == {"a": "ok", "b": "changed"}


@pytest.mark.parametrize(
    "plays",
    [
        [HELLO, {"hosts": "bad", "tasks": [{"fail": None}]}, HELLO],
        [{"any_errors_fatal": True, "tasks": [on("bad", fail=None), *HELLO]}],
        [[*HELLO, {"fail": None, "run_once": True}, *HELLO]],
    ],
    ids=["a play with no host left", "any_errors_fatal", "run_once"],
)
def test_a_host_whose_plays_were_dropped_is_not_ok(fleet_of, playbook, plays):
    result = fleet_of("bad", "good").run(playbook(*plays))
    assert statuses(result) == {"good": "interrupted", "bad": "failed"}


def test_a_failure_in_the_last_play_cuts_nobody_off(fleet_of, playbook):
    play = playbook({"serial": 1, "tasks": HELLO}, {"hosts": "bad", "tasks": [{"fail": None}]})
    assert statuses(fleet_of("good", "bad").run(play)) == {"good": "ok", "bad": "failed"}


def test_an_error_of_ansible_itself_is_a_failure(fleet_of, playbook):
    result = fleet_of("a").run(playbook(HELLO, {"hosts": "{{ undefined_name }}", "tasks": HELLO}))
    assert (result.status, statuses(result)) == ("failed", {"a": "interrupted"})
    assert "undefined_name" in result.error and "undefined_name" in result.summary


@pytest.mark.parametrize(
    ("name", "text", "limit", "expected"),
    [
        ("hosts.yml", "all:\n  vars: {ansible_password: hunter2}\n  hosts: [a\n", None, "hosts.yml"),
        ("hosts.ini", "", None, "no host"),
        ("hosts.ini", "[others]\na\n", None, "no host in the groups"),
        ("hosts.ini", "[machines]\na\n", "typo", "typo"),
        ("hosts.ini", "[machines]\na\n", "a,typo", "typo"),
        ("hosts.ini", "[machines]\na\n", "all,!typo", "typo"),
    ],
)
def test_a_run_that_reaches_no_host_is_an_error(playbook, tmp_path, scratch, name, text, limit, expected):
    (tmp_path / name).write_text(text)
    with pytest.raises(FleetError, match=expected) as raised:
        Fleet(tmp_path / name).run(playbook({"hosts": "machines", "tasks": HELLO}), limit=limit)
    assert "hunter2" not in str(raised.value)
    assert list(scratch.glob("gpufleet-*")) == []


def test_several_inventories_must_all_parse(playbook, tmp_path):
    first, second = tmp_path / "one two.ini", tmp_path / "second.yml"
    first.write_text("a\n")
    second.write_text("all: {hosts: {b: }}\n")
    assert set(Fleet([first, str(second)]).run(playbook(HELLO)).hosts) == {"a", "b"}
    second.write_text("all: {hosts: {b: \n")
    with pytest.raises(FleetError, match=r"second\.yml"):
        Fleet([first, second]).run(playbook(HELLO))


def test_outside_text_is_never_a_template(fleet_of, playbook, tmp_path):
    texts = ["{{ 6 * 7 }}", "{% raw %}", "no", "570.10", 'é "q" \\n', "{'a': 1}"]
    fleet = fleet_of({"a": {"own": texts}}, variables={"shared": {"deep": texts}, "given": "loses", "flag": False})
    copy = {"content": "{{ [own, shared.deep, given, flag] | to_json }}", "dest": str(tmp_path / "seen")}
    assert fleet.run(playbook([{"copy": copy}]), variables={"given": texts[0]})
    assert json.loads((tmp_path / "seen").read_text()) == [texts, texts, texts[0], False]


def test_secrets_stay_out_of_the_process_list_and_the_artifacts(fleet_of, playbook, tmp_path, scratch, monkeypatch):
    secrets = {name: os.urandom(8).hex() for name in ("variable", "inventory", "environment")}
    monkeypatch.setenv("CLOUD_TOKEN", secrets["environment"])
    fleet = fleet_of(
        {"a": {"own": secrets["inventory"]}}, variables={"token": secrets["variable"]}, artifacts=tmp_path / "kept"
    )
    tasks = [
        {"set_fact": {"copy": "{{ token }}", "cacheable": True}, "no_log": True},
        {"report": {"result": {"value": "{{ token }}{{ own }}"}}, "no_log": True},
        {"name": "Look", "ping": None},
    ]
    holders, command_lines = {}, []

    def read(path):
        try:
            return path.read_bytes()
        except OSError:
            return b""

    def look(event):
        if isinstance(event, TaskStarted) and event.task == "Look":
            command_lines.extend(map(read, Path("/proc").glob("[0-9]*/cmdline")))
            for file in scratch.rglob("*"):
                if any(secret.encode() in read(file) for secret in secrets.values()):
                    holders[file.name] = stat.S_IMODE(file.stat().st_mode)

    result = fleet.run(playbook(tasks), verbosity=3, on_event=look)

    assert result.ok and any(b"launch.py" in line for line in command_lines)
    assert holders == {"variables.json": 0o600, "inventory.json": 0o600}
    kept = {file.name: file.read_bytes() for file in result.artifacts.iterdir()}
    assert set(kept) == {"output.log", "result.json"} and b"PLAY RECAP" in kept["output.log"]
    assert json.loads(kept["result.json"]) == result.to_dict()
    assert stat.S_IMODE(result.artifacts.stat().st_mode) == 0o700
    for text in (*kept.values(), *command_lines, repr(result).encode()):
        assert not any(secret.encode() in text for secret in secrets.values())
    assert list(scratch.glob("gpufleet-*")) == []


def test_cancel_ends_the_whole_process_tree(fleet_of, playbook, tmp_path, scratch):
    hang = Hang(tmp_path, stubborn=True)
    with fleet_of("a", "b", "c").start(playbook([on("c", fail=None), on("a", **hang.task), *HELLO])) as run:
        pids = hang.pids()
        with pytest.raises(TimeoutError):
            run.wait(0.01)
        assert not run.done and all(map(alive, pids))
        run.cancel()
        result = run.wait()
    assert not any(map(alive, pids))
    assert (result.status, statuses(result)) == ("cancelled", {"a": "interrupted", "b": "interrupted", "c": "failed"})
    assert result.hosts["a"].task == "Hang"
    assert list(scratch.glob("gpufleet-*")) == []


def test_a_timeout_is_no_success(fleet_of, playbook):
    result = fleet_of("a").run(playbook([{"command": "sleep 600"}]), timeout=3)
    assert result.status == "timed_out" and not any(host.ok for host in result.hosts.values())
    assert "timed out" in result.summary


def test_a_run_can_be_cancelled_at_once(fleet_of, playbook, scratch):
    run = fleet_of("a").start(playbook([{"command": "sleep 600"}]))
    run.cancel()
    assert run.wait().status == "cancelled"
    assert list(scratch.glob("gpufleet-*")) == []


def test_an_exception_in_the_handler_cancels_the_run(fleet_of, playbook):
    def handler(event):
        if isinstance(event, TaskStarted):
            raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        fleet_of("a").run(playbook([{"command": "sleep 600"}]), on_event=handler)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_run_ends_with_its_caller(playbook, tmp_path, scratch, number):
    hang = Hang(tmp_path)
    program = (
        "import gpufleet, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "gpufleet.Fleet.local().run(sys.argv[1])"
    )
    with subprocess.Popen([sys.executable, "-c", program, playbook([hang.task])], stderr=subprocess.DEVNULL) as caller:
        try:
            pids = hang.pids()
        finally:
            caller.send_signal(number)
    assert caller.returncode == -number
    eventually(lambda: not any(map(alive, pids)) and not list(scratch.glob("gpufleet-*")))


def test_a_prompt_does_not_wait(fleet_of, playbook):
    fleet = fleet_of("a", environment={"ANSIBLE_BECOME_ASK_PASS": "true"})
    assert fleet.run(playbook([{"pause": {"prompt": "Well?"}}]), timeout=60).ok


def test_the_users_configuration_holds_but_our_collection_wins(fleet_of, playbook, tmp_path, monkeypatch):
    for name in ("gpufleet/core", "other/tools"):
        filters = tmp_path / "installed/ansible_collections" / name / "plugins/filter"
        filters.mkdir(parents=True)
        (filters / "mark.py").write_text("class FilterModule:\n    def filters(self): return {'mark': str}\n")
    (tmp_path / "ansible.cfg").write_text("[defaults]\ncollections_path = installed\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ANSIBLE_HOST_KEY_CHECKING", raising=False)
    checks = [
        "'other.tools.mark' is filter",
        "'gpufleet.core.mark' is not filter",
        "lookup('config', 'HOST_KEY_CHECKING')",
    ]
    result = fleet_of("a").run(playbook([{"assert": {"that": checks}}]))
    assert result.ok, result.summary


def test_a_local_run_needs_nothing_from_its_surroundings(playbook, tmp_path, scratch, monkeypatch):
    (tmp_path / "home").mkdir()
    (tmp_path / "ansible.cfg").write_text("not a configuration")
    monkeypatch.chdir(tmp_path)
    surroundings = {"PATH": "/usr/bin:/bin", "LC_ALL": "xx_XX", "JOB_ID": "a-1", "ANSIBLE_STRATEGY": "absent"}
    for name, value in {**surroundings, "HOME": str(tmp_path / "home")}.items():
        monkeypatch.setenv(name, value)
    checks = [f"ansible_python_interpreter == '{sys.executable}'", "group_names == ['gpufleet_nodes']"]
    result = Fleet.local().run(playbook([{"ping": None}, {"assert": {"that": checks}}]))
    assert statuses(result) == {"localhost": "ok"}, result.summary
    assert list((tmp_path / "home").iterdir()) == []

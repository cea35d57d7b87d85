"""The command's own decisions. A stand-in takes the place of Fleet, so no playbook runs."""

import codecs
import json
import os

import pytest

from gpufleet import HostResult, HostStatus, Output, Result, RunStatus, TaskFinished, TaskStarted, TaskStatus
from gpufleet.cli.node import prepare as node_prepare

REBOOT = {
    "status": HostStatus.FAILED,
    "reboot_required": True,
    "message": "A reboot is needed: nouveau holds a card. Ansible runs on this very machine.",
}


class StandInFleet:
    def __init__(self):
        self.checks = []
        self.variables = None
        self.outcome = {True: {}, False: {}}

    def local(self, variables):
        self.variables = variables
        return self

    def prepare(self, check, on_event, **_):
        self.checks.append(check)
        if isinstance(self.outcome[check], BaseException):
            raise self.outcome[check]
        task = {"host": "localhost", "task": "Install the driver", "action": "gpufleet.core.nvidia_driver"}
        on_event(TaskStarted(host="localhost", task="Validating", action="ansible.builtin.validate_argument_spec"))
        on_event(TaskStarted(**task))
        on_event(Output(text="TASK [raw]"))
        on_event(TaskFinished(**task, status=TaskStatus.CHANGED, warnings=("Mind \x1b[2J this.",)))
        fields = {"status": HostStatus.CHANGED, "changes": ("install a", "write /b"), **self.outcome[check]}
        host = HostResult(name="localhost", **fields)
        status = RunStatus.SUCCEEDED if host.ok else RunStatus.FAILED
        return Result(playbook="prepare", status=status, check=check, hosts={"localhost": host})


@pytest.fixture(autouse=True)
def fleet(monkeypatch, host):
    fleet = StandInFleet()
    monkeypatch.setattr(node_prepare, "Fleet", fleet)
    monkeypatch.setattr(node_prepare, "Host", lambda: host)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    host.on("systemctl reboot")
    return fleet


@pytest.fixture
def prepare(gpufleet):
    return lambda *arguments, **options: gpufleet("node", "prepare", *arguments, **options)


def test_it_needs_root(prepare, fleet, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    done = prepare("--yes")
    assert (done.code, fleet.checks) == (1, []) and "sudo" in done.err


def test_without_a_terminal_it_neither_asks_nor_runs(prepare, fleet):
    done = prepare()
    assert (done.code, fleet.checks) == (1, []) and "--yes" in done.err


@pytest.mark.parametrize(
    ("typed", "agreed"), [(" Y\n", True), ("yes\n", True), ("\n", False), ("", False), ("yet\n", False)]
)
def test_at_a_terminal_it_shows_the_plan_and_asks(prepare, fleet, typed, agreed):
    done = prepare(typed=typed)
    assert "- install a\n- write /b\n" in done.err
    assert (done.code, fleet.checks) == ((0, [True, False]) if agreed else (1, [True]))


def test_a_refused_plan_is_not_offered(prepare, fleet):
    fleet.outcome[True] = {"status": HostStatus.FAILED, "task": "Check", "message": "No card.", "changes": ()}
    done = prepare(typed="y\n")
    assert (done.code, fleet.checks) == (1, [True])
    assert "No card." in done.err and "Go ahead" not in done.err


def test_dry_run_beats_yes_and_reboot(prepare, fleet, host):
    fleet.outcome[True] = {"reboot_required": True}
    done = prepare("--dry-run", "--yes", "--reboot")
    assert (done.code, done.out, fleet.checks, host.commands) == (0, "install a\nwrite /b\n", [True], [])
    assert "2 changes. The machine would then need a reboot." in done.err


def test_progress_is_in_words_on_stderr_and_data_on_stdout(prepare):
    done = prepare("--yes", "-o", "json")
    assert json.loads(done.out)["hosts"]["localhost"]["changes"] == ["install a", "write /b"]
    assert "  Install the driver ... changed\n" in done.err and r"Mind \x1b[2J this." in done.err
    assert "TASK" not in done.err and "Validating" not in done.err
    assert "TASK [raw]" in prepare("--yes", "-v").err


@pytest.mark.parametrize(("flags", "code", "commands"), [((), 1, []), (("--reboot",), 0, ["systemctl reboot"])])
def test_a_reboot_needs_its_own_consent(prepare, fleet, host, flags, code, commands):
    fleet.outcome[False] = REBOOT
    done = prepare("--yes", *flags)
    assert (done.code, host.commands) == (code, commands)
    assert "nouveau holds a card" in done.err and "rerun continues" in done.err and "is prepared" not in done.err


def test_a_reboot_that_fails_is_a_failure(prepare, fleet, host):
    fleet.outcome[False] = REBOOT
    host.on("systemctl reboot", code=1, err="Operation inhibited")
    done = prepare("--yes", "--reboot")
    assert done.code == 1 and "inhibited" in done.err


@pytest.mark.parametrize(("outcome", "code"), [({}, 0), ({"status": HostStatus.FAILED, "message": "No."}, 1)])
def test_no_reboot_unless_one_is_needed(prepare, fleet, host, outcome, code):
    fleet.outcome[False] = outcome
    assert (prepare("--yes", "--reboot").code, host.commands) == (code, [])


def test_ctrl_c_says_how_to_go_on(prepare, fleet):
    fleet.outcome[False] = KeyboardInterrupt()
    done = prepare("--yes")
    assert done.code == 1 and "again to continue" in done.err


def test_options_win_over_variables_and_later_ones_over_earlier(prepare, fleet):
    variables = ["nvidia_driver_branch=535", "runtime_wheelhouse=/a", "runtime_wheelhouse=/b c?d=e"]
    variables += ['{"nvidia_driver_timeout": 5}', "gpufleet_allow_reboot=false"]
    options = ("--branch", "580", "--flavor", "open", "--source", "nvidia")
    assert prepare("--yes", *options, *(f"-e{variable}" for variable in variables)).code == 0
    assert fleet.variables == {
        "nvidia_driver_branch": "580",
        "nvidia_driver_flavor": "open",
        "nvidia_driver_source": "nvidia",
        "nvidia_driver_timeout": 5,
        "runtime_wheelhouse": "/b c?d=e",
        "gpufleet_allow_reboot": False,
        "nvidia_driver_allow_reboot": False,
    }


@pytest.mark.parametrize(
    "content",
    [
        b"runtime_wheelhouse: /srv/wheels  \r\n",
        codecs.BOM_UTF8 + b"---\nruntime_wheelhouse: /srv/wheels",
        "runtime_wheelhouse: /srv/wheels\r\n".encode("utf-16"),
        codecs.BOM_UTF8 + b'{\r\n\t"runtime_wheelhouse":\t"\\/srv/wheels"\r\n}',
    ],
)
def test_files_as_people_save_them(prepare, fleet, tmp_path, content):
    (tmp_path / "vars").write_bytes(content)
    assert prepare("--yes", "-e", f"@{tmp_path}/vars").code == 0
    assert fleet.variables["runtime_wheelhouse"] == "/srv/wheels"


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("secret", "KEY=VALUE"),
        ("runtime_wheelhous=secret", "Did you mean runtime_wheelhouse?"),
        ("runtime_wheelhouse=secret nvidia_driver_branch=580", "its own -e"),
        ("gpufleet_allow_reboot=yes", "--reboot"),
        ("gpufleet_allow_reboot=maybe", "not a boolean"),
        ("@/absent", "cannot be read"),
        (b"runtime_wheelhouse: secret\nruntime_wheelhouse: b\n", "line 2: 'runtime_wheelhouse' is given twice"),
        (b"runtime_wheelhouse: secret: b\n", "line 1"),
        (b"runtime_wheelhouse: !vault secret\n", "not plain YAML"),
        (b"runtime_wheelhouse=secret\n", "does not map"),
        (b"runtime_wheelhouse: \xe9secret\n", "UTF-8"),
        (b"$ANSIBLE_VAULT;1.1;AES256\n3132", "encrypted"),
    ],
)
def test_bad_variables_are_wrong_usage(prepare, fleet, tmp_path, argument, expected):
    if isinstance(argument, bytes):
        (tmp_path / "vars").write_bytes(argument)
        argument = f"@{tmp_path}/vars"
    done = prepare("--yes", "-e", argument)
    assert (done.code, fleet.checks) == (2, [])
    assert expected in done.err and "secret" not in done.err.replace(str(tmp_path), "")

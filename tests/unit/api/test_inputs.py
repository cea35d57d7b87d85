import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

import gpufleet
from gpufleet import Fleet, FleetError
from gpufleet.api import fleet as fleet_module
from gpufleet.api import inputs

INVENTORY = {"gpufleet_nodes": {"hosts": {"ws": None}}}


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that fleets would have started."""
    started = []

    class Recorded:
        def __init__(self, job, *_):
            started.append(job)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def wait(self):
            pass

    monkeypatch.setattr(fleet_module, "Run", Recorded)
    return started


def text(value):
    return {"__ansible_unsafe": value}


def test_all_text_is_marked_as_data():
    given = {"a": "{{ x }}", "b": [{"c": Path("/d")}, (1, 2.5, True, None)]}
    assert inputs.variables_data(given) == {"a": text("{{ x }}"), "b": [{"c": text("/d")}, [1, 2.5, True, None]]}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"a": {"__ansible_vault": "secret"}}, "plain text"),
        ({"a": {"{{ x }}": "secret"}}, "plain text"),
        ({"a": {1: "secret"}}, "not text"),
        ({"a": [b"secret"]}, r"variables\.a\[0\] is of type bytes"),
        ({"a": date(2026, 1, 1)}, "in quotes"),
        ({"a-b": "secret"}, "not a variable's name"),
        ("a=secret", "Give a mapping"),
    ],
)
def test_bad_variables_are_refused_without_their_values(variables, expected):
    with pytest.raises(FleetError, match=expected) as raised:
        Fleet(INVENTORY, variables=variables)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("inventory", "expected"),
    [
        ({"g": {"host": {"ws": None}}}, "hosts, vars and children"),
        ({"all": {"children": {"g": {"hosts": ["ws"]}}}}, r"inventory\.all\.children\.g\.hosts is of type list"),
        ({"g": {"hosts": {"ws ": None}}}, "no spaces"),
        ({"g": {"hosts": {"-v": None}}}, "leading dash"),
        ({"g": {"hosts": {"{{x}}": None}}}, "plain text"),
        ({"g": {"hosts": {7: None}}}, "in quotes"),
        ("", "No inventory"),
        ([], "No inventory"),
        ("absent.yml", "does not exist"),
        ([__file__, "absent.yml"], "does not exist"),
    ],
)
def test_bad_inventories_are_refused(inventory, expected):
    with pytest.raises(FleetError, match=expected):
        Fleet(inventory)


@pytest.mark.parametrize(
    ("playbook", "options", "expected"),
    [
        *(("site", {"limit": limit}, "limit is empty") for limit in ("", " ", ",", ":", [], [""], ["ws", ""])),
        *(("site", {"timeout": timeout}, "timeout") for timeout in (0, -1, float("nan"))),
        ("sight", {}, "prepare, .*site"),
        ("absent.yml", {}, "does not exist"),
    ],
)
def test_bad_options_start_nothing(jobs, playbook, options, expected):
    with pytest.raises(FleetError, match=expected):
        Fleet(INVENTORY).start(playbook, **options)
    assert jobs == []


def test_a_mistyped_option_starts_nothing(jobs):
    with pytest.raises(TypeError, match="dry_run"):
        Fleet(INVENTORY).site(dry_run=True)
    assert jobs == []


def test_a_maintenance_gets_its_file_by_a_whole_path_and_leaves_the_rest_to_the_inventory(jobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Fleet(INVENTORY).maintain(tasks="patch.yml", job_timeout=0)
    assert set(jobs[0].variables) == {"maintain_tasks", "upgrade_job_timeout"}
    assert str(tmp_path / "patch.yml") in str(jobs[0].variables["maintain_tasks"])


def test_every_playbook_has_its_method(jobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fleet = Fleet(INVENTORY, variables={"a": 1, "b": 1})
    fleet.kubeconfig("admin.conf", variables={"b": 2})
    fleet.prepare(limit=["ws", " hub"], check=True)
    fleet.site()
    assert [job.playbook for job in jobs] == [f"gpufleet.core.{name}" for name in ("kubeconfig", "prepare", "site")]
    assert [file.stem for file in inputs.COLLECTION.glob("playbooks/*.yml") if not hasattr(Fleet, file.stem)] == []
    assert jobs[0].variables == {"a": 1, "b": 2, "k3s_kubeconfig_dest": text(str(tmp_path / "admin.conf"))}
    assert (jobs[1].limit, jobs[1].check, jobs[2].limit, jobs[2].check) == ("ws,hub", True, None, False)
    assert jobs[2].variables == {"a": 1, "b": 1}


@pytest.mark.parametrize("server", [False, True])
def test_the_local_machine_is_a_server_only_on_request(jobs, server):
    Fleet.local(server=server).start("site")
    assert list(jobs[0].inventory["gpufleet_nodes"]["hosts"]) == ["localhost"]
    assert bool(jobs[0].inventory["gpufleet_servers"]["hosts"]) == server


def test_an_unusable_artifacts_folder_is_refused():
    with pytest.raises(FleetError, match="Artifacts cannot be kept"):
        Fleet(INVENTORY, artifacts=Path(__file__) / "below").start("site")


def test_the_public_names_exist_and_load_on_first_use():
    assert gpufleet.__all__ == sorted([*gpufleet.api.__all__, "Jobs", "Vms"])
    assert all(getattr(gpufleet, name) for name in gpufleet.__all__)
    script = "import gpufleet, sys; print(*sys.modules); import gpufleet.cli; print(*sys.modules)"
    lines = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    package, command = (set(line.split()) for line in lines.splitlines())
    assert "typer" not in package
    assert not command & {"gpufleet.api", "ansible", "ansible_runner", "yaml", "rich.console", "lightkube", "grpc"}

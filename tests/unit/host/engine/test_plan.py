import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import as_bool, as_text, as_url
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import MANIFEST, Manifest, host_lock

RUNNING = "LoadState=loaded\nUnitFileState=enabled\nActiveState=active"


def configured(host, text="new"):
    plan = host.plan()
    plan.file("/etc/app/config", text, 0o600, triggers=["app.service"])
    plan.service("app.service")
    return plan


def summaries(plan):
    return [step.summary for step in plan.steps]


def test_planning_changes_nothing_and_a_second_plan_is_empty(host):
    host.on("systemctl", RUNNING)
    plan = configured(host)
    assert summaries(plan) == ["write /etc/app/config", "restart app.service"]
    assert host.names("/") == []
    plan.apply()
    assert host.path("/etc/app/config").stat().st_mode & 0o777 == 0o600
    assert summaries(configured(host)) == []


def test_a_run_that_dies_after_the_write_still_owes_the_restart(host):
    host.on("systemctl", RUNNING)
    configured(host).steps[0].apply()
    assert summaries(configured(host)) == ["restart app.service"]


def test_the_first_content_is_kept_through_later_changes(host):
    host.on("systemctl", RUNNING)
    host.put("/etc/app/config", "the owner's")
    configured(host, "one").apply()
    configured(host, "two").apply()
    assert [host.read(f"/var/lib/gpufleet/backups/{name}") for name in host.names("/var/lib/gpufleet/backups")] == [
        "the owner's"
    ]


def test_a_secret_has_no_diff(host):
    plan = host.plan()
    plan.file("/etc/key", "hunter2", secret=True)
    assert "hunter2" not in json.dumps(plan.diff())


def test_only_our_own_files_are_withdrawn(host):
    host.put("/etc/theirs")
    plan = host.plan()
    plan.put("/etc/ours", b"")
    plan.withdraw("/etc/theirs")
    plan.withdraw("/etc/ours")
    assert [step.summary for step in plan.steps] == ["remove /etc/ours"]


def test_a_package_manager_that_claims_success_is_not_believed(host):
    host.on("apt-get")
    plan = host.plan()
    plan.packages(["tool"])
    with pytest.raises(FleetError, match="tool is not installed"):
        plan.apply()


def test_a_later_releases_manifest_is_left_alone(host):
    host.put(MANIFEST, text := '{"version": 99}')
    with pytest.raises(FleetError, match="newer"):
        Manifest(host)
    assert host.read(MANIFEST) == text


def test_two_runs_do_not_change_a_host_at_once(host):
    host.path("/run").mkdir()
    with host_lock(host), pytest.raises(FleetError, match="Another gpufleet run"), host_lock(host, timeout=0):
        pass


def test_text_is_read_as_the_boolean_that_it_names():
    assert [as_bool(text, "flag") for text in ("false", " No ", "0", False, "TRUE")] == [False] * 4 + [True]
    with pytest.raises(FleetError, match="flag is 'flase'"):
        as_bool("flase", "flag")


def test_a_line_break_cannot_reach_a_file():
    with pytest.raises(FleetError, match="line break"):
        as_text("a\nExecStart=b", "name")


def test_a_bad_url_is_refused_without_its_password():
    with pytest.raises(FleetError) as refusal:
        as_url("ftp://user:hunter2@mirror", "mirror")
    assert "hunter2" not in str(refusal.value)

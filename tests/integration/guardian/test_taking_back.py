"""The owner takes the machine back from a whole running guardian: with no room, no hub, or damaged files."""

# ruff: noqa: F811

import errno
import fcntl
import json
import os
import shutil
import signal
import subprocess

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.names import MIG_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle import local_pause
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import ADMITS_LABEL, LENT_LABEL

from gpufleet.cli.node import local_guardian, status
from gpufleet.guardian import store
from gpufleet.guardian.kubelet import job_monitor
from gpufleet.guardian.mig import nvml_mig
from gpufleet.guardian.owner import watcher
from tests.integration.guardian.test_commands import gpufleet, node  # noqa: F401
from tests.integration.guardian.test_owner import FIRST, IN_POD, POD, SECOND, UID

FIRST_KEPT = ["kept", "free", "free", "free"]


class Disk:
    """A small file system of its own under the guardian's state."""

    def __init__(self, folder):
        self.folder = folder

    def fill(self):
        with pytest.raises(OSError) as full, (self.folder / "filler").open("ab", buffering=0) as filler:
            for _ in range(1024):
                filler.write(bytes(1024))
        assert full.value.errno == errno.ENOSPC

    def remount(self, mode):
        return subprocess.run(["mount", "-o", f"remount,{mode}", self.folder], capture_output=True).returncode == 0


@pytest.fixture
def disk(machine, monkeypatch):
    folder = machine.host.path(settings.STATE_DIR).parent
    folder.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    monkeypatch.setattr(watcher, "IDLE_SECONDS", 0.05)
    monkeypatch.setattr(store, "RETRY_SECONDS", 0.05)
    yield Disk(folder)
    machine.stop()
    subprocess.run(["umount", "--lazy", folder], check=True)


def reboot(machine, kubelet, until):
    """Returns the cards that kubelet was ever offered afterwards."""
    machine.stop()
    shutil.rmtree(machine.host.path(settings.RUN_DIR))
    seen = len(kubelet.lists)
    machine.start()
    until(lambda: len(kubelet.lists) > seen and machine.states() and "starting" not in machine.states())
    return {name for listed in kubelet.lists[seen:] for name, health in listed.items() if health == "Healthy"}


def test_on_a_full_disk_and_without_the_hub_a_reclaim_holds_over_a_reboot(disk, node, machine, kubelet, api, until):
    disk.fill()
    api.stop()
    done = node("reclaim", "--gpu", FIRST, "-o", "json")
    assert (done.code, json.loads(done.out)["outlasts_reboot"], machine.states()) == (0, True, FIRST_KEPT)
    disk.fill()
    assert node("reclaim", "--gpu", SECOND).code == 0
    machine.stop()
    machine.host.path(settings.RECLAIMS).write_text("{")
    assert reboot(machine, kubelet, until) == machine.all_but(FIRST, SECOND)


def test_on_a_read_only_disk_a_reclaim_says_that_it_will_not_last_and_is_saved_later(
    disk, node, machine, kubelet, until
):
    until(lambda: disk.remount("ro"))
    done = node("reclaim", "--gpu", FIRST)
    assert (done.code, machine.states()) == (0, FIRST_KEPT)
    assert "(Read-only file system), so this will not outlast a reboot" in done.err
    machine.stop()
    machine.start()
    until(lambda: machine.states() == FIRST_KEPT and "will not outlast a reboot" in str(machine.status()["problems"]))
    assert disk.remount("rw")
    until(lambda: not machine.status()["problems"])
    assert reboot(machine, kubelet, until) == machine.all_but(FIRST)


def test_a_card_is_not_reshaped_until_its_former_shape_has_been_saved(disk, node, machine, api, until):
    assert node("config", "--keep", "47:00.0,81:00.0,c1:00.0").code == 0
    until(lambda: disk.remount("ro"))
    api.label(MIG_LABEL, "all-enabled")
    until(lambda: "keeps its shape until that can be saved" in str(machine.status()["problems"]))
    assert not nvml_mig.read(FIRST).mig_enabled
    assert disk.remount("rw")
    until(lambda: machine.states()[0] == "mig")
    assert json.loads(machine.host.read(settings.SHARING))["cuts"]["found"] == {machine.uuids[FIRST]: None}


@pytest.mark.parametrize("junk", ["", "[]", '{"version":1,"asked":[],"cuts":"x","cards":7,"pid":"x","policy":1}'])
def test_with_every_file_damaged_under_a_running_guardian_earlier_reclaims_hold(node, machine, kubelet, until, junk):
    assert node("reclaim", "--gpu", FIRST).code == 0
    for path in (
        *machine.host.path(settings.STATE_DIR).glob("*.json*"),
        *machine.host.path(settings.RUN_DIR).glob("*.json"),
    ):
        path.write_text(junk)
    assert node("reclaim", "--gpu", machine.uuids[SECOND]).code == 0
    assert machine.states() == ["kept", "kept", "free", "free"]
    until(lambda: "time-slicing" in machine.host.read(settings.SHARING))
    assert reboot(machine, kubelet, until) == machine.all_but(FIRST, SECOND)


def test_with_every_file_damaged_the_guardian_starts_and_lends_only_what_is_released(node, machine, kubelet, until):
    machine.stop()
    for path in machine.host.path(settings.STATE_DIR).iterdir():
        path.write_text('{"version":1,"asked":[],"cuts":"x"}')
    assert reboot(machine, kubelet, until) == set()
    done = node("reclaim", "--release", "--gpu", SECOND)
    assert done.code == 0 and "every card counts as taken back" in done.err
    assert machine.states() == ["kept", "free", "kept", "kept"]


def test_neither_a_held_lock_nor_missing_settings_keep_the_owner_out(node, machine, monkeypatch):
    monkeypatch.setattr(local_guardian, "LOCK_SECONDS", 0)
    machine.host.path(settings.CONFIG).unlink()
    folder = os.open(machine.host.path(settings.CONFIG).parent, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    assert (node("reclaim").code, machine.states()) == (0, ["kept"] * 4)
    os.close(folder)


def test_a_pause_that_the_cluster_has_not_heard_of_withdraws_the_cards_and_ends_nothing(
    node, machine, kubelet, api, until
):
    assert node("config", "--on-conflict", "evict").code == 0
    api.pods = [POD]
    kubelet.admit("job", UID, machine.uuids[FIRST])
    local_pause.place(machine.host, "")
    until(lambda: machine.status()["paused"] and machine.card(FIRST)["pods"] and len(kubelet.healthy) == 1)
    assert machine.states() == ["kept"] * 4 and not machine.guardian._decider.deadlines
    local_pause.lift(machine.host)
    until(lambda: kubelet.healthy == machine.all_but())


@pytest.fixture
def guest(api, machine):
    """A lent node, with a pod that asks for no card and one of the system's."""
    term = {"matchExpressions": [{"key": ADMITS_LABEL, "operator": "NotIn", "values": ["gpu-work"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    handler = POD | {"metadata": {"name": "handler", "namespace": "kubevirt", "uid": "other"}}
    api.pods = [POD | {"spec": POD["spec"] | {"affinity": affinity}}, handler]
    api.label(LENT_LABEL, "true")
    machine.host.put(settings.POLICY, "version: 1\ncpu_work: true\ngrace: 1s")


def test_work_without_a_card_ends_with_the_last_card(guest, node, machine, api, until):
    until(lambda: machine.status()["cpu_work"]["pods"] == ["team/job"])
    assert json.loads(node("reclaim", "--gpu", FIRST, "-o", "json").out)["ended_pods"] == []
    assert node("config", "--hours", "never").code == 0
    assert "It would end pod team/job." in node("reclaim", "--dry-run").err
    assert api.ended == []
    assert json.loads(node("reclaim", "-o", "json").out)["ended_pods"] == ["team/job"]
    assert api.ended == [("POST", "job", 1)]


def test_work_without_a_card_ends_without_the_hub_too(guest, node, machine, api, until, monkeypatch):
    monkeypatch.setattr(job_monitor, "API_PATIENCE_SECONDS", 0)
    until(lambda: machine.status()["cpu_work"]["pods"])
    job = machine.program(name="stubborn", cgroup=IN_POD)
    api.stop()
    machine.stop()
    machine.start()
    until(lambda: machine.host.exists(settings.STATUS) and machine.states() == ["free"] * 4)
    assert node("reclaim").code == 0
    assert job.wait() == -signal.SIGKILL


def test_outside_the_hours_work_without_a_card_follows_on_conflict(guest, node, machine, api, until):
    until(lambda: machine.status()["cpu_work"]["pods"])
    assert "would end" not in node("config", "--hours", "never", "--dry-run").err
    assert "would end pod team/job" in node("config", "--hours", "never", "--on-conflict", "evict", "--dry-run").err
    assert node("config", "--hours", "never", "--on-conflict", "evict").code == 0
    until(lambda: [name for _, name, _ in api.ended] == ["job"])


def test_the_dry_run_of_a_policy_names_the_job_that_it_then_ends(node, machine, kubelet, api, until):
    api.pods = [POD]
    kubelet.admit("job", UID, machine.uuids[FIRST])
    until(lambda: machine.card(FIRST)["pods"] == ["team/job"])
    evicting = ("config", "--on-conflict", "evict", "-o", "json", "--keep")
    assert json.loads(node(*evicting, SECOND, "--dry-run").out)["ends_pods"] == []
    assert json.loads(node(*evicting, FIRST, "--dry-run").out)["ends_pods"] == ["team/job"]
    assert node(*evicting, FIRST).code == 0
    until(lambda: [name for _, name, _ in api.ended] == ["job"])


def test_status_tells_of_work_without_a_card_on_a_lent_machine_only(node, machine, api, until, monkeypatch):
    def lines():
        return status._cpu_work_lines({"local": status._guardian()})

    monkeypatch.setattr(status, "Host", lambda: machine.host)
    until(lambda: machine.status()["node"]["checked"])
    assert lines() == []
    api.label(LENT_LABEL, "true")
    machine.guardian.look()
    until(lambda: lines() == ["no pod without a card starts: its owner lends cards only"])
    assert node("config", "--cpu-work", "true").code == 0
    assert lines() == ["pods without a card may start"]

import os
import subprocess

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s import ownership
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.removal import volumes
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import run_process

from tests.unit.host.lifecycle.uninstall.test_removal import ALL, install

FOLDER = "/var/lib/rancher/k3s/storage/pvc-1f_nlp_checkpoints"
DATA = "x" * 2**21


@pytest.fixture
def used(machine, before):
    install(machine)
    machine.host.put(f"{FOLDER}/run/weights", DATA)
    return machine


def test_force_keeps_a_volume_and_says_whose_it_is_and_how_to_delete_it(used, before):
    planned, done = used.preview(force=True, **ALL), used.uninstall(force=True, **ALL)
    assert used.host.read(f"{FOLDER}/run/weights") == DATA
    for plan in (planned, done):
        [warning] = [warning for warning in plan.warnings if "stays on this machine" in warning]
        assert f"nlp/checkpoints (2.0 MiB) in {FOLDER}" in warning
        assert [(volume["claim"], volume["kept"]) for volume in plan.result["volumes"]] == [("checkpoints", True)]
    assert f"sudo rm -rf {volumes.STORAGE}\n" in used.host.read(volumes.NOTE) + "\n"
    left = {path for path in used.state().keys() - before.keys() if "/storage" not in path}
    assert left == {"var/lib/rancher", "var/lib/rancher/k3s"}
    assert used.uninstall(**ALL).steps == []


@pytest.mark.parametrize("earlier", [(), ("uninstall",), ("uninstall", "install")])
def test_deleting_them_by_name_leaves_no_trace_whenever_it_is_asked_for(used, before, earlier):
    for step in earlier:
        used.uninstall(**ALL) if step == "uninstall" else install(used)
    assert "nlp/checkpoints" in " ".join(used.preview(delete_volumes=True).warnings)
    assert used.host.exists(FOLDER)
    used.uninstall(delete_volumes=True, **ALL)
    assert used.state() == before


def test_kept_volumes_are_no_foreign_k3s_and_outlast_a_second_round(used):
    used.uninstall(**ALL)
    assert not any(map(used.host.exists, ownership._K3S_SIGNS))
    install(used)
    assert ownership.is_ours(Manifest(used.host))
    used.host.put(f"{volumes.STORAGE}/pvc-2_vision_cache/file")
    assert len(used.uninstall(**ALL).result["volumes"]) == 2
    assert used.host.read(f"{FOLDER}/run/weights") == DATA
    assert used.host.names("/var/lib/rancher/k3s") == ["storage"]


def test_deleting_the_cluster_is_not_deleting_its_volumes(machine, before):
    install(machine, "server")
    machine.host.put(f"{FOLDER}/weights", DATA)
    machine.uninstall(delete_cluster=True, force=True, **ALL)
    assert machine.host.read(f"{FOLDER}/weights") == DATA


def test_only_the_volumes_that_the_plan_named_are_deleted(used):
    used.host.put(f"{volumes.STORAGE}/notes.txt", "mine")
    plan = used.preview(delete_volumes=True, **ALL)
    used.host.put(f"{volumes.STORAGE}/pvc-2_vision_late/file")
    plan.apply()
    assert used.host.names(volumes.STORAGE) == ["notes.txt", "pvc-2_vision_late"]


def test_the_volumes_of_a_k3s_that_moved_in_later_are_not_ours(used):
    used.uninstall(**ALL)
    used.host.put("/var/lib/rancher/k3s/agent/etc/theirs")
    assert used.uninstall(delete_volumes=True, **ALL).steps == []


def test_a_huge_volume_does_not_hold_up_the_owner(used, monkeypatch):
    monkeypatch.setattr(volumes, "MEASURE_SECONDS", -1)
    assert "at least" in volumes.find(used.host)[0].describe()


def test_folders_nested_without_end_are_deleted_too(used, before):
    used.host.on("rm", lambda argv: run_process(argv, 60, os.environ))
    subprocess.run(["mkdir", "-p", "d/" * 1500], cwd=used.host.path(FOLDER), check=True)
    used.uninstall(delete_volumes=True, **ALL)
    assert used.state() == before

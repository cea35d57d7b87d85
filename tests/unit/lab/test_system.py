import os

import pytest

from lab import cgroups, daemons, wheelhouse
from lab.system import LabError, cached


def mount(*folders):
    for folder in folders:
        folder.mkdir(exist_ok=True)
        (folder / "cgroup.procs").touch()


def test_hybrid_cgroups_skip_what_is_not_mounted(tmp_path):
    mount(tmp_path / "cpu,cpuacct", tmp_path / "systemd", tmp_path / "unified")
    synthetic = "3:rdma:/\n2:cpu,cpuacct:/a:b\n1:name=systemd:/user.slice\n0::/\n"
    found = cgroups.hierarchies(synthetic, tmp_path)
    assert [str(each.own.relative_to(tmp_path)) for each in found] == [
        "cpu,cpuacct/a:b",
        "systemd/user.slice",
        "unified",
    ]


def test_unified_cgroups_ignore_a_stray_v1_hierarchy(tmp_path):
    mount(tmp_path)
    (tmp_path / "cgroup.controllers").touch()
    found = cgroups.hierarchies("1:net_cls:/\n0::/user.slice/a.scope\n", tmp_path)
    assert found == [cgroups.Hierarchy("", tmp_path, tmp_path / "user.slice/a.scope")]


def test_a_foreign_cgroup_is_not_destroyed(tmp_path):
    with pytest.raises(LabError, match="not one of the lab's"):
        cgroups.destroy([tmp_path])
    assert tmp_path.exists()


def test_a_reused_pid_is_not_taken_for_the_daemon(tmp_path):
    daemon = daemons.Daemon(tmp_path, "mirror")
    daemon.announce()
    assert daemon.pid == os.getpid()
    pid, started, boot = (tmp_path / "mirror.pid").read_text().split()
    (tmp_path / "mirror.pid").write_text(f"{pid} {int(started) - 1} {boot}")
    assert daemon.pid is None


def test_a_failed_build_is_not_cached_and_a_good_one_is(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFLEET_LAB_CACHE", str(tmp_path))

    def fail(folder):
        (folder / "half").touch()
        raise LabError("cut short")

    with pytest.raises(LabError):
        cached("thing", 1, fail)
    folder = cached("thing", 1, lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]
    assert cached("thing", 1, fail) == folder
    assert cached("thing", 2, lambda folder: None) != folder


def test_the_wheelhouse_follows_the_guests_python():
    synthetic = (
        "# comment\n"
        "a==1 ; python_full_version < '3.13' \\\n    --hash=sha256:01\n"
        "a==2 ; python_full_version == '3.13.*' \\\n    --hash=sha256:02 \\\n    --hash=sha256:03\n"
        "    # via b\n"
        "b==1 \\\n    --hash=sha256:04\n"
        "c==1 ; sys_platform == 'win32' \\\n    --hash=sha256:05\n"
    )
    assert wheelhouse.for_guests(synthetic) == ["a==2 --hash=sha256:02 --hash=sha256:03", "b==1 --hash=sha256:04"]

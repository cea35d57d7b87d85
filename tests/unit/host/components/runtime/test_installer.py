import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime import bundle, installer, presets
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import proxy
from ansible_collections.gpufleet.core.plugins.plugin_utils.settings import COLLECTION

FILES = {bundle.REQUIREMENTS: b"rich==1\n", "gpufleet/__init__.py": b"one"}
MIRRORS = {"runtime_wheelhouse": "https://ada:secret@mirror.example.org/wheels/"}


@pytest.fixture
def archive(tmp_path, host):
    """With a synthetic venv and pip."""
    host.put("/etc/os-release", "ID=rocky\nID_LIKE=rhel\nVERSION_ID=9\n")
    host.on("/usr/bin/python3 --version", "Python 3.13.5\n")
    host.on("/usr/bin/python3 -I -m venv", lambda argv: host.put(f"{argv[-1]}/lib/python3.13/site-packages/x"))
    host.on("/opt/gpufleet/venv")
    (tmp_path / "installer").write_bytes(installer.build(FILES, MIRRORS))
    return str(tmp_path / "installer")


def planned(host, archive):
    plan = host.plan()
    installer.plan_installation(plan, archive)
    return plan


def test_it_installs_the_hubs_code_and_mirrors_on_record_and_once(host, archive):
    plan = planned(host, archive)
    plan.apply()
    assert bundle.read_tree(host.path("/opt/gpufleet/lib")) == FILES
    assert presets.read_presets(host) == {"runtime_wheelhouse": "https://mirror.example.org/wheels/"}
    assert {presets.PRESETS, "/usr/local/bin/gpufleet"} <= set(plan.manifest.section("paths"))
    assert planned(host, archive).steps == []
    with zipfile.ZipFile(archive) as members:
        assert not any(b"secret" in members.read(name) for name in members.namelist())


@pytest.mark.parametrize(
    ("rule", "linked"),
    [
        ("Defaults    secure_path = /sbin:/bin:/usr/sbin:/usr/bin", True),
        ('Defaults\tsecure_path="/usr/local/sbin:/usr/local/bin:/usr/bin"', False),
        ("# Defaults secure_path = /usr/bin", False),
    ],
)
def test_the_command_is_on_sudos_path(host, archive, rule, linked):
    host.put("/etc/sudoers", f"Defaults env_reset\n{rule}\n")
    planned(host, archive).apply()
    assert host.exists("/usr/bin/gpufleet") == linked
    assert planned(host, archive).steps == []


def test_an_unsupported_system_is_refused(host, archive):
    host.put("/etc/os-release", "ID=debian\nVERSION_ID=11\n")
    with pytest.raises(Refused, match="The system is debian 11"):
        planned(host, archive)


def test_only_what_anyone_may_see_and_use_is_passed_on():
    variables = {
        "k3s_mirror": "http://mirror.example.org/k3s",
        "gpufleet_flannel_backend": "vxlan",
        "runtime_wheelhouse": "/srv/wheels",
        "nvidia_driver_cuda_mirror": "https://mirror.example.org/cuda?signature=secret",
        "nvidia_driver_toolkit_mirror": "https://ada:sec/ret@mirror.example.org/toolkit",
        "gpufleet_allow_reboot": "true",
    }
    assert presets.public(variables) == {name: variables[name] for name in ("k3s_mirror", "gpufleet_flannel_backend")}


def test_damaged_presets_are_named(host):
    host.put(presets.PRESETS, "[]")
    with pytest.raises(FleetError, match="invitation"):
        presets.read_presets(host)


def test_the_real_installer_imports_from_its_archive_with_the_standard_library_alone(tmp_path):
    (tmp_path / "installer").write_bytes(installer.build(bundle.collect(COLLECTION), {}))
    program = f"import sys; sys.path.insert(0, sys.argv[1]); import {installer.__name__}"
    subprocess.run([sys.executable, "-ISc", program, tmp_path / "installer"], check=True)


@pytest.mark.parametrize("own", [None, "", "http://ada:secret@home.example:8080"])
def test_an_owners_proxy_takes_the_place_of_the_operators(host, archive, monkeypatch, own):
    operators = "http://proxy.example:3128"
    Path(archive).write_bytes(installer.build(FILES, {"gpufleet_proxy": operators}))
    monkeypatch.setattr(os, "environ", {} if own is None else {"GPUFLEET_PROXY": own})
    planned(host, archive).apply()
    assert proxy.load(host.root).url == (operators if own is None else own)
    assert presets.read_presets(host) == ({"gpufleet_proxy": operators} if own is None else {})

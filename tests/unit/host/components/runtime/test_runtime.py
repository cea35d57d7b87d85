import hashlib
import io
import tarfile

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime import bundle, interpreter
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime.install import (
    plan_runtime,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Result

FILES = {bundle.REQUIREMENTS: b"rich==1\n", "gpufleet/__init__.py": b"one"}
SITE = "/opt/gpufleet/venv/lib/python3.13/site-packages"


@pytest.fixture(autouse=True)
def tools(host):
    """Synthetic venv and pip, which leave the files that the real ones would."""

    def python(argv):
        if "install" not in argv:
            return "/usr/share/python-wheels/pip-25.1.1-py3-none-any.whl\n"
        site = argv[0].replace("bin/python", "lib/python3.13/site-packages")
        host.put(f"{site}/rich.py", "code")
        host.put(f"{site}/rich-1.dist-info/RECORD", "rich.py,,\n")
        return ""

    host.put("/etc/os-release", "ID=rocky\nID_LIKE=rhel\nVERSION_ID=9\n")
    host.put("/proc/sys/kernel/arch", "x86_64")
    host.on("/usr/bin/python3 --version", "Python 3.13.5\n")
    host.on("/usr/bin/python3 -I -m venv", lambda argv: host.put(f"{argv[-1]}/pyvenv.cfg"))
    host.on("/opt/gpufleet/venv-", python)
    host.on("/opt/gpufleet/venv/")


def planned(host, files=FILES, **options):
    plan = host.plan()
    plan_runtime(plan, {"python_mirror": "https://mirror.example.org", **options}, bundle.pack(files))
    return plan


def test_a_second_run_changes_nothing_and_damage_is_repaired(host):
    planned(host).apply()
    assert planned(host).steps == []
    host.path(f"{SITE}/rich.py").unlink()
    host.put("/opt/gpufleet/lib/gpufleet/stray.py")
    planned(host).apply()
    assert host.read(f"{SITE}/rich.py") == "code"
    assert host.names("/opt/gpufleet/lib/gpufleet") == ["__init__.py"]
    assert planned(host).steps == []


def test_the_installed_code_gives_the_plan_that_its_bundle_would(host):
    def installed():
        plan = host.plan()
        plan_runtime(plan, {"python_mirror": "https://mirror.example.org"}, None)
        return [step.summary for step in plan.steps], plan.result

    planned(host).apply()
    assert installed() == ([], planned(host).result)
    host.path(f"{SITE}/rich.py").unlink()
    assert installed()[0] == [step.summary for step in planned(host).steps] != []


def test_a_failed_pip_leaves_the_earlier_version_whole(host):
    planned(host).apply()
    host.on("/opt/gpufleet/venv-", lambda argv: Result(1, err="no route") if "install" in argv else "pip.whl")
    with pytest.raises(FleetError, match="runtime_wheelhouse"):
        planned(host, {bundle.REQUIREMENTS: b"rich==2\n", "gpufleet/__init__.py": b"two"}).apply()
    assert planned(host).steps == []


def test_someone_elses_gpufleet_command_stays(host):
    host.put("/usr/local/bin/gpufleet", "theirs")
    planned(host).apply()
    assert host.read("/usr/local/bin/gpufleet") == "theirs"


def test_an_old_system_gets_the_standalone_python(host, tmp_path):
    host.on("/usr/bin/python3 --version", "Python 3.9.21\n")
    release, archive = tmp_path / interpreter.STANDALONE_RELEASE, io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("python/bin/python3"), io.BytesIO())
    asset = (
        f"cpython-{interpreter.STANDALONE_VERSION}+{release.name}-x86_64-unknown-linux-gnu-install_only_stripped.tar.gz"
    )
    release.mkdir()
    (release / asset).write_bytes(archive.getvalue())
    (release / "SHA256SUMS").write_text(f"{hashlib.sha256(archive.getvalue()).hexdigest()}  {asset}\n")
    with pytest.raises(FleetError, match="was not used"):
        planned(host, python_mirror=tmp_path.as_uri(), python_sha256="0" * 63 + "a").steps[0].apply()
    planned(host, python_mirror=tmp_path.as_uri()).steps[0].apply()
    assert host.exists(f"{interpreter.STANDALONE}/bin/python3")


def test_a_bundle_cannot_write_outside_its_folder():
    with pytest.raises(FleetError):
        bundle.unpack(bundle.pack({**FILES, "../etc/passwd": b""}))


def test_a_system_that_rolls_on_gets_a_python_that_stays_and_no_package(host):
    host.put("/etc/os-release", "ID=arch\n")
    assert any(step.summary.startswith("install Python") for step in planned(host).steps)
    planned(host, python="/usr/bin/python3").apply()
    assert not [line for line in host.commands if line.startswith(("apt", "dpkg", "dnf", "rpm"))]

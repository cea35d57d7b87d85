"""The root-owned virtual environment that holds the locked requirements."""

import csv
import hashlib
import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from ....base.errors import FleetError
from ...engine import proxy
from ...engine.layout import CODE, HOME, VENV
from ...engine.packages import Apt
from ...engine.plan import Plan
from ...engine.system import Host
from .interpreter import SYSTEM_PYTHON
from .settings import Settings

# Scripts name their environment's path, so it cannot be moved. A new one is built beside the old, and a link switches.
_SLOTS = ("venv-a", "venv-b")
# Compiling everything takes longer than installing it. The first import compiles what is used.
_PIP_OPTIONS = ("--require-hashes", "--only-binary=:all:", "--no-deps", "--no-compile", "--no-cache-dir", "--no-input")
# pip runs from the wheel that Python has for ensurepip, since installing it takes longer than all the requirements.
_FIND_PIP = """import ensurepip, pathlib, sysconfig
folders = sysconfig.get_config_var("WHEEL_PKG_DIR"), pathlib.Path(ensurepip.__file__).with_name("_bundled")
print(next(wheel for folder in folders if folder for wheel in sorted(pathlib.Path(folder).glob("pip-*.whl"))[-1:]))
"""


def plan_environment(plan: Plan, settings: Settings, python: str, minor: str, requirements: bytes) -> str:
    """Returns a digest of what the environment is made from."""
    site = plan.host.path(f"{VENV}/lib/python{minor}/site-packages")
    recipe = hashlib.sha256(f"{python} {minor}\n".encode() + requirements).hexdigest()
    if plan.manifest.section("inputs").get(VENV) == f"{recipe} {_survey(site)}":
        return recipe

    def install() -> None:
        _build(plan, settings, python, minor, requirements)
        plan.manifest.set("inputs", VENV, f"{recipe} {_survey(site)}")

    if python == SYSTEM_PYTHON and isinstance(plan.package_manager, Apt):
        plan.packages(["python3-venv"])
    plan.add(f"install the locked Python requirements in {VENV}", install)
    return recipe


def _survey(site: Path) -> str:
    """A digest of the size of every installed file, which shows a removed or damaged package without reading it."""
    names = ["gpufleet.pth", "../../../pyvenv.cfg", "../../../bin/python"]
    for record in sorted(site.glob("*.dist-info/RECORD")):
        rows = csv.reader(record.read_text(errors="replace").splitlines())
        names += [row[0] for row in rows if row and not row[0].endswith(".pyc")]
    sizes = hashlib.sha256()
    for name in names:
        try:
            size = os.lstat(f"{site}/{name}").st_size
        except OSError:
            size = -1
        sizes.update(f"{name} {size}\n".encode())
    return sizes.hexdigest()


def _build(plan: Plan, settings: Settings, python: str, minor: str, requirements: bytes) -> None:
    host = plan.host
    old, new = _SLOTS if host.link_name(VENV) == _SLOTS[0] else reversed(_SLOTS)
    slot = f"{HOME}/{new}"
    plan.claim(VENV)
    plan.claim(slot)
    shutil.rmtree(host.path(slot), ignore_errors=True)
    host.must(python, "-I", "-m", "venv", "--without-pip", slot, timeout=300)
    if failure := pip_install(host, settings, f"{slot}/bin/python", slot, requirements, timeout=1800):
        shutil.rmtree(host.path(slot))
        raise FleetError(
            "pip could not install gpufleet's requirements. Check the network, or set gpufleet_proxy, "
            f"runtime_index_url or runtime_wheelhouse.\n{failure}"
        )
    host.write(f"{slot}/lib/python{minor}/site-packages/gpufleet.pth", f"{CODE}\n".encode(), 0o644)
    switch = host.path(f"{HOME}/.venv")
    switch.unlink(missing_ok=True)
    switch.symlink_to(new)
    switch.replace(host.path(VENV))
    shutil.rmtree(host.path(f"{HOME}/{old}"), ignore_errors=True)


def pip_install(
    host: Host, settings: Settings, python: str, folder: str, requirements: bytes, *options: str, timeout: float
) -> str:
    """For a `python` that need not have pip, working in `folder`. Returns pip's last words if it fails."""
    wheel = host.must(python, "-I", "-c", _FIND_PIP).strip()
    listing, unpacked, way = f"{folder}/requirements.txt", f"{folder}/pip-wheel", proxy.load(host.root)
    host.write(listing, requirements, 0o644)
    # Python would compile each file twice if it read them from the wheel.
    host.must(python, "-I", "-m", "zipfile", "--extract", wheel, unpacked)
    argv = (python, "-IB", f"{unpacked}/pip", "install", "--quiet", *_PIP_OPTIONS, *options, "-r", listing)
    result = host.run(*argv, timeout=timeout, env=pip_environment(settings, way))
    shutil.rmtree(host.path(unpacked), ignore_errors=True)
    return "" if result.ok else way.hide(result.tail(6)) or "pip gave no reason."


def pip_environment(settings: Settings, way: proxy.Proxy) -> dict[str, str]:
    """Not arguments, since an address may hold a password."""
    environment = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    source = settings.wheelhouse or settings.index_url
    if settings.wheelhouse:
        environment.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=source)
    elif source:
        environment["PIP_INDEX_URL"] = source
    # Every file is checked against the lock's hashes, so plain HTTP is safe.
    if source.startswith("http://"):
        environment["PIP_TRUSTED_HOST"] = urlsplit(source).netloc.rpartition("@")[2]
    return {**environment, **way.environment([urlsplit(source).hostname or ""])}

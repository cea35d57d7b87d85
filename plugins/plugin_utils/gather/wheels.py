"""The runtime's locked wheels, for other Pythons and processors than this one."""

import html
import os
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from packaging.requirements import Requirement
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from ...module_utils.base.errors import FleetError
from ...module_utils.host.components.runtime.environment import pip_environment
from ...module_utils.host.engine.system import run_process
from ..settings import COLLECTION
from .folder import Folder, Report
from .request import Request

LOCK = COLLECTION / "roles/runtime/files/requirements.txt"
_INDEX = "wheels/index.html"


@dataclass(frozen=True)
class Locked:
    name: str
    pin: str
    digests: tuple[str, ...]

    def __str__(self) -> str:
        return " --hash=sha256:".join((f"{self.name}{self.pin}", *self.digests))


@dataclass(frozen=True, order=True)
class Target:
    glibc: int
    python: str
    machine: str

    @property
    def platforms(self) -> list[str]:
        names = [*(f"manylinux_2_{minor}" for minor in range(self.glibc, 4, -1)), "manylinux2014"]
        return [f"{name}_{self.machine}" for name in names]

    @cached_property
    def tags(self) -> set[Tag]:
        version, name = tuple(map(int, self.python.split("."))), f"cp{self.python.replace('.', '')}"
        return {*cpython_tags(version, [name], self.platforms), *compatible_tags(version, name, self.platforms)}

    def needs(self, lock: str) -> list[Locked]:
        """pip would judge the markers by its own Python."""
        environment = {
            **dict.fromkeys(("python_full_version", "implementation_version"), f"{self.python}.0"),
            "python_version": self.python,
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "platform_machine": self.machine,
            "platform_system": "Linux",
            "sys_platform": "linux",
            "os_name": "posix",
        }
        found = []
        for line in lock.replace("\\\n", " ").splitlines():
            text, *digests = (part.strip() for part in line.partition("#")[0].split("--hash=sha256:"))
            entry = Requirement(text) if text else None
            if entry and (not entry.marker or entry.marker.evaluate(environment)):
                found.append(Locked(canonicalize_name(entry.name), str(entry.specifier), tuple(digests)))
        return found


def targets(request: Request) -> list[Target]:
    """The oldest C library comes first, since its wheels serve the newer ones."""
    return sorted(
        {
            Target(system.glibc, python, system.distribution.machine)
            for system in request.systems
            for python in (system.runtime_python, *request.pythons)
        }
    )


def gather_wheels(folder: Folder, request: Request, report: Report) -> None:
    lock = LOCK.read_text()
    for target in targets(request):
        missing = _missing(folder, target, target.needs(lock))
        if missing and folder.dry_run:
            for entry in missing:
                folder.change(f"wheels/{entry.name}{entry.pin} for Python {target.python} on {target.machine}")
        elif missing:
            _download(folder, request, target, missing)
            if absent := _missing(folder, target, missing):
                raise FleetError(f"pip reported success, but gave no locked wheel of {absent[0].name}. Upgrade pip.")
    # Not every web server lists a folder.
    names = sorted(path.name for path in folder.path("wheels").glob("*.whl"))
    links = "".join(f'<a href="{quote(name)}">{html.escape(name)}</a><br>\n' for name in names)
    folder.write(_INDEX, f"<!DOCTYPE html>\n{links}".encode())
    report.variables["runtime_wheelhouse"] = f"{request.url}/wheels/"


def _missing(folder: Folder, target: Target, needed: list[Locked]) -> list[Locked]:
    fitting: dict[str, list[str]] = {}
    for path in sorted(folder.path("wheels").glob("*.whl")):
        try:
            name, version, _, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            continue
        if tags & target.tags:
            fitting.setdefault(f"{name}=={version}", []).append(f"wheels/{path.name}")
    return [
        entry
        for entry in needed
        if not any(folder.holds(name, *entry.digests) for name in fitting.get(f"{entry.name}{entry.pin}", ()))
    ]


def _download(folder: Folder, request: Request, target: Target, entries: list[Locked]) -> None:
    environment = {**os.environ, **pip_environment(request.runtime, request.proxy)}
    with tempfile.TemporaryDirectory() as scratch:
        listing, fetched = Path(scratch, "requirements.txt"), Path(scratch, "wheels")
        listing.write_text("".join(f"{entry}\n" for entry in entries))
        argv = [
            *(*_pip(), "download", "--quiet", "--no-deps", "--no-input", "--require-hashes", "--only-binary=:all:"),
            *("--implementation=cp", f"--python-version={target.python}"),
            *(f"--platform={name}" for name in target.platforms),
            *("--requirement", str(listing), "--dest", str(fetched)),
        ]
        result = run_process(argv, 3600, environment)
        if not result.ok:
            said = re.sub(r"://[^/\s]*@", "://", result.tail(6))
            raise FleetError(
                f"pip could not download the wheels for Python {target.python} on {target.machine}. Check the "
                f"network, or set runtime_index_url or runtime_wheelhouse.\n{said}"
            )
        for wheel in sorted(fetched.glob("*.whl")):
            folder.write(f"wheels/{wheel.name}", wheel.read_bytes())


def _pip() -> list[str]:
    """An environment that uv or pipx made has none of its own."""
    for python in filter(None, (sys.executable, shutil.which("python3"), shutil.which("python3", path=os.defpath))):
        if run_process([python, "-c", "import pip"], 60, os.environ).ok:
            return [python, "-m", "pip"]
    raise FleetError("Gathering the wheels needs pip. Install it, on Debian and Ubuntu as the package python3-pip.")

"""A machine's files and commands, behind one object so that a capture or a test can take its place."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from ...base.errors import FleetError
from . import proxy, stored

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The shell's codes for these two ends.
TIMED_OUT = 124
NOT_FOUND = 127
# These get the machine's proxy, whoever runs them.
_DOWNLOADERS = ("apt-get", "dnf")


@dataclass(frozen=True)
class Result:
    code: int
    out: str = ""
    err: str = ""

    @property
    def ok(self) -> bool:
        return self.code == 0

    def tail(self, lines: int = 12) -> str:
        return "\n".join((self.out + "\n" + self.err).strip().splitlines()[-lines:])


Runner = Callable[[Sequence[str], float, Mapping[str, str]], Result]


def run_process(argv: Sequence[str], timeout: float, env: Mapping[str, str]) -> Result:
    # Files, not pipes: a daemon that the command leaves behind, or a process stuck in a driver, would hold a pipe open.
    with _scratch_file() as out, _scratch_file() as err:
        try:
            process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env, umask=0o022)
        except OSError as error:
            return Result(NOT_FOUND, err=f"{argv[0]}: {error.strerror}")
        try:
            code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            code = TIMED_OUT
            err.write(f"\nIt did not end within {timeout:g} seconds.".encode())
        out.seek(0)
        err.seek(0)
        return Result(code, out.read().decode(errors="replace"), err.read().decode(errors="replace"))


def _scratch_file() -> BinaryIO:
    """In memory where the system allows, since a full disk would swallow a command's answer."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("gpufleet"), "w+b")
    return tempfile.TemporaryFile()


class Host:
    """Paths are given as the machine knows them (`/etc/os-release`) and resolved below `root`."""

    def __init__(self, root: str | Path = "/", runner: Runner = run_process) -> None:
        self.root = Path(root)
        self._runner = runner

    def path(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.path(path))

    def read_bytes(self, path: str) -> bytes | None:
        """None means unknown: the file is missing or cannot be read."""
        try:
            return self.path(path).read_bytes()
        except OSError:
            return None

    def read(self, path: str) -> str | None:
        """The file's text without surrounding white space, or None."""
        data = self.read_bytes(path)
        return None if data is None else data.decode("utf-8-sig", errors="replace").strip()

    def nearest(self, path: str) -> str:
        """`path`, or else the closest folder above it that exists. Its disk is the one that would hold `path`."""
        return next(str(each) for each in (Path(path), *Path(path).parents) if os.access(self.path(str(each)), os.F_OK))

    def names(self, directory: str) -> list[str]:
        try:
            return sorted(entry.name for entry in self.path(directory).iterdir())
        except OSError:
            return []

    def read_json(self, path: str) -> dict[str, Any]:
        """Another program's file. Empty unless it holds an object."""
        try:
            found = json.loads(self.read(path) or "")
        except (ValueError, RecursionError):
            return {}
        return found if isinstance(found, dict) else {}

    def link(self, path: str) -> str:
        """A link's target. Empty for anything else."""
        try:
            return str(self.path(path).readlink())
        except OSError:
            return ""

    def link_name(self, path: str) -> str | None:
        """The last part of a link's target, which is how sysfs names a driver or a group."""
        return Path(self.link(path)).name or None

    def which(self, program: str) -> str | None:
        found = shutil.which(program, path=os.pathsep.join(str(self.path(d)) for d in SYSTEM_PATH.split(":")))
        return f"/{Path(found).relative_to(self.root)}" if found else None

    def run(self, *argv: str, timeout: float = 60, env: Mapping[str, str] | None = None) -> Result:
        """Never raises: a missing program gives NOT_FOUND, and a slow one TIMED_OUT."""
        environment = {**os.environ, "PATH": SYSTEM_PATH, "LC_ALL": "C", **(env or {})}
        if argv[0] not in _DOWNLOADERS:
            return self._runner(argv, timeout, environment)
        try:
            chosen = proxy.load(self.root)
        except (FleetError, OSError) as error:
            # These download nothing.
            if argv[1:2] not in (("purge",), ("remove",)):
                return Result(1, err=str(error))
            chosen = proxy.Proxy()
        result = self._runner(argv, timeout, {**environment, **chosen.environment(proxy.repository_hosts(self.root))})
        return Result(result.code, chosen.hide(result.out), chosen.hide(result.err))

    def must(self, *argv: str, timeout: float = 60, env: Mapping[str, str] | None = None) -> str:
        result = self.run(*argv, timeout=timeout, env=env)
        if not result.ok:
            raise FleetError(f"`{' '.join(argv)}` failed with code {result.code}:\n{result.tail()}")
        return result.out

    def write(self, path: str, content: bytes, mode: int, identity: tuple[int, int] = (-1, -1)) -> None:
        """Replace a file in one step, so that a crash leaves the old one or the new one."""
        stored.replace(self.path(path), content, mode, identity)
        if self.exists("/sys/fs/selinux/enforce"):
            self.run("restorecon", path)

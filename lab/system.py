"""Commands, locks, waits and caching, for the rest of the lab."""

import ctypes
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from lab import paths


class LabError(Exception):
    """A failure whose message is meant for the person at the terminal."""


def say(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


def run(*argv: str | Path, input: str = "", cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Run a command on this machine and return its output. `env` adds to the environment."""
    words = [str(word) for word in argv]
    try:
        done = subprocess.run(
            words, input=input, cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, text=True
        )
    except FileNotFoundError as error:
        raise LabError(f"Cannot run {words[0]}: {error}") from error
    if done.returncode:
        raise LabError(f"`{shlex.join(words)}` exited {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout


def libc(function: str, *args: int) -> None:
    """A system call that Python 3.11's os module lacks."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*args):
        raise LabError(f"{function}() failed: {os.strerror(ctypes.get_errno())}")


def wait_until(ready: Callable[[], bool], seconds: float, what: str) -> None:
    deadline = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > deadline:
            raise LabError(f"Gave up after {seconds:g} s waiting for {what}.")
        time.sleep(0.1)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on a directory, making it if need be. The holder may remove the directory."""
    while True:
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink:
                yield
                return
        finally:
            os.close(descriptor)


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """Replace a file in one step, so that a reader never sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    draft.chmod(mode)
    draft.replace(path)


def symlink(path: Path, target: str | Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.symlink_to(target)
    draft.replace(path)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def cached(kind: str, recipe: object, build: Callable[[Path], object]) -> Path:
    """The cache folder for a recipe. `build` fills it once; a build that was cut short counts for nothing."""
    folder = paths.cache_dir() / kind / digest(recipe)
    if not folder.exists():
        with locked(folder.parent):
            if not folder.exists():
                draft = folder.with_name("draft")
                if draft.exists():
                    shutil.rmtree(draft)
                draft.mkdir()
                build(draft)
                draft.rename(folder)
    return folder

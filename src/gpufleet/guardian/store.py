"""The guardian's own versioned JSON files. One that is damaged or removed is written anew."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import sealed, stored

log = logging.getLogger(__name__)

T = TypeVar("T")
# A lasting file is padded to whole blocks. That is the room in which it is rewritten when the disk is full.
BLOCK = 4096
RETRY_SECONDS = 1


class Store:
    def __init__(self, path: Path, version: int, private: bool = False, lasting: bool = False) -> None:
        """What is `lasting` cannot be learnt again: it has a copy, and a later release's file is left alone."""
        self.is_newer = False
        self.problem = ""
        """Why the last save has not reached the file."""
        self._lasting = lasting
        self._mode = 0o600 if private else 0o644
        self._path = path
        self._files = (path, stored.copy_of(path)) if lasting else (path,)
        self._version = version
        self._data: Mapping[str, Any] | None = None
        self._written: object = None
        self._retry = 0.0

    def load(self, build: Callable[[dict[str, Any]], T]) -> T | None:
        """None if the file is missing, of another version, or damaged with no good copy."""
        try:
            return sealed.read(self._path, self._version, build)
        except stored.Newer:
            self.is_newer = self._lasting
        except stored.Damaged as error:
            log.warning("%s", error)
        return None

    def save(self, data: Mapping[str, Any]) -> None:
        """Writes only what is new. A full disk is reported, and does not take the cards away."""
        if data != self._data:
            self._data, self._written, self._retry = data, None, 0.0
        self.mend()

    def mend(self) -> None:
        """Write the last save again, if it failed or the file has been changed since."""
        if self._data is None or self.is_newer or self._written == self._stamps() or time.monotonic() < self._retry:
            return
        content = sealed.content(self._version, self._data)
        try:
            if self._lasting:
                write_twice(self._path, content)
            else:
                _make_way(self._path)
                stored.replace(self._path, content, self._mode)
        except OSError as error:
            problem = f"{self._path} cannot be written: {error.strerror}."
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem, self._retry = problem, time.monotonic() + RETRY_SECONDS
        else:
            self._written, self.problem = self._stamps(), ""
            # Damage between the write and those stamps would pass for our own.
            if self._lasting and not _holds(self._path, content):
                self._written, self._retry = None, time.monotonic() + RETRY_SECONDS

    def remove(self) -> None:
        self._data = None
        with suppress(OSError):
            self._path.unlink()

    def _stamps(self) -> list[tuple[int, int, int]]:
        stamps = []
        for path in self._files:
            with suppress(OSError):
                status = path.stat()
                stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
        return stamps


def write_twice(path: Path, content: bytes) -> None:
    """The file, and then its copy. A copy that cannot be renewed goes, since it would bring back an earlier state."""
    padded = content.ljust(len(content) + -len(content) % BLOCK)
    _write(path, padded)
    try:
        _write(stored.copy_of(path), padded)
    except OSError:
        stored.copy_of(path).unlink(missing_ok=True)


def remove_both(path: Path) -> None:
    for each in (stored.copy_of(path), path):
        if os.path.lexists(each):
            _make_way(each)
            each.unlink(missing_ok=True)


def _holds(path: Path, content: bytes) -> bool:
    """Not `stored.is_twice`: two files can be damaged alike, and a copy that found no room is no reason to rewrite."""
    with suppress(OSError):
        copy = stored.copy_of(path)
        return path.read_bytes().startswith(content) and (not copy.exists() or copy.read_bytes().startswith(content))
    return False


def _write(path: Path, content: bytes) -> None:
    try:
        _make_way(path)
        stored.replace(path, content, 0o644)
    except OSError:
        if not path.is_file() or path.stat().st_size < len(content):
            raise
        # This takes no new block. Should the power fail midway, the other of the two files is whole.
        with path.open("r+b") as file:
            file.write(content.ljust(path.stat().st_size))
            file.flush()
            os.fsync(file.fileno())


def _make_way(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)

"""The folder being filled. A file appears under its name only when it is whole and checked."""

import hashlib
import http.client
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from ...module_utils.base.errors import FleetError
from ...module_utils.base.waiting import take_lock
from ...module_utils.host.engine import download
from ...module_utils.host.engine.proxy import Proxy

# Marks the folder as ours, and is its lock.
MARK = ".gpufleet-gather"


@dataclass(frozen=True)
class Source:
    """A mirror's address, and the variable that names it."""

    url: str
    setting: str
    proxy: Proxy

    def address(self, name: str) -> str:
        return f"{self.url}/{quote(name)}"

    def read(self, name: str, sha256: str = "") -> bytes:
        return download.fetch(self.address(name), self.setting, sha256, self.proxy)

    def find(self, name: str) -> bytes | None:
        try:
            return self.read(name)
        except download.NotThere:
            return None


@dataclass
class Folder:
    """Names are relative. In a dry run `changed` fills as in a real one, and nothing is written."""

    root: Path
    dry_run: bool = False
    announce: Callable[[str], object] = lambda _: None
    files: set[str] = field(default_factory=set)
    changed: list[str] = field(default_factory=list)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        unmarked = self.root.exists() and not (self.root / MARK).exists()
        if unmarked and (not self.root.is_dir() or any(entry.name != "lost+found" for entry in self.root.iterdir())):
            raise FleetError(f"{self.root} holds something else. Name a new folder, or an empty one.")
        if self.dry_run:
            yield
            return
        # A web server and apt's own user must be able to read it all.
        before = os.umask(0o022)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with (self.root / MARK).open("a") as lock:
                if not take_lock(lock.fileno()):
                    raise FleetError(f"Another run is filling {self.root}. Let it end, then run again.")
                yield
        finally:
            os.umask(before)

    def path(self, name: str) -> Path:
        """Names come from other people's indexes."""
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise FleetError(f"An index names the file {name!r}, which would lie outside its folder. Check the mirror.")
        return self.root / name

    def holds(self, name: str, *digests: str) -> bool:
        """Whether the file is there, with one of these digests."""
        found = _matches(self.path(name), *digests)
        if found:
            self.files.add(name)
        return found

    def write(self, name: str, content: bytes) -> None:
        if not self.holds(name, hashlib.sha256(content).hexdigest()) and self.change(name):
            draft = self._draft(name)
            draft.write_bytes(content)
            draft.replace(self.path(name))

    def fetch(self, name: str, source: Source, asset: str, digest: str) -> None:
        """Continues what an earlier run left of the file, where the server can."""
        if self.holds(name, digest) or not self.change(name):
            return
        url, draft = source.address(asset), self._draft(name)

        def rest() -> dict[str, str]:
            # From the last byte, since asking for none is an error.
            size = draft.stat().st_size if draft.exists() else 0
            return {"Range": f"bytes={size - 1}-"} if size else {}

        def save(response: Any) -> None:
            with draft.open("ab" if response.status == 206 else "wb") as file:
                if response.status == 206:
                    file.truncate(max(file.tell() - 1, 0))
                shutil.copyfileobj(response, file)
            if getattr(response, "length", 0):
                raise http.client.IncompleteRead(b"", response.length)

        # What was left may be of another file of that name.
        for resuming in (True, False) if rest() else (False,):
            try:
                download.transfer(url, source.setting, save, source.proxy, rest)
            except download.BadRange:
                if not resuming:
                    raise
            if _matches(draft, digest):
                draft.replace(self.path(name))
                return
            draft.unlink()
        raise FleetError(
            f"{download.shown(url)} does not have the digest {digest}, and was not kept. Check {source.setting}."
        )

    def change(self, name: str) -> bool:
        """Note that a file is due, and say whether to make it."""
        if name not in self.changed:
            self.files.add(name)
            self.changed.append(name)
            self.announce(name)
        return not self.dry_run

    def _draft(self, name: str) -> Path:
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.with_name(f".{path.name}.part")


def algorithm(digest: str) -> str:
    return "sha512" if len(digest) == 128 else "sha256"


def _matches(path: Path, *digests: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm(digests[0])).hexdigest() in digests


@dataclass
class Report:
    """What a run has to tell, besides the files. `notes` are whole sentences on what the folder lacks."""

    variables: dict[str, Any] = field(default_factory=dict)
    images: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

"""A capture on disk: a folder, or a gzipped tar file."""

import io
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from ...base.errors import FleetError
from ..engine.system import Host
from .capture import Capture

SUFFIXES = (".tar.gz", ".tgz")
MOST_ENTRIES, MOST_BYTES = 100_000, 32 * 2**20


def check_destination(path: Path) -> None:
    if os.path.lexists(path) and (_is_archive(path) or path.is_symlink() or not path.is_dir() or any(path.iterdir())):
        raise FleetError(f"{path} exists. Give --bundle a new name, or an empty folder.")
    if not (path.parent.is_dir() and os.access(path if path.is_dir() else path.parent, os.W_OK)):
        raise FleetError(f"{path} cannot be written. Choose a place in a folder that exists and that you may write.")


def write(capture: Capture, path: Path) -> None:
    check_destination(path)
    existed = path.exists()
    try:
        (_pack if _is_archive(path) else lay_out)(capture, path)
    except FileExistsError:
        raise
    except BaseException:
        for made in list(path.iterdir()) if existed else [path]:
            if made.is_dir():
                shutil.rmtree(made)
            else:
                made.unlink(missing_ok=True)
        raise


def lay_out(capture: Capture, folder: Path) -> None:
    """Links come last and each is new, so nothing is written through one."""
    place = Host(folder).path
    for path in capture.folders:
        place(path).mkdir(parents=True, exist_ok=True)
    for path in (*capture.files, *capture.links):
        place(path).parent.mkdir(parents=True, exist_ok=True)
    for path, content in capture.files.items():
        place(path).write_bytes(content)
    for path, name in capture.links.items():
        place(path).symlink_to(name)


@contextmanager
def opened(capture: Capture) -> Iterator[Host]:
    with tempfile.TemporaryDirectory(prefix="gpufleet-") as folder:
        lay_out(capture, Path(folder))
        yield Host(folder)


def read_archive(path: Path) -> Capture:
    """It came from a stranger, so it is held to what `write` makes."""
    capture, size = Capture(), 0
    try:
        with tarfile.open(path) as archive:
            for number, entry in enumerate(archive):
                name, size = PurePosixPath("/", entry.name.lstrip("/")), size + entry.size
                if number >= MOST_ENTRIES or size > MOST_BYTES or ".." in name.parts:
                    raise ValueError
                if entry.isdir():
                    capture.folders.add(str(name))
                elif entry.issym() and (target := PurePosixPath(entry.linkname).name) not in ("", ".."):
                    capture.links[str(name)] = target
                elif entry.isfile() and (file := archive.extractfile(entry)):
                    capture.files[str(name)] = file.read()
                else:
                    raise ValueError
    except (tarfile.TarError, EOFError, ValueError, zlib.error):
        fix = "Give --root the folder that holds sys/, proc/ and etc/, or the file of `gpufleet node doctor --bundle`."
        raise FleetError(f"{path} is not a folder, nor a whole bundle. {fix}") from None
    return capture


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _pack(capture: Capture, path: Path) -> None:
    with tarfile.open(path, "x:gz") as archive:
        for name in sorted({*capture.folders, *capture.files, *capture.links}):
            entry, content = tarfile.TarInfo(name.lstrip("/")), capture.files.get(name, b"")
            entry.mtime, entry.size = int(time.time()), len(content)
            if name in capture.folders:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            elif name in capture.links:
                entry.type, entry.linkname = tarfile.SYMTYPE, capture.links[name]
            archive.addfile(entry, io.BytesIO(content))

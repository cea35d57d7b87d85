"""Backups as files on the controller."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..module_utils.base.errors import FleetError
from ..module_utils.base.values import BadSetting, as_text
from ..module_utils.host.lifecycle.backup import envelope
from ..module_utils.host.lifecycle.backup.archive import BadBackup, Description
from ..module_utils.host.lifecycle.backup.envelope import Envelope


def source(typed: object) -> tuple[Path, Envelope]:
    path = typed_path(typed, "restore_src", "Name the file that the backup playbook wrote.")
    try:
        return path, envelope.read(path)
    except OSError as error:
        raise BadSetting("restore_src", f"is {path}, which cannot be read: {error.strerror}", "Name a file.") from None


def destination(typed: object, backup: Description) -> Path:
    """In a folder each backup gets a name of its own. A named file replaces only an earlier one of this cluster."""
    path = typed_path(typed, "backup_dest", "Name a folder or a file on the controller.")
    if path.is_dir() or str(typed).strip().endswith("/"):
        path /= f"gpufleet-{backup.ca_hash[:8]}-{backup.created.replace('-', '').replace(':', '')}.tar.gz"
    nearest = next(folder for folder in path.parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise BadSetting("backup_dest", f"is in {nearest}, which is no folder that you may write", "Name another.")
    if os.path.lexists(path) and not _is_of(path, backup):
        raise BadSetting("backup_dest", f"is {path}, which is there and is no backup of this cluster", "Name another.")
    return path


def keep(path: Path, fetch: Callable[[Path], object]) -> None:
    """Nobody else can read the file at any time, and it gets its name only once it has been checked."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gpufleet-") as folder:
        draft = Path(folder, path.name)
        fetch(draft)
        draft.chmod(0o600)
        try:
            envelope.read(draft)
        except BadBackup:
            raise FleetError(f"The backup arrived damaged, so {path} was not written. Run again.") from None
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)


def typed_path(typed: object, name: str, fix: str) -> Path:
    if "AGE-SECRET-KEY-" in str(typed):
        raise BadSetting(name, "is a key, and not the name of a file", fix)
    if not (text := as_text(typed, name)):
        raise BadSetting(name, "is not set", fix)
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises for a user who does not exist)


def _is_of(path: Path, backup: Description) -> bool:
    try:
        return path.is_file() and not path.is_symlink() and envelope.read(path).description.ca_hash == backup.ca_hash
    except (BadBackup, OSError):
        return False

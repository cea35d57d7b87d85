"""A backup's file: a gzipped tar of its description, and of its `archive` as an age file.

The description is readable, so that with no key one can tell whose backup it is, that it is whole, and what opens it.
"""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

from . import archive
from .archive import BadBackup, Description

_SEALED = "backup.tar.gz.age"


class Envelope(NamedTuple):
    """`sealed` is empty if the file is a plain archive, and `recipients` if a passphrase opens it.

    `key_file` is where the controller had the key, if it had it.
    """

    description: Description
    sealed: bytes = b""
    recipients: tuple[str, ...] = ()
    key_file: str = ""


def write(file: IO[bytes], envelope: Envelope) -> None:
    stored = {"version": archive.ENCRYPTED, **envelope.description._asdict()}
    stored.update(recipients=envelope.recipients, key_file=envelope.key_file, sha256=_digest(envelope.sealed))
    archive.pack(file, stored, {_SEALED: io.BytesIO(envelope.sealed)})


def read(path: Path) -> Envelope:
    """Every byte is checked."""
    with archive.unpacked(path) as (tar, stored):
        if stored["version"] == archive.ENCRYPTED:
            sealed = archive.member(tar, _SEALED).read()
            if not sealed or _digest(sealed) != stored["sha256"]:
                raise ValueError("its encrypted part does not match its checksum")
            return Envelope(archive.described(stored), sealed, tuple(stored["recipients"]), stored["key_file"])
    return Envelope(archive.read(path)[0])


def contents(path: Path, decrypt: Callable[[bytes], bytes]) -> Path | bytes:
    """For `archive.read`. What was encrypted stays in memory."""
    envelope = read(path)
    if not envelope.sealed:
        return path
    plain = decrypt(envelope.sealed)
    if archive.read(plain)[0] != envelope.description:
        raise BadBackup("The backup's description is not that of its encrypted part, so it was altered. Use another.")
    return plain


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

"""A backup's contents: a gzipped tar of its description, the server token and a snapshot of etcd.

The snapshot holds the hub's keys with all other Secrets, and k3s' own keys. The token opens both. Release 0.1.0 stored
this as it is, and later ones put it in an `envelope`.
"""

from __future__ import annotations

import gzip
import io
import json
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from ....base.errors import FleetError
from ....nodes.access.credentials import digest
from ...components.k3s.snapshot import is_whole

PLAIN, ENCRYPTED = 1, 2
_DESCRIPTION, _TOKEN, _SNAPSHOT = "backup.json", "token", "snapshot"
_LONGEST_TEXT, _CHUNK = 2**20, 2**20


class Description(NamedTuple):
    """None of it is secret. `hub` has the addresses and the pin, and `tunnel` the public keys; either may be empty."""

    created: str
    k3s_version: str
    url: str
    ca_hash: str
    cluster_cidr: str
    service_cidr: str
    hub: dict[str, Any]
    tunnel: dict[str, str]


class BadBackup(FleetError):
    pass


def write(file: IO[bytes], description: Description, token: str, snapshot: Path) -> None:
    stored = {"version": PLAIN, **description._asdict(), "token": digest(token)}
    with snapshot.open("rb") as state:
        pack(file, stored, {_TOKEN: io.BytesIO(f"{token}\n".encode()), _SNAPSHOT: state})


def read(source: Path | bytes, snapshot_to: IO[bytes] | None = None) -> tuple[Description, str]:
    """The description and the token, once every byte has been checked."""
    with unpacked(source) as (tar, stored):
        token = member(tar, _TOKEN).read(_LONGEST_TEXT).decode().strip()
        if digest(token) != stored["token"]:
            raise ValueError("its token is not the one that was saved")
        if not is_whole(member(tar, _SNAPSHOT), tar.getmember(_SNAPSHOT).size):
            raise ValueError("its snapshot does not match its checksum")
        if snapshot_to:
            shutil.copyfileobj(member(tar, _SNAPSHOT), snapshot_to, _CHUNK)
        return described(stored), token


def described(stored: Mapping[str, Any]) -> Description:
    return Description(*(stored[field] for field in Description._fields))


def pack(file: IO[bytes], stored: Mapping[str, Any], members: Mapping[str, IO[bytes]]) -> None:
    text = io.BytesIO(f"{json.dumps(stored, indent=1)}\n".encode())
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as tar:
        for name, content in {_DESCRIPTION: text, **members}.items():
            info = tarfile.TarInfo(name)
            info.size, info.mode = content.seek(0, io.SEEK_END), 0o600
            content.seek(0)
            tar.addfile(info, content)


@contextmanager
def unpacked(source: Path | bytes) -> Iterator[tuple[tarfile.TarFile, dict[str, Any]]]:
    """The tar and its description. A fault that the block finds becomes BadBackup. No name is used as a path."""
    name, packed = (str(source), source) if isinstance(source, Path) else ("The backup", io.BytesIO(source))
    try:
        with gzip.open(packed) as plain, tarfile.open(fileobj=plain, mode="r:") as tar:
            stored = json.loads(member(tar, _DESCRIPTION).read(_LONGEST_TEXT))
            if stored["version"] not in (PLAIN, ENCRYPTED):
                raise BadBackup(f"{name} has format {stored['version']}, from a newer gpufleet. Use that release.")
            yield tar, stored
            while plain.read(_CHUNK):  # gzip's own checksum is at the very end.
                pass
    except (gzip.BadGzipFile, EOFError, zlib.error, tarfile.TarError, ValueError, KeyError, TypeError) as error:
        # gzip would quote the first bytes, of what may be any file.
        cause = "it is not gzipped, or fails its checksum" if isinstance(error, gzip.BadGzipFile) else error
        raise BadBackup(f"{name} is damaged, or is no gpufleet backup ({cause}). Use another.") from None


def member(tar: tarfile.TarFile, name: str) -> IO[bytes]:
    file = tar.extractfile(name) if name in tar.getnames() and tar.getmember(name).isfile() else None
    if not file:
        raise ValueError(f"it holds no {name}")
    return file

"""A backup's file: a gzipped tar of its description, the server token and a snapshot of etcd.

The snapshot holds the hub's keys with all other Secrets, and k3s' own keys. The token opens both.
"""

from __future__ import annotations

import gzip
import io
import json
import shutil
import tarfile
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...credentials import digest
from ...errors import FleetError
from ..k3s.snapshot import is_whole

FORMAT = 1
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
    described = json.dumps({"version": FORMAT, **description._asdict(), "token": digest(token)}, indent=1)
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as tar, snapshot.open("rb") as state:
        for name, text in ((_DESCRIPTION, described), (_TOKEN, token)):
            content = f"{text}\n".encode()
            tar.addfile(_member(name, len(content)), io.BytesIO(content))
        tar.addfile(_member(_SNAPSHOT, snapshot.stat().st_size), state)


def read(path: Path, snapshot_to: IO[bytes] | None = None) -> tuple[Description, str]:
    """The description and the token, once every byte has been checked. No name in the file is used as a path."""
    try:
        with gzip.open(path) as plain, tarfile.open(fileobj=plain, mode="r:") as tar:
            stored = json.loads(_open(tar, _DESCRIPTION).read(_LONGEST_TEXT))
            if stored["version"] != FORMAT:
                raise BadBackup(f"{path} has format {stored['version']}, from a newer gpufleet. Use that release.")
            description = Description(*(stored[field] for field in Description._fields))
            token = _open(tar, _TOKEN).read(_LONGEST_TEXT).decode().strip()
            if digest(token) != stored["token"]:
                raise ValueError("its token is not the one that was saved")
            if not is_whole(_open(tar, _SNAPSHOT), tar.getmember(_SNAPSHOT).size):
                raise ValueError("its snapshot does not match its checksum")
            while plain.read(_CHUNK):  # gzip's own checksum is at the very end.
                pass
            state = _open(tar, _SNAPSHOT)
            if snapshot_to:
                shutil.copyfileobj(state, snapshot_to, _CHUNK)
    except (gzip.BadGzipFile, EOFError, zlib.error, tarfile.TarError, ValueError, KeyError, TypeError) as error:
        # gzip would quote the first bytes, of what may be any file.
        cause = "it is not gzipped, or fails its checksum" if isinstance(error, gzip.BadGzipFile) else error
        raise BadBackup(f"{path} is damaged, or is no gpufleet backup ({cause}). Use another.") from None
    return description, token


def _member(name: str, size: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size, member.mode = size, 0o600
    return member


def _open(tar: tarfile.TarFile, name: str) -> IO[bytes]:
    file = tar.extractfile(name) if name in tar.getnames() and tar.getmember(name).isfile() else None
    if not file:
        raise ValueError(f"it holds no {name}")
    return file

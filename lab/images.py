"""The lab's one container image, made from Debian's static busybox. It serves as pause image and as workload."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping
from pathlib import Path

from lab import aptrepo
from lab.rootfs import Rootfs
from lab.system import cached, run

NAME = "localhost/busybox:lab"
CONFIG = {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]}


def ensure(base: Rootfs) -> Path:
    """The folder that holds busybox.tar, in the format of `docker save`."""
    return cached("images", (1, base.folder.name, NAME, CONFIG), lambda out: _build(base.root / "usr/bin/busybox", out))


def _build(busybox: Path, folder: Path) -> None:
    applets = {f"bin/{name}": "busybox" for name in run(busybox, "--list").split() if name != "busybox"}
    layer = _tar({"bin": 0o755, "etc": 0o755, "tmp": 0o1777, "bin/busybox": busybox.read_bytes(), **applets})
    config = {
        "os": "linux",
        "architecture": aptrepo.architecture(),
        "config": CONFIG,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"RepoTags": [NAME], "Config": "config.json", "Layers": ["layer.tar"]}]
    documents = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    (folder / "busybox.tar").write_bytes(_tar({**documents, "layer.tar": layer}))


def _tar(members: Mapping[str, bytes | str | int]) -> bytes:
    """Bytes make a file, text a link to that target, and a number a folder with that mode."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, value in members.items():
            entry, data = tarfile.TarInfo(name), None
            if isinstance(value, bytes):
                entry.mode, entry.size, data = 0o755, len(value), io.BytesIO(value)
            elif isinstance(value, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, value
            else:
                entry.type, entry.mode = tarfile.DIRTYPE, value
            archive.addfile(entry, data)
    return buffer.getvalue()

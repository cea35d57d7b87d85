"""The lab's container images: Debian's static busybox, as pause image and as workload, and CoreDNS."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping
from pathlib import Path

from lab import aptrepo, kubernetes
from lab.guest.k3s.paths import COREDNS_IMAGE, COREDNS_IMAGE_ARCHIVE
from lab.rootfs import Rootfs
from lab.system import cached, run

NAME = "localhost/busybox:lab"
CONFIG = {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]}


def ensure(base: Rootfs) -> Path:
    """The folder that holds busybox.tar and coredns.tar, in the format of `docker save`."""
    recipe = (2, base.folder.name, NAME, CONFIG, kubernetes.COREDNS)
    return cached("images", recipe, lambda out: _build(base.root / "usr/bin/busybox", out))


def _build(busybox: Path, folder: Path) -> None:
    applets = {f"bin/{name}": "busybox" for name in run(busybox, "--list").split() if name != "busybox"}
    layer = _tar({"bin": 0o755, "etc": 0o755, "tmp": 0o1777, "bin/busybox": busybox.read_bytes(), **applets})
    (folder / "busybox.tar").write_bytes(_image(NAME, CONFIG, layer))
    layer = _tar({"etc": 0o755, "coredns": kubernetes.coredns().read_bytes()})
    (folder / COREDNS_IMAGE_ARCHIVE.name).write_bytes(_image(COREDNS_IMAGE, {"Entrypoint": ["/coredns"]}, layer))


def _image(name: str, settings: Mapping[str, object], layer: bytes) -> bytes:
    config = {
        "os": "linux",
        "architecture": aptrepo.architecture(),
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"RepoTags": [name], "Config": "config.json", "Layers": ["layer.tar"]}]
    documents = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    return _tar({**documents, "layer.tar": layer})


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

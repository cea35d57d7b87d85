"""The stand-in for KubeVirt's launcher image: Debian's builds of the real one's tools, and the stand-in launcher."""

import hashlib
import json
import shutil
from pathlib import Path

from lab import aptrepo, mirror
from lab.guest.kubevirt import launcher
from lab.standins.kubevirt import VERSIONS
from lab.system import cached, run, symlink, write
from lab.vms import roots

REPOSITORY = "kubevirt/virt-launcher"
PACKAGES = (
    *("bash", "coreutils", "findutils", "grep", "sed", "gawk", "tar", "gzip", "xz-utils", "curl", "ca-certificates"),
    *("python3", "xorriso", "ovmf", "qemu-utils", "qemu-system-x86"),
)
UNUSED = (
    *("usr/bin/qemu-system-i386", "usr/bin/qemu-system-x86_64-microvm", "usr/share/ovmf", "usr/share/OVMF/*secboot*"),
    *("usr/bin/qemu-storage-daemon", "usr/lib/*/gconv", "usr/lib/*/perl*", "usr/share/perl*", "dev/*"),
)
# The real image is RPMs unpacked without their scripts, so the bundle in which curl looks by itself was never made.
AUTHORITIES = "usr/share/pki/ca-trust-source/ca-bundle.trust.p11-kit"
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nqemu:x:107:107::/home/qemu:/bin/bash\n",
    "etc/group": "root:x:0:\nqemu:x:107:\n",
    "usr/bin/virt-tail": '#!/bin/sh\ntrap exit TERM\ntail -n +1 -F "$2" 2>/dev/null &\nwait\n',
}
LINKS = {"usr/bin/sh": "bash", "usr/bin/awk": "gawk", "var/run": "../run"}
SETTINGS = {"User": "107", "Env": ["PATH=/usr/sbin:/usr/bin"], "Entrypoint": ["/usr/bin/virt-launcher"]}


def publish(www: Path) -> None:
    """Under /v2, where the hosts' containerd asks for what is named quay.io."""
    program = "#!/usr/bin/python3 -I\n" + Path(launcher.__file__).read_text()
    tools = roots.unpacked(PACKAGES)
    recipe = (1, tools, UNUSED, FILES, LINKS, SETTINGS, VERSIONS, program)
    symlink(www / "v2" / REPOSITORY, cached("vm-launcher", recipe, lambda out: _build(tools, program, out)))


def _build(tools: Path, program: str, folder: Path) -> None:
    root = roots.copy(tools, folder / "root")
    run("rm", "-rf", "--", *(path for pattern in UNUSED for path in root.glob(pattern)))
    for name, text in {**FILES, launcher.COMMAND.lstrip("/"): program}.items():
        write(root / name, text, 0o755 if text.startswith("#!") else 0o644)
    write(root / AUTHORITIES, "".join(path.read_text() for path in root.glob("usr/share/ca-certificates/*/*.crt")))
    for name, target in LINKS.items():
        if (root / name).is_dir() and not (root / name).is_symlink():
            (root / name).rmdir()
        symlink(root / name, target)
    run("chroot", root, "python3", "-c", "import json, pathlib, signal, socket, subprocess, threading, typing")
    (folder / "blobs").mkdir()
    run("tar", "--numeric-owner", "-C", root, "-cf", folder / "layer", ".")
    shutil.rmtree(root)
    layer = _blob(folder / "layer", "layer.v1.tar")
    config = {"os": "linux", "architecture": aptrepo.architecture(), "config": SETTINGS}
    write(folder / "config", json.dumps({**config, "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}))
    parts = {"config": _blob(folder / "config", "config.v1+json"), "layers": [layer]}
    manifest = json.dumps({"schemaVersion": 2, "mediaType": mirror.MANIFEST_TYPE, **parts})
    for name in (*VERSIONS, f"sha256:{hashlib.sha256(manifest.encode()).hexdigest()}"):
        write(folder / "manifests" / name, manifest)


def _blob(file: Path, kind: str) -> dict[str, object]:
    with file.open("rb") as content:
        name = f"sha256:{hashlib.file_digest(content, 'sha256').hexdigest()}"
    size = file.rename(file.with_name("blobs") / name).stat().st_size
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": name, "size": size}

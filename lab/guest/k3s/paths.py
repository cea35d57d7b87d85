"""Where k3s keeps things, where the lab keeps what k3s would embed, and how files are written."""

import os
from pathlib import Path

DATA = Path("/var/lib/rancher/k3s")
CONFIG = Path("/etc/rancher/k3s/config.yaml")
ADMIN_KUBECONFIG = Path("/etc/rancher/k3s/k3s.yaml")
NODE_PASSWORD = Path("/etc/rancher/node/password")
CONTAINERD_SOCKET = Path("/run/k3s/containerd/containerd.sock")

KUBERNETES = Path("/opt/k8s")
CTR = Path("/usr/bin/ctr")
LAB_DISK = Path("/var/lib/lab-disk")
WIREGUARD_GO = LAB_DISK / "wireguard-go"
LAB_IMAGE_ARCHIVE = Path("/opt/lab-images/busybox.tar")
LAB_IMAGE = "localhost/busybox:lab"
# The lab's mirror, which stands for KubeVirt's registry.
LAB_REGISTRY = "http://10.77.0.1"
COREDNS_IMAGE_ARCHIVE = Path("/opt/lab-images/coredns.tar")
COREDNS_IMAGE = "localhost/coredns:lab"


def write(path: Path, content: str | bytes, mode: int = 0o600) -> Path:
    """Replace a file in one step, so that a killed k3s leaves no half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    draft.chmod(mode)
    return draft.replace(path)


def link(path: Path, target: Path) -> None:
    path.unlink(missing_ok=True)
    path.symlink_to(target)

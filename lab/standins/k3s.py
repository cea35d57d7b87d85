"""Publishes the k3s stand-in on the lab's mirror, laid out as k3s' own releases are."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

VERSIONS = ("v1.36.5+k3s1", "v1.36.4+k3s1", "v1.35.3+k3s1")
ASSETS = {"amd64": "k3s", "arm64": "k3s-arm64"}
REAL_BINARY_VARIABLE = "GPUFLEET_LAB_K3S"

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_LAUNCHER = """\
#!/usr/bin/python3 -IB
# This is not k3s. It is the gpufleet lab's stand-in for k3s {version} ({architecture}), and runs on lab hosts only.
import sys

sys.path.insert(0, "/opt/lab")
from lab.guest.k3s.cli import main

sys.exit(main("{version}", sys.argv))
"""


def publish(www: Path) -> None:
    """Fill www/k3s with the stand-in's releases, or with the one real binary that the environment names."""
    real = os.environ.get(REAL_BINARY_VARIABLE)
    releases = _real_release(Path(real)) if real else _stand_in_releases()
    for version, binaries in releases.items():
        for architecture, content in binaries.items():
            asset = ASSETS[architecture]
            sums = f"{hashlib.sha256(content).hexdigest()}  {asset}\n"
            _write(www / "k3s" / version / asset, content)
            _write(www / "k3s" / version / f"sha256sum-{architecture}.txt", sums.encode())
    # A stand-in left beside a real binary would let a run pass without ever using the real one.
    for folder in (www / "k3s").iterdir():
        if folder.name not in releases:
            shutil.rmtree(folder)


def _stand_in_releases() -> dict[str, dict[str, bytes]]:
    return {
        version: {name: _LAUNCHER.format(version=version, architecture=name).encode() for name in ASSETS}
        for version in VERSIONS
    }


def _real_release(binary: Path) -> dict[str, dict[str, bytes]]:
    problem = f"{REAL_BINARY_VARIABLE} must name an executable k3s binary for this machine, but {binary}"
    try:
        answer = subprocess.run([binary.absolute(), "--version"], capture_output=True, text=True, check=False)
    except OSError as error:
        raise RuntimeError(f"{problem} cannot be run: {error.strerror}.") from error
    found = re.search(r" version (v\d+\.\d+\.\d+[\w.-]*\+k3s\d+)", answer.stdout)
    if not found:
        raise RuntimeError(f"{problem} does not report a k3s version.")
    return {found[1]: {_ARCHITECTURES[platform.machine()]: binary.read_bytes()}}


def _write(path: Path, content: bytes) -> None:
    """Replace the file in one step, since a host may be downloading it."""
    if path.exists() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(content)
    draft.replace(path)

"""Upstream Kubernetes, etcd and CoreDNS, from conda-forge."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path

from lab.system import LabError, cached, say

VERSION = "1.34.3"
SPECS = (*(f"kubernetes-{part} =={VERSION}" for part in ("server", "node", "client")), "etcd")
COREDNS = "coredns ==1.8.4"


def ensure() -> Path:
    """The folder that holds the programs."""
    what = f"Kubernetes {VERSION} and etcd"
    return cached("kubernetes", (1, SPECS), lambda folder: _build(folder, SPECS, what)) / "prefix/bin"


def coredns() -> Path:
    """The program, which is linked statically."""
    return cached("coredns", (1, COREDNS), lambda folder: _build(folder, [COREDNS], "CoreDNS")) / "prefix/bin/coredns"


def _build(folder: Path, specs: Sequence[str], what: str) -> None:
    say(f"fetching {what} (once)")
    try:
        asyncio.run(_install(specs, folder / "prefix", folder / "downloads"))
    except Exception as error:  # rattler's exceptions share no base class
        raise LabError(f"Cannot fetch {what} from conda-forge: {error}") from error
    shutil.rmtree(folder / "downloads")


async def _install(specs: Sequence[str], prefix: Path, downloads: Path) -> None:
    import rattler  # slow to load, and needed only once

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

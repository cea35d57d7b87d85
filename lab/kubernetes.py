"""Upstream Kubernetes and etcd, from conda-forge."""

import asyncio
import shutil
from pathlib import Path

from lab.system import LabError, cached, say

VERSION = "1.34.3"
SPECS = (*(f"kubernetes-{part} =={VERSION}" for part in ("server", "node", "client")), "etcd")


def ensure() -> Path:
    """The folder that holds the programs."""
    return cached("kubernetes", (1, SPECS), _build) / "prefix/bin"


def _build(folder: Path) -> None:
    say(f"fetching Kubernetes {VERSION} and etcd (once)")
    try:
        asyncio.run(_install(folder / "prefix", folder / "downloads"))
    except Exception as error:  # rattler's exceptions share no base class
        raise LabError(f"Cannot fetch Kubernetes from conda-forge: {error}") from error
    shutil.rmtree(folder / "downloads")


async def _install(prefix: Path, downloads: Path) -> None:
    import rattler  # slow to load, and needed only once

    records = await rattler.solve(
        ["conda-forge"],
        SPECS,
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

"""Programs from conda-forge, in the lab's cache."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path

from lab.system import LabError, cached, say


def programs(kind: str, what: str, specs: Sequence[str]) -> Path:
    """The folder that holds them."""
    return cached(kind, (1, specs), lambda folder: _build(folder, specs, what)) / "prefix/bin"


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

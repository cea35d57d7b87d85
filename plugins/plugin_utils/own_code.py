"""The controller's code, as hosts get it."""

import fcntl
from collections.abc import Callable
from pathlib import Path

from ansible import constants

from ..module_utils.host.components.runtime import bundle
from .settings import COLLECTION


def packed() -> str:
    return _once_a_run("gpufleet-bundle", lambda: bundle.pack(bundle.collect(COLLECTION)))


def digest() -> str:
    return _once_a_run("gpufleet-digest", lambda: bundle.digest(bundle.collect(COLLECTION)))


def _once_a_run(name: str, make: Callable[[], str]) -> str:
    """Each host's task is a process of its own. They share one file, in a folder that ends with the run."""
    file = Path(constants.DEFAULT_LOCAL_TMP, name)
    with file.with_suffix(".draft").open("a") as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        if not file.exists():
            draft.truncate(0)
            draft.write(make())
            draft.flush()
            Path(draft.name).rename(file)
    return file.read_text()

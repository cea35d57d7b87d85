"""The encrypting library, for a server whose runtime is older than the controller, as it is before an upgrade."""

from __future__ import annotations

import importlib.util
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ....base.errors import FleetError
from ...components.runtime.environment import PIP_OPTIONS, pip_environment
from ...components.runtime.settings import read_settings
from ...engine import proxy
from ...engine.layout import HOME, PYTHON
from ...engine.plan import Plan

NAME = "pyrage"


@contextmanager
def at_hand(plan: Plan, requirement: str) -> Iterator[None]:
    """It is fetched for this block alone, since only an upgrade changes the runtime. `requirement` has its hashes."""
    if importlib.util.find_spec(NAME):
        yield
        return
    host, way = plan.host, proxy.load(plan.host.root)
    settings, _ = read_settings(plan.manifest.section("settings").get("runtime", {}))
    # Not in /tmp, from which many machines load no code.
    with tempfile.TemporaryDirectory(dir=host.path(HOME), prefix=f".{NAME}-") as folder:
        (listing := Path(folder, "requirements.txt")).write_text(requirement)
        argv = (PYTHON, "-I", "-m", "pip", "install", *PIP_OPTIONS, f"--target={folder}", "-r", str(listing))
        result = host.run(*argv, timeout=600, env=pip_environment(settings, way))
        if not result.ok:
            raise FleetError(
                f"This server's gpufleet is too old to encrypt a backup, and pip could not fetch {NAME}. Add that to "
                f"the wheelhouse or the index, or upgrade first.\n{way.hide(result.tail(6))}"
            )
        sys.path.append(folder)
        try:
            yield
        finally:
            sys.path.remove(folder)

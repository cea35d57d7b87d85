"""What the modules that talk to the cluster share. They run on a server, or anywhere with `kubeconfig`."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ansible.module_utils.common.respawn import has_respawned, respawn_module

from ..base.errors import FleetError
from ..host.engine.k3s_layout import ADMIN_KUBECONFIG
from ..host.engine.layout import PYTHON
from .ansible_module import Module
from .host_module import report

if TYPE_CHECKING:
    from ..service.core import Context

KUBECONFIG_OPTION = {"kubeconfig": {"type": "path"}}


def enter_runtime(module: Module) -> bool:
    """Start the module again under gpufleet's own Python, if need be. Says whether `cluster/` can be imported."""
    if not has_respawned() and sys.executable != PYTHON and not module.params.get("kubeconfig") and _has_runtime():
        respawn_module(PYTHON)
    usable = sys.version_info >= (3, 11) and importlib.util.find_spec("lightkube") is not None
    if not usable and not has_respawned() and _has_runtime():
        respawn_module(PYTHON)
    return usable


def open_context(kubeconfig: str | None = None, timeout: float = 10) -> Context:
    from ..service.core import Context

    if not kubeconfig and not os.access(ADMIN_KUBECONFIG, os.R_OK):
        raise FleetError(f"{ADMIN_KUBECONFIG} cannot be read. Run this on a server as root, or give `kubeconfig`.")
    return Context.open(Path(kubeconfig or ADMIN_KUBECONFIG), "ansible", timeout)


def with_context(module: Module, act: Callable[[Context], dict[str, Any]], timeout: float = 10) -> None:
    """Return what `act` does. It must import from `service/` and `cluster/` only once it is called."""
    usable = enter_runtime(module)

    def run(_: object) -> dict[str, Any]:
        if not usable:
            fix = "Run it on a server, or set ansible_python_interpreter to a Python that has the gpufleet package."
            raise FleetError(f"This module needs Python 3.11 or later with lightkube, unlike {sys.executable}. {fix}")
        return act(open_context(module.params["kubeconfig"], timeout))

    report(module, run)


def _has_runtime() -> bool:
    return os.access(PYTHON, os.X_OK)

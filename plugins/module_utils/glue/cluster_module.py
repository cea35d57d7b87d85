"""What the modules that talk to the cluster share. They run on a server, or anywhere with `kubeconfig`."""

from __future__ import annotations

import getpass
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ansible.module_utils.common.respawn import has_respawned, respawn_module

from ..base.errors import FleetError
from ..host.engine.k3s_layout import ADMIN_KUBECONFIG
from ..host.engine.layout import PYTHON
from .ansible_module import Module
from .host_module import report

if TYPE_CHECKING:
    from ..cluster.principal import Principal
    from ..cluster.store import Store
    from ..kube.client import KubeClient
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


def open_store(kubeconfig: str | None = None) -> tuple[Store, Principal]:
    """The store, and the caller that the audit log names. Whoever holds the kubeconfig is an admin."""
    from ..cluster.principal import Principal
    from ..cluster.store import Store
    from ..kube.client import KubeClient

    if not kubeconfig and not os.access(ADMIN_KUBECONFIG, os.R_OK):
        raise FleetError(f"{ADMIN_KUBECONFIG} cannot be read. Run this on a server as root, or give `kubeconfig`.")
    login = os.environ.get("SUDO_USER") or getpass.getuser()
    return Store(KubeClient(Path(kubeconfig or ADMIN_KUBECONFIG))), Principal("admin", f"({login})", "ansible")


def with_store(module: Module, act: Callable[[Store, Principal], dict[str, Any]]) -> None:
    """Return what `act` does. It must import from `cluster/` only once it is called."""
    usable = enter_runtime(module)

    def run(_: object) -> dict[str, Any]:
        if not usable:
            fix = "Run it on a server, or set ansible_python_interpreter to a Python that has the gpufleet package."
            raise FleetError(f"This module needs Python 3.11 or later with lightkube, unlike {sys.executable}. {fix}")
        return act(*open_store(module.params["kubeconfig"]))

    report(module, run)


def with_rest(module: Module, act: Callable[[KubeClient, Callable[..., None]], dict[str, Any]]) -> None:
    """Like `with_store`, for holds and status. `act` is given a client and a function that logs a change."""

    with_store(module, lambda store, caller: act(store.api, partial(store.audit, caller)))


def with_context(module: Module, act: Callable[[Context], dict[str, Any]]) -> None:
    """Return what `act` does. It must import from `service/` only once it is called."""

    def run(store: Store, caller: Principal) -> dict[str, Any]:
        from ..service.core import Context

        return act(Context(store.api, caller))

    with_store(module, run)


def _has_runtime() -> bool:
    return os.access(PYTHON, os.X_OK)

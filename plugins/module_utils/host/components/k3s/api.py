"""The Kubernetes API, with one of the credentials that k3s keeps on this machine."""

import json
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ....base.errors import FleetError
from ....kube.client import KubeClient
from ....kube.errors import ApiUnreachable
from ...engine.k3s_layout import ADMIN_KUBECONFIG, BINARY
from ...engine.layout import PYTHON
from ...engine.system import Host, Result


def connect(host: Host, kubeconfig: str = ADMIN_KUBECONFIG) -> KubeClient:
    """On the system's Python, which may have no YAML, k3s' kubectl reads the file.

    Raises ApiUnreachable for as long as k3s has not written it.
    """
    try:
        config = None if sys.executable == PYTHON else _parsed(host, kubeconfig)
        return KubeClient(host.path(kubeconfig), 15, config)
    except FleetError as error:
        raise ApiUnreachable(str(error)) from None


def _parsed(host: Host, kubeconfig: str) -> Any:
    try:
        version: object = host.path(kubeconfig).read_bytes()
    except OSError:
        version = object()
    return json.loads(_as_json(host.run, kubeconfig, version))


@lru_cache(maxsize=4)
def _as_json(run: Callable[..., Result], kubeconfig: str, version: object) -> str:
    """Once for each version of the file: waits connect at every look, and kubectl costs more than the look."""
    shown = run(BINARY, "kubectl", f"--kubeconfig={kubeconfig}", "config", "view", "--raw", "--output=json")
    if not shown.ok:
        raise ApiUnreachable(shown.err.strip().rpartition("\n")[2] or f"kubectl ended with code {shown.code}")
    return shown.out

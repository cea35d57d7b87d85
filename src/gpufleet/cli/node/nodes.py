"""Reaching nodes by whichever way this user has."""

import getpass
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from ansible_collections.gpufleet.core.plugins.module_utils.base import audit
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.holds.node_actions import Direct, Nodes, Outcome
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.drain import Work
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.holds import as_node_name
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.hub_client import HubClient, HubUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.status import Status

from ..common import access

T = TypeVar("T")
PATIENCE = 15


class ThroughHub:
    """`detour` is a node's way to the Kubernetes API: its owner can pause it even while the hub service is down."""

    def __init__(self, hub: HubClient, detour: Callable[[], Nodes] | None = None) -> None:
        self._hub = hub
        self._detour = detour

    def status(self, name: str) -> Status:
        return self._ask("GET", f"/nodes/{name}", None, lambda nodes: nodes.status(name))

    def all(self) -> list[Status]:
        return self._ask("GET", "/nodes", None, None)

    def pause(self, name: str, reason: str, dry_run: bool) -> Outcome:
        body = {"reason": reason, "dry_run": dry_run}
        return self._ask("POST", f"/nodes/{name}/pause", body, lambda nodes: nodes.pause(name, reason, dry_run))

    def resume(self, name: str, holder: str | None, dry_run: bool) -> Outcome:
        body = {"holder": holder, "dry_run": dry_run}
        return self._ask("POST", f"/nodes/{name}/resume", body, lambda nodes: nodes.resume(name, holder, dry_run))

    def evict(self, name: str, stop_vms: bool = False) -> list[Work]:
        body = {"stop_vms": True} if stop_vms else None
        return self._ask("POST", f"/nodes/{name}/evict", body, lambda nodes: nodes.evict(name, stop_vms))

    def _ask(self, method: str, path: str, body: Any, otherwise: Callable[[Nodes], T] | None) -> T:
        try:
            return cast(T, self._hub.request(method, path, body))
        except HubUnreachable as error:
            failure = ApiUnreachable(str(error))
        if not (self._detour and otherwise):
            raise failure
        try:
            return otherwise(self._detour())
        except ApiUnreachable:
            raise failure from None


def connect(kubeconfig: Path | None, patience: float = PATIENCE) -> Nodes:
    """`patience` is the seconds that a server may stay silent."""
    way = access.resolve(kubeconfig, timeout=patience)
    direct = partial(_direct, way.kubeconfig, patience) if way.kubeconfig else None
    if way.hub:
        return ThroughHub(way.hub, direct)
    assert direct
    return direct()


def target(name: str | None) -> str:
    if found := access.this_node() if name is None else as_node_name(name):
        return found
    raise FleetError("This machine is not a node, so name one. `gpufleet node list` shows the names.")


def _direct(kubeconfig: Path, patience: float) -> Nodes:
    def log(action: str, subject: str, **details: Any) -> None:
        audit.record(f"({os.environ.get('SUDO_USER') or getpass.getuser()})", "kubeconfig", action, subject, **details)

    return Direct(KubeClient(kubeconfig, patience), log=log)

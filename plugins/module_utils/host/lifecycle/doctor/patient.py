"""The machine under examination, and the facts that several checks need."""

from __future__ import annotations

import os
from typing import Any

from ....base.errors import FleetError
from ....kube.client import Json, KubeClient
from ....kube.errors import NotFound
from ....kube.paths import NODES
from ...components.guardian import install
from ...components.guardian.status import live_status
from ...components.vfio.layout import JOURNAL, resting
from ...engine.k3s_layout import KUBELET_KUBECONFIG, OPERATOR_ROLE, UNITS
from ...engine.manifest import MANIFEST, Manifest
from ...engine.system import Host
from ...engine.systemd import UnitState, unit_state
from ...hardware.pci import Gpu, find_gpus
from .findings import REPAIR, CannotCheck, NotNeeded


class NoAnswer(CannotCheck):
    """The Kubernetes API was asked in vain. One check reports that as its failure, and the others cannot run."""

    def __init__(self, error: FleetError) -> None:
        self.error = error
        self.gone = isinstance(error, NotFound)
        super().__init__("no_api", "This machine's Node cannot be read.", "Mend what the check `node` found.")


class Patient:
    """`seconds` is how long a card or a server may take to answer."""

    def __init__(self, host: Host, seconds: float, api: KubeClient | None = None, root: bool | None = None) -> None:
        self.host, self.seconds = host, seconds
        self._api, self._root = api, os.geteuid() == 0 if root is None else root
        self._node: Json | NoAnswer | None = None

    def need_root(self) -> None:
        if not self._root:
            raise CannotCheck("not_root", "Only root can see this.", "Run it with sudo.")

    def manifest(self) -> Manifest:
        try:
            return Manifest(self.host)
        except FleetError:
            raise CannotCheck(
                "manifest", f"{MANIFEST} cannot be read.", "Mend what the check `install` found."
            ) from None

    def settings(self) -> dict[str, Any]:
        return self.manifest().section("settings")

    def k3s(self) -> dict[str, Any]:
        if "k3s" not in self.settings():
            raise CannotCheck("not_joined", "This machine has not joined a cluster.", REPAIR)
        return dict(self.settings()["k3s"])

    def k3s_unit(self) -> str:
        return UNITS[self.k3s()["role"]]

    def is_server(self) -> bool:
        return bool(self.settings().get("k3s", {}).get("role") == "server")

    def unit(self, name: str) -> UnitState:
        if not self.host.exists("/run/systemd/system"):
            raise CannotCheck(
                "no_systemd", "systemd does not run here.", "Run this on the machine, not in a container."
            )
        return unit_state(self.host, name)

    def need_gpu_node(self) -> None:
        if self.is_server() and self.settings().keys().isdisjoint(("nvidia_driver", install.ROLE, OPERATOR_ROLE)):
            raise NotNeeded("This server is no GPU node.")

    def host_gpus(self) -> list[Gpu]:
        """The cards that NVIDIA's driver should have. Asking them during a switch would hold it up."""
        self.need_gpu_node()
        if self.host.exists(JOURNAL):
            raise CannotCheck("switching", "A switch of mode is not finished.", "See the check `vfio`.")
        if not (gpus := find_gpus(self.host)):
            raise CannotCheck("no_gpu", "There is no card to check.", "Mend what the check `cards` found.")
        if not (kept := [gpu for gpu in gpus if gpu.mode != "vfio"]):
            raise NotNeeded("Every card is set aside for VMs.")
        return kept

    def need_guardian(self) -> None:
        self.need_gpu_node()
        if OPERATOR_ROLE in self.settings():
            raise NotNeeded("NVIDIA's GPU Operator serves the cards.")
        if resting(self.host):
            self.host_gpus()
        self.k3s()

    def guardian(self) -> dict[str, Any]:
        self.need_guardian()
        if (status := live_status(self.host)) is None:
            raise CannotCheck("no_guardian", "The guardian does not run.", "Mend what the check `guardian` found.")
        return status

    def node(self) -> Json:
        """It is asked for once, so that a dead server costs one wait."""
        name = self.k3s()["node_name"]
        self.need_root()
        if self._node is None:
            try:
                self._api = self._api or KubeClient(self.host.path(KUBELET_KUBECONFIG), self.seconds)
                self._node = self._api.read(NODES, name)
            except FleetError as error:
                self._node = NoAnswer(error)
        if isinstance(self._node, NoAnswer):
            raise self._node
        return self._node

    def ask(self, method: str, path: str, body: object = None) -> Any:
        self.node()
        assert self._api
        return self._api.request(method, path, body)

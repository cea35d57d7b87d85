"""What the service knows of the cluster, and tells it. Nothing waits for this thread."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import report
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.cards import Bus
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.layout import JOURNAL
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.node import Node
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.record import load_record
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.kube import objects
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import (
    mode_requests,
    passthrough_states,
    permitted,
)

from ..guardian.background import Background
from ..guardian.cluster import link

log = logging.getLogger(__name__)

COMPONENT = "gpufleet-vm-cards"
# KubeVirt's list cannot be watched. It is read more often while it lacks a model of this machine.
IDLE_SECONDS, LACKING_SECONDS, RETRY_SECONDS = 60, 10, 3


class Cluster(Background):
    def __init__(self, host: Host, settings: Settings, changed: Callable[[], None]) -> None:
        super().__init__("cluster")
        self.node: Json | None = None
        self.entries: list[Json] = []
        """KubeVirt's permitted devices."""
        kubeconfig: Path = host.path(settings.kubeconfig)
        self._host, self._changed = host, changed
        self._link = Node(host, settings, link.connect(kubeconfig))
        self._watch = link.Watch(kubeconfig, NODES, f"metadata.name={settings.node_name}", self._hear)
        self._wanted: object = None
        self._problem = ""

    def start(self) -> None:
        self._watch.start()
        super().start()

    def want(self, *circumstances: object) -> None:
        """Look at the cluster again, if these have changed."""
        if circumstances != self._wanted:
            self._wanted = circumstances
            self.look()

    def announce(self, kind: str, reason: str, message: str, *, pod: Json | None = None) -> None:
        name = self._link.name
        about = {"kind": "Pod", **pod} if pod else {"kind": "Node", "name": name, "uid": name}
        source = {"component": COMPONENT, "host": name}
        with suppress(FleetError):
            self._link.api.create(objects.event(f"{name}.{time.time_ns():x}", about, source, kind, reason, message))

    def _hear(self, nodes: list[Json] | None) -> None:
        before, self.node = self.node, nodes[0] if nodes else None
        if _essence(before) != _essence(self.node):
            self._changed()
            self.look()

    def _run(self) -> None:
        while not self._stopping:
            self._wakeup.clear()
            try:
                pause, problem = self._visit(), ""
            except FleetError as error:
                pause, problem = RETRY_SECONDS, str(error)
            if problem and not self._problem:
                log.warning("the cluster is out of reach: %s", problem)
            self._problem = problem
            self._wakeup.wait(pause)

    def _visit(self) -> float:
        """Returns the seconds until the next."""
        state = report.published(Bus(self._host, load_record(self._host)))
        # A switch speaks for itself. Should it begin just now, the watch shows that this was wrong.
        if self.node and not self._host.exists(JOURNAL) and _written(self.node) != passthrough_states.text(state):
            self._link.publish(state)
        if (entries := permitted.read(self._link.api)) != self.entries:
            self.entries = entries
            self._changed()
        lent = (card["pci_id"] for card in state["cards"] if card["mode"] == "vfio")
        return IDLE_SECONDS if all(permitted.selecting(entries, pci_id) for pci_id in lent) else LACKING_SECONDS


def _written(node: Json) -> str | None:
    return objects.annotations_of(node).get(passthrough_states.ANNOTATION)


def _essence(node: Json | None) -> object:
    return node and (holds.read(node), mode_requests.pending(node), _written(node))

"""All that the guardian does on the API server. It has its own thread, so the plugin never waits for the server."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.client import connect
from lightkube import ALL_NS, ApiError, Client
from lightkube.models.core_v1 import EventSource, ObjectReference
from lightkube.models.meta_v1 import DeleteOptions, ObjectMeta, Preconditions
from lightkube.resources.core_v1 import Event, Node, Pod
from lightkube.types import PatchType
from lightkube.utils.quantity import parse_quantity

from . import labels, rejected

log = logging.getLogger(__name__)

COMPONENT = "gpufleet-guardian"
IDLE_SECONDS = 10
# After a change, kubelet takes a while to report devices and to reject pods.
ALERT_SECONDS, ALERT_INTERVAL = 60, 1
MOST_EVENTS = 100
NOT_FOUND, CONFLICT, UNAUTHORIZED, TOO_MANY = 404, 409, 401, 429


@dataclass(frozen=True)
class Wish:
    labels: Mapping[str, str]
    healthy: Mapping[str, int]
    """By resource name."""
    registered: bool


@dataclass(frozen=True)
class Sighting:
    checked: float = 0
    """When the Node was last asked for, on the monotonic clock."""
    problem: str = ""
    allocatable: Mapping[str, int] = field(default_factory=dict)
    labelled: bool = False


class NodeKeeper:
    def __init__(self, name: str, kubeconfig: Path, changed: Callable[[], None]) -> None:
        self.sighting = Sighting()
        self._name = name
        self._kubeconfig = kubeconfig
        self._changed = changed
        self._client: Client | None = None
        self._wish: Wish | None = None
        self._events: deque[Event] = deque()
        self._alert_until = 0.0
        self._sweep_problem = ""
        self._bell = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="node", daemon=True)

    def want(self, wish: Wish) -> None:
        if wish != self._wish:
            self._wish, self._alert_until = wish, time.monotonic() + ALERT_SECONDS
            self.look()
        if self._thread.ident is None:
            self._thread.start()

    def announce(self, kind: str, reason: str, message: str) -> None:
        """Post an event on the Node, now or when the API server is back."""
        if len(self._events) >= MOST_EVENTS:
            return
        now = datetime.now(UTC).replace(microsecond=0)
        event = Event(
            # A fixed name, so that sending it twice makes one event.
            metadata=ObjectMeta(name=f"{self._name}.{time.time_ns():x}", namespace="default"),
            # `kubectl describe node` finds events whose uid is the node's name, as kubelet writes them.
            involvedObject=ObjectReference(apiVersion="v1", kind="Node", name=self._name, uid=self._name),
            source=EventSource(component=COMPONENT, host=self._name),
            type=kind,
            reason=reason,
            message=message,
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        self._events.append(event)
        self.look()

    def look(self) -> None:
        self._bell.set()

    def stop(self) -> None:
        self._stopping = True
        self.look()

    def _run(self) -> None:
        while not self._stopping:
            self._bell.clear()
            self._visit()
            self._changed()
            self._bell.wait(ALERT_INTERVAL if time.monotonic() < self._alert_until else IDLE_SECONDS)
        self._disconnect()

    def _visit(self) -> None:
        assert self._wish
        wish, started = self._wish, time.monotonic()
        try:
            client = self._client = self._client or connect(self._kubeconfig, COMPONENT)
            allocatable = self._tend_node(client, wish)
            self._sweep(client, wish)
            self._post_events(client)
        except Exception as error:  # Whatever the network or the server does, the cards stay on offer.
            # The next visit reads the certificate again: k3s replaces it at each start.
            self._disconnect()
            problem = " ".join(str(error).split())[:300] or type(error).__name__
            if not self.sighting.problem:
                log.warning("Node %s is out of reach, and the plugin carries on: %s", self._name, problem)
            self.sighting = replace(self.sighting, problem=problem)
            return
        if self.sighting.problem:
            log.info("Node %s is in reach again", self._name)
            self._alert_until = time.monotonic() + ALERT_SECONDS
        self.sighting = Sighting(started, "", allocatable, labelled=wish.labels == self._wish.labels)

    def _tend_node(self, client: Client, wish: Wish) -> dict[str, int]:
        node = client.get(Node, self._name)
        metadata = node.metadata or ObjectMeta()
        if patch := labels.patch(wish.labels, metadata.labels or {}, metadata.annotations or {}):
            client.patch(Node, self._name, patch, patch_type=PatchType.MERGE)
            log.info("set or removed %d of the labels of Node %s", len(patch["metadata"]["labels"]), self._name)
        listed = (node.status and node.status.allocatable) or {}
        return {name: int(parse_quantity(listed.get(name)) or 0) for name in wish.healthy}

    def _sweep(self, client: Client, wish: Wish) -> None:
        """A refusal is only logged: the cards and the labels do not depend on this."""
        problem = ""
        for pod in client.list(Pod, namespace=ALL_NS, fields={"spec.nodeName": self._name, "status.phase": "Failed"}):
            if pod.metadata and rejected.is_litter(pod, wish.healthy.keys()):
                problem = self._remove(client, pod.metadata) or problem
        if problem and not self._sweep_problem:
            log.warning("%s", problem)
        self._sweep_problem = problem

    def _remove(self, client: Client, pod: ObjectMeta) -> str:
        # An eviction, for the UID: a StatefulSet gives the pod's successor the same name. Budgets ignore failed pods.
        eviction = Pod.Eviction(
            metadata=ObjectMeta(name=pod.name, namespace=pod.namespace),
            deleteOptions=DeleteOptions(preconditions=Preconditions(uid=pod.uid)),
        )
        name = f"{pod.namespace}/{pod.name}"
        try:
            client.create(eviction, name=str(pod.name), namespace=pod.namespace)
        except ApiError as error:
            return "" if error.status.code in (NOT_FOUND, CONFLICT) else f"pod {name} cannot be removed: {error}"
        message = f"removed pod {name}, which kubelet had rejected because it could not be given a GPU"
        log.info("%s", message)
        self.announce("Normal", "RejectedPodRemoved", message)
        return ""

    def _post_events(self, client: Client) -> None:
        while self._events:
            try:
                client.create(self._events[0])
            except ApiError as error:
                code = error.status.code or 500
                if code >= 500 or code in (UNAUTHORIZED, TOO_MANY):
                    raise
                if code != CONFLICT:
                    log.warning("the API server refused an event: %s", error)
            self._events.popleft()

    def _disconnect(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

"""The Node's labels, annotation and events, and its rejected pods. Nothing waits for this thread."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import (
    ApiRefused,
    Conflict,
    NotFound,
    TooManyRequests,
    Unauthorized,
)
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import LENT_LABEL

from . import labels, rejected
from .evictions import evict
from .link import Link

log = logging.getLogger(__name__)

COMPONENT = "gpufleet-guardian"
IDLE_SECONDS = 30
# After a change, kubelet takes a while to report devices and to reject pods.
ALERT_SECONDS, ALERT_INTERVAL = 20, 1
# Lets the allocatable patch go first, and makes one write of a burst of changes.
GATHER_SECONDS = 0.5
MOST_EVENTS = 100
# The owner's coming and going must not flood the cluster: so many events at once, then one in so many seconds.
ROUTINE_BURST, ROUTINE_SECONDS = 25, 30
SERVER_ERROR = 500


@dataclass(frozen=True)
class Wish:
    labels: Mapping[str, str]
    healthy: Mapping[str, int]
    """By resource name."""
    registered: bool
    own_labels: Mapping[str, str | None] = field(default_factory=dict)
    """None removes one."""
    annotations: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Sighting:
    checked: float = 0
    """When the Node was last asked for, on the monotonic clock."""
    problem: str = ""
    allocatable: Mapping[str, int] = field(default_factory=dict)
    labelled: bool = False
    lent: bool = False


class NodeKeeper:
    def __init__(self, name: str, kubeconfig: Path, changed: Callable[[], None]) -> None:
        self.sighting = Sighting()
        self._name = name
        self._link = Link(kubeconfig)
        self._changed = changed
        self._wish: Wish | None = None
        self._events: deque[Json] = deque()
        self._routine_from = -float("inf")
        self._alert_until = 0.0
        self._sweep_problem = ""
        self._bell, self._hurry = threading.Event(), threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="node", daemon=True)

    def want(self, wish: Wish) -> None:
        if wish != self._wish:
            self._wish, self._alert_until = wish, time.monotonic() + ALERT_SECONDS
            self._bell.set()
        if self._thread.ident is None:
            self._thread.start()

    def announce(self, kind: str, reason: str, message: str, routine: bool = False, pod: Json | None = None) -> None:
        """Post an event on the Node or on a pod, now or when the API server is back."""
        if routine:
            owed = max(self._routine_from, time.monotonic() - ROUTINE_BURST * ROUTINE_SECONDS) + ROUTINE_SECONDS
            if owed > time.monotonic():
                return
            self._routine_from = owed
        if len(self._events) >= MOST_EVENTS:
            return
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        event: Json = {
            # A fixed name, so that sending it twice makes one event.
            "metadata": {"name": f"{self._name}.{time.time_ns():x}", "namespace": "default"},
            # `kubectl describe node` finds events whose uid is the node's name, as kubelet writes them.
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": self._name, "uid": self._name},
            "source": {"component": COMPONENT, "host": self._name},
            "type": kind,
            "reason": reason,
            "message": message,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        if pod:
            event["metadata"]["namespace"] = pod["namespace"]
            event["involvedObject"] = {"apiVersion": "v1", "kind": "Pod", **pod}
        self._events.append(event)
        self._bell.set()

    def look(self) -> None:
        self._hurry.set()
        self._bell.set()

    def stop(self) -> None:
        self._stopping = True
        self.look()

    def _run(self) -> None:
        while not self._stopping:
            self._bell.clear()
            self._hurry.clear()
            self._visit()
            self._changed()
            if self._bell.wait(ALERT_INTERVAL if time.monotonic() < self._alert_until else IDLE_SECONDS):
                self._hurry.wait(GATHER_SECONDS)

    def _visit(self) -> None:
        assert self._wish
        wish, started = self._wish, time.monotonic()
        try:
            allocatable, lent = self._tend_node(wish)
            self._sweep(wish)
            self._post_events()
        except FleetError as error:
            problem = " ".join(str(error).split())[:300]
            if not self.sighting.problem:
                log.warning("Node %s is out of reach, and the plugin carries on: %s", self._name, problem)
            self.sighting = replace(self.sighting, problem=problem)
            return
        if self.sighting.problem:
            log.info("Node %s is in reach again", self._name)
            self._alert_until = time.monotonic() + ALERT_SECONDS
        self.sighting = Sighting(started, "", allocatable, wish.labels == self._wish.labels, lent)

    def _tend_node(self, wish: Wish) -> tuple[dict[str, int], bool]:
        """Returns what the Node lists as allocatable, and whether it is lent."""
        path = f"/api/v1/nodes/{self._name}"
        node = self._link.request("GET", path)
        found = {part: node["metadata"].get(part) or {} for part in ("labels", "annotations")}
        patch = labels.patch(wish.labels, found["labels"], found["annotations"]).get("metadata", {})
        if patch:
            log.info("setting or removing %d of the labels of Node %s", len(patch["labels"]), self._name)
        for part, wanted in (("labels", wish.own_labels), ("annotations", wish.annotations)):
            if changes := {key: value for key, value in wanted.items() if found[part].get(key) != value}:
                patch[part] = patch.get(part, {}) | changes
        if patch:
            self._link.request("PATCH", path, {"metadata": patch})
        listed = node.get("status", {}).get("allocatable") or {}
        counts = {name: int(count) if (count := listed.get(name, "")).isdecimal() else 0 for name in wish.healthy}
        return counts, LENT_LABEL in found["labels"]

    def _sweep(self, wish: Wish) -> None:
        """A refusal is only logged: the cards and the labels do not depend on this."""
        problem, selector = "", quote(f"spec.nodeName={self._name},status.phase=Failed")
        for pod in self._link.request("GET", f"/api/v1/pods?fieldSelector={selector}")["items"]:
            if rejected.is_litter(pod, wish.healthy.keys()):
                problem = self._remove(pod["metadata"]) or problem
        if problem and not self._sweep_problem:
            log.warning("%s", problem)
        self._sweep_problem = problem

    def _remove(self, pod: Json) -> str:
        name = f"{pod['namespace']}/{pod['name']}"
        try:
            # By UID: a StatefulSet gives the pod's successor the same name. Budgets ignore failed pods.
            evict(self._link, pod["namespace"], pod["name"], {"preconditions": {"uid": pod["uid"]}})
        except ApiRefused as error:
            return "" if isinstance(error, (NotFound, Conflict)) else f"pod {name} cannot be removed: {error}"
        message = f"removed pod {name}, which kubelet had rejected because it could not be given a GPU"
        log.info("%s", message)
        self.announce("Normal", "RejectedPodRemoved", message)
        return ""

    def _post_events(self) -> None:
        while self._events:
            try:
                event = self._events[0]
                self._link.request("POST", f"/api/v1/namespaces/{event['metadata']['namespace']}/events", event)
            except ApiRefused as error:
                if error.code >= SERVER_ERROR or isinstance(error, (Unauthorized, TooManyRequests)):
                    raise
                if not isinstance(error, Conflict):
                    log.warning("the API server refused an event: %s", error)
            self._events.popleft()

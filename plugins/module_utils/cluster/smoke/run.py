"""Runs the probes, some at a time, and removes them whatever happens."""

from __future__ import annotations

import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...base.errors import FleetError
from ...base.waiting import wait_until
from ...kube.client import Json, KubeClient
from ...kube.errors import ApiRefused, Forbidden
from ...kube.objects import condition, dig, name_of
from ...kube.paths import NAMESPACES, NODES, PODS
from ...nodes.drain import UNFINISHED
from ...nodes.holds import NoSuchNode, as_node_name, get_node
from ..capacity.kinds import VM
from . import targets
from .probes import PodProbe, Settings, Sight, VmProbe
from .targets import FAILED, PASSED, PLANNED, SKIPPED, Target
from .verify import SPARE_SECONDS, check_namespace

LABEL = "gpufleet.io/smoke"
CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
INTERVAL = 0.5
# The scheduler's words for a node that is full of other work.
_FULL = ("Insufficient cpu", "Insufficient memory", "Too many pods")


class _Running(NamedTuple):
    target: Target
    probe: PodProbe | VmProbe
    deadline: float


class Smoke:
    def __init__(self, api: KubeClient, settings: Settings) -> None:
        check_namespace(settings.namespace)
        self._api, self._settings = api, settings
        self._id = secrets.token_hex(4)
        self._name, self._ours = f"gpufleet-smoke-{self._id}", f"?labelSelector={LABEL}%3D{self._id}"
        self._vm_names = targets.vm_names(api.list_if_served("/apis/kubevirt.io/v1/kubevirts"))
        self._owner: Json = {}
        self._paths: set[str] = set()

    @property
    def by_hand(self) -> str:
        return f"`kubectl delete priorityclass {self._name}` removes what is left."

    def plan(self, names: Sequence[str] = ()) -> list[Target]:
        """For these nodes, or for all. It only reads."""
        if self._api.get(NAMESPACES, self._settings.namespace) is None:
            raise FleetError(f"There is no namespace {self._settings.namespace}. `kubectl get namespaces` lists them.")
        nodes = {name_of(node): node for node in self._api.each(NODES)}
        wanted = sorted(set(map(as_node_name, names)) or nodes)
        for name in wanted:
            if name not in nodes:
                raise NoSuchNode(name)
        pods = defaultdict(list)
        for pod in self._others(UNFINISHED):
            pods[pod["spec"].get("nodeName")].append(pod)
        return [target for name in wanted for target in targets.of_node(nodes[name], pods[name], self._vm_names)]

    def run(self, plan: Sequence[Target], tell: Callable[[Target], object]) -> None:
        """`tell` gets each planned target as it ends. Call `clean_up` afterwards, even if this raises."""
        waiting = deque(enumerate(target for target in plan if target.result == PLANNED))
        running: dict[str, _Running] = {}
        if waiting:
            self._make_class()
        while waiting or running:
            while waiting and len(running) < self._settings.parallel:
                number, target = waiting.popleft()
                if ended := self._start(target, f"{self._name}-{number}", running):
                    tell(ended)
            paths = {each.probe.path for each in running.values()}
            found = {name_of(each): each for path in paths for each in self._api.list_if_served(path + self._ours)}
            for name, each in list(running.items()):
                if ended := self._outcome(each, found.get(name)):
                    tell(ended)
                    self._api.delete(running.pop(name).probe.path, name)
            if running:
                time.sleep(INTERVAL)

    def clean_up(self) -> None:
        """Returns once the probes are seen to be gone, and so their cards are free."""
        if not self._owner:
            return
        # A VM's own pod bears its labels.
        pods = f"/api/v1/namespaces/{self._settings.namespace}/pods"

        def gone() -> bool:
            with suppress(FleetError):
                for path in self._paths:
                    self._api.delete(path + self._ours)
                self._api.delete(CLASSES, self._name)
                return not any(self._api.list_if_served(path + self._ours) for path in {*self._paths, pods})
            return False

        if not wait_until(gone, SPARE_SECONDS, INTERVAL):
            fix = f"Those on a node that is off go when it returns. {self.by_hand}"
            raise FleetError(f"Not all probes are gone: see `kubectl get pods -A -l {LABEL}={self._id}`. {fix}")

    def _make_class(self) -> None:
        """Without it a probe could push out a pod of low priority. It owns the probes, which thus go with it."""
        made = {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": self._name, "labels": {LABEL: self._id}},
            "value": 0,
            "preemptionPolicy": "Never",
        }
        self._owner = {"apiVersion": made["apiVersion"], "kind": made["kind"], "name": self._name}
        try:
            self._owner["uid"] = self._api.create(made)["metadata"]["uid"]
        except ApiRefused as error:
            self._owner = {}
            fix = " Use an admin's kubeconfig." if isinstance(error, Forbidden) else ""
            raise FleetError(f"The probes need a PriorityClass, so as to evict nobody. {error}.{fix}") from None

    def _start(self, target: Target, name: str, running: dict[str, _Running]) -> Target | None:
        """The plan may be minutes old by now."""
        if (now := self._afresh(target)).result != PLANNED:
            return now
        settings = self._settings
        probe = VmProbe(settings, target, name) if target.kind == VM else PodProbe(self._api, settings, target, name)
        probe.manifest["metadata"] |= {"labels": {LABEL: self._id}, "ownerReferences": [self._owner]}
        probe.manifest["spec"]["priorityClassName"] = self._name
        refusals: list[str] = []

        def settled() -> bool:
            refusals.clear()
            try:
                self._api.request("POST", f"{probe.path}?dryRun=All", probe.manifest)
                self._paths.add(probe.path)
                self._api.request("POST", probe.path, probe.manifest)
            except ApiRefused as error:
                refusals.append(error.message)
            # Admission learns of a new class a moment late.
            return not (refusals and "no PriorityClass" in refusals[0])

        wait_until(settled, 10)
        if refusals:
            return target.ended(FAILED, "refused", f"The cluster refused it: {refusals[0]}")
        running[name] = _Running(target, probe, time.monotonic() + settings.seconds)
        return None

    def _outcome(self, running: _Running, found: Json | None) -> Target | None:
        target, late = running.target, time.monotonic() >= running.deadline
        sight = running.probe.look(found) if found else Sight(True, "It was deleted or evicted.")
        if sight.final and not sight.problem:
            return target.ended(PASSED, "", sight.proof)
        scheduling = condition(found, "PodScheduled")
        unplaced = scheduling.get("reason") == "Unschedulable"
        if not (sight.final or late or unplaced):
            return None
        # Others may have taken the cards, or paused the node, since it started. That says nothing about the node.
        started = any("waiting" not in each["state"] for each in dig(found, "status", "containerStatuses") or ())
        now = self._afresh(target)
        if now.result == SKIPPED and (not started or now.code not in ("busy", "paused")):
            return now
        if unplaced and any(words in scheduling.get("message", "") for words in _FULL):
            return target.ended(SKIPPED, "busy", f"It has no room: {scheduling['message'][:400]}")
        if sight.final:
            return target.ended(FAILED, "probe_failed", sight.problem)
        waited = f"No result after {self._settings.seconds} seconds. {sight.problem}"
        return target.ended(FAILED, "timeout", waited) if late else None

    def _afresh(self, target: Target) -> Target:
        try:
            node = get_node(self._api, target.node)
        except NoSuchNode:
            return target.ended(SKIPPED, "offline", "It has left the cluster.")
        pods = self._others(f"spec.nodeName={target.node},{UNFINISHED}")
        for now in targets.of_node(node, pods, self._vm_names):
            if now.resource in (None, target.resource):
                return target.ended(now.result, now.code, now.detail)
        return target.ended(SKIPPED, "busy", "Its cards were shared anew meanwhile.")

    def _others(self, fields: str) -> list[Json]:
        return list(self._api.each(PODS, fieldSelector=fields, labelSelector=f"{LABEL}!={self._id}"))

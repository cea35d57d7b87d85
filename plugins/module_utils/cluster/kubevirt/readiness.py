"""How far KubeVirt is deployed.

Its own status says yes only when every node's handler is ready, and a fleet of workstations always has one that is off.
So short of that yes, the components are judged one by one.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ...base.values import printable
from ...kube.client import Json, KubeClient
from ...kube.objects import annotations_of, condition, dig, has_condition, is_ready, labels_of, listed
from ...kube.paths import NODES
from ...nodes.kubevirt_names import (
    API,
    APPS_PATH,
    COMPONENT_LABEL,
    HANDLER,
    OPERATOR,
    PODS_PATH,
    RESOURCE_PATH,
)
from .release import Record

CONTROL = (API, "virt-controller")
_VERSION = "kubevirt.io/install-strategy-version"
_REGISTRY = "kubevirt.io/install-strategy-registry"
_GENERATION = "kubevirt.io/generation"
_DOWN_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")


@dataclass(frozen=True)
class Readiness:
    """`missing` keeps VMs from running anywhere. `lagging` and `down` are nodes, on which alone they cannot."""

    deployed: bool = False
    missing: list[str] = field(default_factory=list)
    lagging: dict[str, str] = field(default_factory=dict)
    down: list[str] = field(default_factory=list)
    says: str = ""

    @property
    def settled(self) -> bool:
        """Whether waiting longer could bring nothing more."""
        return self.deployed or bool(self.down and not self.missing and not self.lagging)

    def notes(self) -> list[str]:
        if self.deployed:
            return []
        lagging = [f"{node} ({why})" for node, why in sorted(self.lagging.items())]
        notes = [f"KubeVirt is not running: {'; '.join(self.missing)}."] if self.missing else []
        notes += [f"No VM can start on {listed(lagging)}, whose {HANDLER} is not ready."] if lagging else []
        notes += [f"KubeVirt waits for nodes that are down: {listed(self.down)}."] if self.down else []
        return notes if notes and not self.missing else [*notes, f"KubeVirt says: {self.says or 'nothing yet'}."]


def look(api: KubeClient, record: Record) -> Readiness:
    resource, operator = api.get(RESOURCE_PATH), api.get(f"{APPS_PATH}/deployments/{OPERATOR}")
    registry = record.image.rpartition("/")[0]
    operator_runs = _caught_up(operator) and bool(dig(operator, "status", "availableReplicas"))
    if operator_runs and _says_deployed(resource, record.release, registry):
        return Readiness(deployed=True)

    def current(found: Json | None) -> bool:
        marks = annotations_of(found)
        return bool(marks.get(_VERSION) == record.release and marks.get(_REGISTRY) == registry)

    up = {node["metadata"]["name"] for node in api.list(NODES) if is_ready(node)}
    pods = [pod for pod in api.list_if_served(PODS_PATH) if dig(pod, "status", "phase") not in ("Succeeded", "Failed")]
    down = sorted({_node(pod) for pod in pods} - up - {""})
    pods = [pod for pod in pods if _node(pod) not in down]
    missing = [] if operator_runs else [f"{OPERATOR} {_why_not(_of(OPERATOR, pods))}"]
    for name in CONTROL:
        deployment, own = api.get(f"{APPS_PATH}/deployments/{name}"), list(filter(current, _of(name, pods)))
        seen = annotations_of(deployment).get(_GENERATION) == str(dig(resource, "metadata", "generation"))
        if not (current(deployment) and seen):
            missing.append(f"the operator has not rolled out {name}")
        elif not any(is_ready(pod) for pod in own):
            missing.append(f"{name} {_why_not(own)}")
    handlers = api.get(f"{APPS_PATH}/daemonsets/{HANDLER}")
    if not (current(handlers) and _caught_up(handlers)):
        missing.append(f"the operator has not rolled out {HANDLER}")
    lagging = {
        _node(pod) or pod["metadata"]["name"]: _state(pod) if current(pod) else "not yet updated"
        for pod in _of(HANDLER, pods)
        if not (current(pod) and is_ready(pod))
    }
    says = condition(resource, "Synchronized").get("message") or condition(resource, "Progressing").get("message")
    return Readiness(False, missing, lagging, down, printable(str(says or "")).rstrip("."))


def stranded(api: KubeClient, component: str | None = HANDLER) -> dict[str, str]:
    """Pods on nodes that are down, with their nodes. None takes the pods of every component.

    No kubelet confirms their end, and KubeVirt finishes no rollout while they are listed. The taint keeps the DaemonSet
    from making another until the node is back.
    """
    down = {
        node["metadata"]["name"]
        for node in api.list(NODES)
        if not is_ready(node) and any(taint["key"] in _DOWN_TAINTS for taint in dig(node, "spec", "taints") or [])
    }
    pods = api.list_if_served(PODS_PATH) if down else []
    chosen = _of(component, pods) if component else pods
    return {pod["metadata"]["name"]: _node(pod) for pod in chosen if _node(pod) in down}


def drop(api: KubeClient, pods: dict[str, str]) -> None:
    """A handler's end does not touch the VMs on its node."""
    for name in pods:
        api.delete(PODS_PATH, name, {"gracePeriodSeconds": 0})


def _says_deployed(resource: Json | None, version: str, registry: str) -> bool:
    """Available alone proves nothing: it stays true during an upgrade."""
    status = dig(resource, "status") or {}
    observed = [status.get(f"observed{name}") for name in ("KubeVirtVersion", "KubeVirtRegistry", "Generation")]
    quiet = not has_condition(resource, "Progressing") and not has_condition(resource, "Degraded")
    as_wanted = observed == [version, registry, dig(resource, "metadata", "generation")]
    return status.get("phase") == "Deployed" and has_condition(resource, "Available") and quiet and as_wanted


def _caught_up(found: Json | None) -> bool:
    return found is not None and dig(found, "status", "observedGeneration") == found["metadata"]["generation"]


def _of(component: str, pods: list[Json]) -> list[Json]:
    return [pod for pod in pods if labels_of(pod).get(COMPONENT_LABEL) == component]


def _node(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))


def _why_not(pods: list[Json]) -> str:
    return f"is not ready ({_state(pods[-1])})" if pods else "has no pod"


def _state(pod: Json) -> str:
    """A node writes its pods' status, so this is cut short and made printable."""
    status = pod.get("status") or {}
    containers = [*(status.get("initContainerStatuses") or []), *(status.get("containerStatuses") or [])]
    reasons = [dig(each, "state", "waiting", "reason") for each in containers]
    reasons += [condition(pod, "PodScheduled").get("message"), status.get("phase"), "Pending"]
    return printable(str(next(filter(None, reasons)))[:200])

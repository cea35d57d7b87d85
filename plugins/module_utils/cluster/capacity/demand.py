"""What pods take from their nodes, by the scheduler's rules, and what quotas promise."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...base.quantities import count
from ...base.values import printable
from .kinds import is_counted, kind_of

Amounts = tuple[tuple[str, int], ...]
_QUOTA_PREFIX = "requests."


class Job(NamedTuple):
    """A pod that has a place on a node. Of one without GPUs nothing else is kept."""

    node: str
    requests: Amounts = ()
    state: str = ""
    vm: str | None = None


class Quota(NamedTuple):
    namespace: str
    scoped: bool
    hard: Amounts


def job(pod: Mapping[str, Any]) -> Job | None:
    """None for a pod that is unscheduled or finished. One that is terminating still holds what it had."""
    node, phase = pod["spec"].get("nodeName"), (pod.get("status") or {}).get("phase")
    if not node or phase in ("Succeeded", "Failed"):
        return None
    if not (asked := requests(pod)):
        return Job(sys.intern(node))
    metadata = pod["metadata"]
    state = "terminating" if metadata.get("deletionTimestamp") else "running" if phase == "Running" else "starting"
    vm = None
    if (metadata.get("labels") or {}).get("kubevirt.io") == "virt-launcher":
        vm = printable(((metadata.get("annotations") or {}).get("kubevirt.io/domain") or metadata["name"])[:253])
    return Job(sys.intern(node), tuple((sys.intern(name), asked[name]) for name in sorted(asked)), state, vm)


def requests(pod: Mapping[str, Any]) -> dict[str, int]:
    """The most that the pod needs at any one time: init containers run one by one, beside the sidecars before them."""
    spec = pod["spec"]
    steady: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            steady.update(_asked(container))
        else:
            starting |= steady + Counter(_asked(container))
    for container in spec.get("containers") or ():
        steady.update(_asked(container))
    return dict((steady | starting) + Counter(_counted(spec.get("overhead") or {})))


def quota(found: Mapping[str, Any]) -> Quota | None:
    """Kubernetes enforces a quota on a GPU only under `requests.`."""
    spec = found.get("spec") or {}
    hard = tuple(
        (resource, count(amount))
        for name, amount in (spec.get("hard") or {}).items()
        if name.startswith(_QUOTA_PREFIX) and kind_of(resource := name.removeprefix(_QUOTA_PREFIX))
    )
    scoped = bool(spec.get("scopes") or spec.get("scopeSelector"))
    return Quota(found["metadata"].get("namespace") or "default", scoped, hard) if hard else None


def promised(quotas: Iterable[Quota]) -> Counter[str]:
    """A pod must fit every quota that covers it. So a namespace counts with its tightest, or else its scoped ones."""
    whole: dict[tuple[str, str], list[int]] = defaultdict(list)
    parts: Counter[tuple[str, str]] = Counter()
    for each in quotas:
        for resource, amount in each.hard:
            if each.scoped:
                parts[each.namespace, resource] += amount
            else:
                whole[each.namespace, resource].append(amount)
    sums: Counter[str] = Counter()
    for place in whole.keys() | parts.keys():
        sums[place[1]] += min(whole.get(place) or [parts[place]])
    return sums


def _asked(container: Mapping[str, Any]) -> dict[str, int]:
    """The API server makes a request of a limit that has none."""
    resources = container.get("resources") or {}
    return _counted({**(resources.get("limits") or {}), **(resources.get("requests") or {})})


def _counted(amounts: Mapping[str, object]) -> dict[str, int]:
    return {name: count(amount) for name, amount in amounts.items() if is_counted(name)}

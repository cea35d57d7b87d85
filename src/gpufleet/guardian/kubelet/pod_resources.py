"""Which pod has which device, from kubelet on this machine. It needs no API server."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import RESERVED_PREFIX, VM_PREFIX, is_gpu

from ..cluster.evictions import Job
from ..detect.processes import Proc
from . import protocol, rpc
from .allocator import Key, unit_of

CALL_SECONDS = 2
Counts = Callable[[str, str], bool]
"""Whether a resource's device is to be followed."""


@dataclass(frozen=True)
class Allocation:
    resource: str
    device: str
    job: Job | None = None
    """None while it is only promised."""
    lingers: bool = False
    """Kubelet and the scheduler have forgotten the pod, as after a forced deletion, and it still has processes."""
    more: tuple[str, ...] = ()
    """That pod's further slices of the same card."""

    @property
    def count(self) -> int:
        return 1 + len(self.more)

    @property
    def key(self) -> Key:
        return self.resource, self.device

    @property
    def is_claim(self) -> bool:
        return self.resource.startswith(RESERVED_PREFIX)


def grouped(held: Iterable[tuple[Key, Job | None]]) -> list[Allocation]:
    """One for each pod on each card, so that no decision takes longer for a pod that has thousands of slices."""
    groups = defaultdict(list)
    for (resource, device), job in held:
        groups[resource, unit_of(device), job].append(device)
    return [Allocation(resource, ids[0], job, more=tuple(ids[1:])) for (resource, _, job), ids in groups.items()]


def keys(allocations: Iterable[Allocation]) -> set[Key]:
    """Of the pods that kubelet still counts."""
    return {(one.resource, name) for one in allocations if not one.lingers for name in (one.device, *one.more)}


class _Account(NamedTuple):
    """What kubelet says. `others` are only in its checkpoint."""

    listed: list[Allocation]
    others: list[Allocation]
    uids: dict[Key, str]


@dataclass(frozen=True)
class PodResources:
    allocations: tuple[Allocation, ...] = ()
    exits: Mapping[Job, float] = field(default_factory=dict)
    """When a container of a watched job last exited."""
    stopped: frozenset[Job] = frozenset()
    """Killed on this machine, whether or not the API server knows."""


def for_containers(resource: str, device: str) -> bool:
    return is_gpu(resource) and not resource.startswith(VM_PREFIX)


class PodResourcesClient:
    def __init__(self, plugin_dir: Path, proc: Proc, counts: Counts = for_containers) -> None:
        self._counts = counts
        self.allocations: tuple[Allocation, ...] = ()
        self._socket = plugin_dir.parent / "pod-resources" / protocol.KUBELET_SOCKET
        self._checkpoint = plugin_dir / "kubelet_internal_checkpoint"
        self._proc = proc
        self._answered = False
        self._ended: set[str] = set()
        self._witnesses: dict[str, int] = {}
        self._outline: object = None
        self._account = _Account([], [], {})

    def refresh(self, promised: Collection[Key]) -> bool:
        """False while kubelet does not answer. Its containers run on, so the last answer stands."""
        answered = self._read()
        if not answered and self._answered:
            return False
        self._answered = answered
        listed, recorded, uids = self._account
        named = {allocation.job.uid: allocation.job for allocation in listed if allocation.job}
        # The list leaves out the devices of init containers. The checkpoint has them, and those of ended pods too.
        left = [h for h in self.allocations if h.job and h.job.name and h.job.uid and h.job.uid not in named]
        gone = {allocation.job.uid for allocation in left if allocation.job}
        self._ended = self._ended.intersection(uids.values()) - {uids.get(key) for key in promised}
        unlisted = [
            replace(one, job=named.get(one.job.uid, one.job))
            for one in recorded
            if one.job and one.job.uid not in gone and one.job.uid not in self._ended
        ]
        doubtful = {h.job.uid for h in (*left, *unlisted) if h.job} - named.keys()
        dead = self._without_processes(doubtful)
        self._ended |= dead
        others = (*unlisted, *(replace(allocation, lingers=True) for allocation in left))
        self.allocations = (
            *listed,
            *(allocation for allocation in others if allocation.job and allocation.job.uid not in dead),
        )
        return self._answered

    def _without_processes(self, uids: set[str]) -> set[str]:
        """One process is proof enough, so /proc is read whole only when that one has ended."""
        self._witnesses = {
            uid: pid for uid, pid in self._witnesses.items() if uid in uids and self._proc.pod(pid) == uid
        }
        for pid in self._proc.pids() if uids - self._witnesses.keys() else ():
            if (uid := self._proc.pod(pid)) in uids:
                self._witnesses.setdefault(uid, pid)
        return uids - self._witnesses.keys()

    def _read(self) -> bool:
        """Whether kubelet has answered. While the checkpoint and the pods are the same, so are their devices."""
        try:
            answer = rpc.call(self._socket, protocol.LIST_PODS, b"", CALL_SECONDS)
            pods = protocol.decode("PodOutlines", answer)["pods"]
            checkpoint = self._read_checkpoint()
            outline = checkpoint, sorted((pod["namespace"], pod["name"], *map(len, pod["containers"])) for pod in pods)
            if not checkpoint or outline != self._outline:
                account = _account(_names(answer, self._counts), _uids(checkpoint, self._counts))
                self._outline, self._account = outline, account
        except (rpc.RpcError, ValueError):
            if not self._answered:
                self._outline, self._account = None, _account({}, _uids(self._read_checkpoint(), self._counts))
            return False
        return True

    def _read_checkpoint(self) -> bytes:
        try:
            return self._checkpoint.read_bytes()
        except OSError:
            return b""


def _account(names: Mapping[Key, tuple[str, str]], uids: dict[Key, str]) -> _Account:
    job = cache(Job)
    listed = grouped((key, job(*name, uids.get(key, ""))) for key, name in names.items())
    others = grouped((key, job("", "", uid)) for key, uid in uids.items() if uid and key not in names)
    return _Account(listed, others, uids)


def _names(answer: bytes, counts: Counts) -> dict[Key, tuple[str, str]]:
    found = {
        (held["resource"], device): (pod["namespace"], pod["name"])
        for pod in protocol.decode("PodList", answer)["pods"]
        for container in pod["containers"]
        for held in container["devices"]
        for device in held["ids"]
        if counts(held["resource"], device)
    }
    return dict(sorted(found.items()))


def _uids(checkpoint: bytes, counts: Counts) -> dict[Key, str]:
    """The pod that last got each device. Kubelet's API leaves the UID out, and a cgroup has no other name."""
    try:
        found = {
            (entry["ResourceName"], device): entry["PodUID"]
            for entry in json.loads(checkpoint)["Data"]["PodDeviceEntries"] or []
            for ids in entry["DeviceIDs"].values()
            for device in ids
            if counts(entry["ResourceName"], device)
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}
    return dict(sorted(found.items()))

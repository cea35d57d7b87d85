"""Which pod has which device, from kubelet on this machine. It needs no API server."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import RESERVED_PREFIX, VM_PREFIX, is_gpu

from ..cluster.evictions import Job
from ..detect.processes import Proc
from . import protocol, rpc
from .allocator import Key

CALL_SECONDS = 2


@dataclass(frozen=True)
class Allocation:
    resource: str
    device: str
    job: Job | None = None
    """None while it is only promised."""
    lingers: bool = False
    """Kubelet and the scheduler have forgotten the pod, as after a forced deletion, and it still has processes."""

    @property
    def key(self) -> Key:
        return self.resource, self.device

    @property
    def is_claim(self) -> bool:
        return self.resource.startswith(RESERVED_PREFIX)


@dataclass(frozen=True)
class PodResources:
    allocations: tuple[Allocation, ...] = ()
    exits: Mapping[Job, float] = field(default_factory=dict)
    """When a container of a watched job last exited."""
    stopped: frozenset[Job] = frozenset()
    """Killed on this machine, whether or not the API server knows."""


class PodResourcesClient:
    def __init__(self, plugin_dir: Path, proc: Proc) -> None:
        self.allocations: tuple[Allocation, ...] = ()
        self._socket = plugin_dir.parent / "pod-resources" / protocol.KUBELET_SOCKET
        self._checkpoint = plugin_dir / "kubelet_internal_checkpoint"
        self._proc = proc
        self._answered = False
        self._ended: set[str] = set()
        self._witnesses: dict[str, int] = {}

    def refresh(self, promised: Collection[Key]) -> bool:
        """False while kubelet does not answer. Its containers run on, so the last answer stands."""
        names = self._ask()
        if names is None and self._answered:
            return False
        self._answered = names is not None
        uids = self._uids()
        listed = [Allocation(*key, Job(*name, uids.get(key, ""))) for key, name in (names or {}).items()]
        present = {(allocation.key, allocation.job.uid) for allocation in listed if allocation.job}
        named = {allocation.job.uid: allocation.job for allocation in listed if allocation.job}
        # The list leaves out the devices of init containers. The checkpoint has them, and those of ended pods too.
        left = [h for h in self.allocations if h.job and h.job.name and h.job.uid and h.job.uid not in named]
        gone = {allocation.job.uid for allocation in left if allocation.job}
        self._ended = self._ended.intersection(uids.values()) - {uids.get(key) for key in promised}
        unlisted = [
            Allocation(*key, named.get(uid, Job("", "", uid)))
            for key, uid in uids.items()
            if uid and (key, uid) not in present and uid not in gone and uid not in self._ended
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

    def _ask(self) -> dict[Key, tuple[str, str]] | None:
        try:
            answer = protocol.decode("PodList", rpc.call(self._socket, protocol.LIST_PODS, b"", CALL_SECONDS))
        except (rpc.RpcError, ValueError):
            return None
        found = {
            (held["resource"], device): (pod["namespace"], pod["name"])
            for pod in answer["pods"]
            for container in pod["containers"]
            for held in container["devices"]
            if _is_ours(held["resource"])
            for device in held["ids"]
        }
        return dict(sorted(found.items()))

    def _uids(self) -> dict[Key, str]:
        """The pod that last got each device. Kubelet's API leaves the UID out, and a cgroup has no other name."""
        try:
            entries = json.loads(self._checkpoint.read_bytes())["Data"]["PodDeviceEntries"] or []
            found = {
                (entry["ResourceName"], device): entry["PodUID"]
                for entry in entries
                if _is_ours(entry["ResourceName"])
                for ids in entry["DeviceIDs"].values()
                for device in ids
            }
        except (OSError, AttributeError, KeyError, TypeError, ValueError):
            return {}
        return dict(sorted(found.items()))


def _is_ours(resource: str) -> bool:
    return is_gpu(resource) and not resource.startswith(VM_PREFIX)

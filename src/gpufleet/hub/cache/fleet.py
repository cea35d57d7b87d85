"""The hub's own cluster and the further ones. Each has threads of its own, so none can hold up another."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import clusters, ledger, report
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.ledger import Detail, Source
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import MAIN, ClusterState, Report
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient

from .changes import Changes
from .follower import Follower
from .mirror import Mirror

_FURTHER = Source(
    "Secret", clusters.SECRETS, clusters.entries, (("fieldSelector", f"metadata.name={clusters.SECRET}"),)
)


class Cache:
    def __init__(self, rest: KubeClient) -> None:
        self._rest, self._changes = rest, Changes()
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._started = self._further_known = False
        self._entries: Mapping[str, str] = {}
        # Replaced and never changed, so that readers need no lock.
        self._mirrors = {MAIN: Mirror(MAIN, rest, ledger.SOURCES, self._changes.advance)}

    def start(self) -> None:
        with self._lock:
            if not self._started:
                self._started = True
                self._mirrors[MAIN].start()
                Follower(self._rest, _FURTHER, _Further(self._want), self._stopped).start()

    def stop(self) -> None:
        """Each thread ends with its present watch."""
        with self._lock:
            self._stopped.set()
            for mirror in self._mirrors.values():
                mirror.stop()

    @property
    def version(self) -> int:
        return self._changes.version

    async def changed(self, version: int, timeout: float) -> int:
        """The version, as soon as it differs from this one, or after `timeout`."""
        return await self._changes.after(version, timeout)

    def wait(self, version: int, timeout: float) -> int:
        self._changes.wait_for(lambda: self.version != version, timeout)
        return self.version

    def loaded(self, timeout: float) -> bool:
        """Waits until the hub's own cluster has been read, or has failed."""
        main = self._mirrors[MAIN]
        return self._changes.wait_for(lambda: self._further_known and main.state != report.LOADING, timeout)

    def clusters(self) -> list[ClusterState]:
        return [mirror.report()["clusters"][0] for mirror in self._mirrors.values()]

    def report(self, cluster: str = "") -> Report:
        mirrors = self._mirrors
        if cluster and cluster not in mirrors:
            raise Denied(404, "no_such_cluster", report.no_such_cluster(cluster))
        return report.joined(mirror.report() for name, mirror in mirrors.items() if cluster in ("", name))

    def node(self, cluster: str, name: str) -> Detail | None:
        mirror = self._mirrors.get(cluster)
        return mirror.detail(name) if mirror else None

    def _want(self, entries: Mapping[str, str] | None) -> None:
        """None, when the list cannot be read, keeps the clusters that were last seen in it."""
        wanted = self._entries if entries is None else entries
        if self._further_known and wanted == self._entries:
            return
        with self._lock:
            if self._stopped.is_set():
                return
            kept = {
                name: mirror for name, mirror in self._mirrors.items() if wanted.get(name) == self._entries.get(name)
            }
            for gone in self._mirrors.keys() - kept.keys():
                self._mirrors[gone].stop()
            self._mirrors = {name: kept.get(name) or self._follow(name, wanted[name]) for name in (MAIN, *wanted)}
            self._entries, self._further_known = wanted, True
        self._changes.advance()

    def _follow(self, name: str, entry: str) -> Mirror:
        rest: KubeClient | FleetError
        try:
            rest = clusters.connect(name, entry)
        except FleetError as error:
            rest = error
        mirror = Mirror(name, rest, ledger.OF_ANY_CLUSTER, self._changes.advance)
        mirror.start()
        return mirror


class _Further:
    """Hands on what the Secret of further clusters holds."""

    def __init__(self, want: Callable[[Mapping[str, str] | None], None]) -> None:
        self._want = want

    def replace(self, source: Source, found: Mapping[str, Any]) -> None:
        self._want(next(iter(found.values()), {}))

    def put(self, source: Source, name: str, value: Any) -> None:
        self._want(value or {})

    def fail(self, source: Source, error: FleetError, last_heard: float | None) -> None:
        self._want(None)

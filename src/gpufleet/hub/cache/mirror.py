"""One cluster's numbers, and whether they are current."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import printable
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import report
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.ledger import Detail, Ledger, Source
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import LIVE, LOADING, STALE, Report
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient

from .follower import Follower

log = logging.getLogger(__name__)


class Mirror:
    """`rest` is an error for a cluster whose stored credential cannot be used."""

    def __init__(
        self, name: str, rest: KubeClient | FleetError, sources: Sequence[Source], tell: Callable[[], None]
    ) -> None:
        self._rest, self._sources, self._tell = rest, sources, tell
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._ledger = Ledger(name)
        self._unread = set(sources)
        self._problems = {sources[0]: str(rest)} if isinstance(rest, FleetError) else {}
        self._since: float | None = None

    def start(self) -> None:
        if not isinstance(self._rest, FleetError):
            for source in self._sources:
                Follower(self._rest, source, self, self._stopped).start()

    def stop(self) -> None:
        self._stopped.set()

    @property
    def state(self) -> str:
        return STALE if self._problems else LOADING if self._unread else LIVE

    def report(self) -> Report:
        server = "" if isinstance(self._rest, FleetError) else self._rest.server
        with self._lock:
            # Nodes without their pods would show every card as available.
            ledger = Ledger(self._ledger.cluster) if self._unread else self._ledger
            problem = next(iter(self._problems.values()), "")
            return report.of(ledger, server, self.state, problem, None if self._unread else self._since)

    def detail(self, name: str) -> Detail | None:
        with self._lock:
            return None if self._unread else self._ledger.detail(name)

    def replace(self, source: Source, found: Mapping[str, Any]) -> None:
        with self._lock:
            self._ledger.replace(source, found)
            self._unread.discard(source)
            if self._problems.pop(source, None) and not self._problems:
                self._since = None
                log.warning("The numbers of cluster %s are current again.", self._ledger.cluster)
        self._tell()

    def put(self, source: Source, name: str, value: Any) -> None:
        with self._lock:
            changed = self._ledger.put(source, name, value)
        if changed:
            self._tell()

    def fail(self, source: Source, error: FleetError, last_heard: float | None) -> None:
        if source.is_absent(error):
            if source in self._unread or source in self._problems:
                self.replace(source, {})
            return
        problem = printable(str(error)[:400])
        with self._lock:
            if self._stopped.is_set() or self._problems.get(source) == problem:
                return
            if not self._problems:
                self._since = last_heard
                log.warning("The numbers of cluster %s are stale. %s", self._ledger.cluster, problem)
            self._problems[source] = problem
        self._tell()

"""Lists one kind of object, then watches it, for as long as the process lives."""

import json
import logging
import math
import random
import threading
import time
from collections.abc import Mapping
from typing import Any, Protocol

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import ledger
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.ledger import Source
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused, Gone

log = logging.getLogger(__name__)
# A server that has gone silent looks like one with no news until the watch is overdue, so watches are short.
WATCH_SECONDS = 30
FIRST_RETRY, LAST_RETRY = 0.2, 10.0


class Keeper(Protocol):
    def replace(self, source: Source, found: Mapping[str, Any]) -> None: ...
    def put(self, source: Source, name: str, value: Any) -> None: ...
    def fail(self, source: Source, error: FleetError, last_heard: float | None) -> None: ...


class Follower:
    def __init__(self, rest: KubeClient, source: Source, keeper: Keeper, stopped: threading.Event) -> None:
        self._rest, self._source, self._keeper, self._stopped = rest, source, keeper, stopped
        self._heard: float | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"follow {self._source.kind}", daemon=True).start()

    def _run(self) -> None:
        """After any failure it lists again: a server restored from a backup knows nothing of our place in history."""
        delay, doubtful = FIRST_RETRY, False
        while not self._stopped.is_set():
            listed = math.inf
            try:
                found, revision = self._list()
                if doubtful:
                    # Otherwise a cluster that may be listed but not watched would pass for live after each listing.
                    self._try_watch(revision)
                self._keeper.replace(self._source, found)
                del found
                listed, doubtful, self._heard = time.monotonic(), False, time.time()
                while not self._stopped.is_set():
                    revision = self._watch(revision)
            except FleetError as error:
                code = error.code if isinstance(error, ApiRefused) else 0
                doubtful = code in (403, 405)
                # An expired watch is no fault, unless it keeps happening.
                if not isinstance(error, Gone) or (delay >= LAST_RETRY and time.monotonic() - listed < WATCH_SECONDS):
                    self._keeper.fail(self._source, error, self._heard)
            except Exception:
                log.exception("The answer of %s about %s was not understood.", self._rest.server, self._source.kind)
                failure = FleetError(f"{self._rest.server} does not answer as a Kubernetes API does.")
                self._keeper.fail(self._source, failure, self._heard)
            if time.monotonic() - listed > WATCH_SECONDS:
                delay = FIRST_RETRY
            self._stopped.wait(delay * random.uniform(0.5, 1))
            delay = min(delay * 2, LAST_RETRY)

    def _list(self) -> tuple[dict[str, Any], str]:
        found: dict[str, Any] = {}
        for page in self._rest.pages(self._source.path, **self._query()):
            found |= ledger.digests(self._source, page["items"] or ())
        return found, page["metadata"]["resourceVersion"]

    def _try_watch(self, revision: str) -> None:
        next(self._rest.watch(self._source.path, 1, **self._query(), resourceVersion=revision), None)

    def _watch(self, revision: str) -> str:
        """Until the server ends it. Returns where the next one goes on."""
        source, begun = self._source, time.monotonic()
        query = {**self._query(), "resourceVersion": revision, "allowWatchBookmarks": "true"}
        for line in self._rest.watch(source.path, WATCH_SECONDS, **query):
            if self._stopped.is_set() or not line.endswith(b"\n"):  # The connection broke within an event.
                break
            event = json.loads(line)
            found = event["object"]
            if event["type"] == "ERROR":
                raise ApiRefused(found.get("code", 0), found)
            if event["type"] != "BOOKMARK":
                value = None if event["type"] == "DELETED" else ledger.digest(source, found)
                self._keeper.put(source, ledger.key(found), value)
            revision, self._heard = found["metadata"]["resourceVersion"], time.time()
        self._heard = time.time()
        # A proxy that ends each watch at once must not make this spin.
        self._stopped.wait(max(0, begun + FIRST_RETRY - time.monotonic()))
        return revision

    def _query(self) -> dict[str, Any]:
        return dict(self._source.query)

"""Follows one collection of the API server. While nothing changes, that costs a request every five minutes."""

import json
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import urlencode

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import Forbidden, NotFound

from .link import Link

FIRST_RETRY_SECONDS = 0.5
# The second is for a cluster that has none of our objects, and may never get them.
UNREACHABLE_SECONDS, ABSENT_SECONDS = 10, 30


class Watch:
    def __init__(self, kubeconfig: Path, path: str, fields: str, deliver: Callable[[list[Json] | None], None]) -> None:
        """`fields` is a selector. `deliver` gets all the objects each time, or None if that is forbidden."""
        self._link, self._path, self._deliver = Link(kubeconfig), path, deliver
        self._query = {"fieldSelector": fields} if fields else {}
        self._wakeup = threading.Event()
        self._stopping = False

    def start(self) -> None:
        threading.Thread(target=self._run, name="watch", daemon=True).start()

    def stop(self) -> None:
        self._stopping = True
        self.look()

    def look(self) -> None:
        """If it is waiting to try again, do that now."""
        self._wakeup.set()

    def _run(self) -> None:
        pause = FIRST_RETRY_SECONDS
        while not self._stopping:
            self._wakeup.clear()
            started, longest = time.monotonic(), UNREACHABLE_SECONDS
            try:
                self._follow()
            except FleetError as error:  # The Node's controller reports an API server that is out of reach.
                if isinstance(error, (Forbidden, NotFound)):
                    longest = ABSENT_SECONDS
                    self._deliver([] if isinstance(error, NotFound) else None)
            pause = FIRST_RETRY_SECONDS if time.monotonic() > started + longest else min(pause * 2, longest)
            self._wakeup.wait(pause)

    def _follow(self) -> None:
        listing = self._link.request("GET", f"{self._path}?{urlencode(self._query)}".rstrip("?"))
        objects = {_key(item): item for item in listing["items"]}
        self._deliver(list(objects.values()))
        since = listing["metadata"]["resourceVersion"]
        for kind, item in _changes(self._link.watch(self._path, resourceVersion=since, **self._query)):
            if self._stopping:
                return
            if kind == "DELETED":
                objects.pop(_key(item), None)
            else:
                objects[_key(item)] = item
            self._deliver(list(objects.values()))


def _key(item: Json) -> tuple[str, str]:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _changes(lines: Iterable[bytes]) -> Iterable[tuple[str, Json]]:
    """Ends at a line that was cut off, or at an error such as a version that is too old. A new listing mends both."""
    for line in lines:
        try:
            event = json.loads(line)
        except ValueError:
            return
        if event["type"] not in ("ADDED", "MODIFIED", "DELETED"):
            return
        yield event["type"], event["object"]

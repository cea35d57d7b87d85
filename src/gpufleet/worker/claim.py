"""A worker's hold on one operation: the status that it alone writes, for as long as nobody has taken it over."""

import logging
import re
import secrets
import threading
import time
from contextlib import suppress
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import printable
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import long_operations as ops
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json, KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import Conflict, NotFound

log = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 10
_BETWEEN_WRITES = 0.25
_SECRETS = re.compile(
    r"\bgf[a-z]1_[\w.~-]+|\bK10[0-9a-f]{64}::\S+|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|(?<=://)[^/\s@]+(?=@)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
)


class Ended(FleetError):
    """The operation is no longer this worker's to go on with."""


class Claim:
    def __init__(self, api: KubeClient, found: Json, worker: str) -> None:
        self._api = api
        self.id: str = found["metadata"]["name"]
        self.spec: Json = found["spec"]
        self._version = found["metadata"]["resourceVersion"]
        earlier = found.get("status") or {}
        self.attempt: int = earlier.get("attempts", 0) + 1
        self._status: dict[str, Any] = {
            "started": ops.stamp(),
            "log": [],
            "logDropped": 0,
            **earlier,
            "state": ops.RUNNING,
            "worker": worker,
            "claim": secrets.token_hex(8),
            "attempts": self.attempt,
        }
        self._lock, self._changed, self._closed = threading.Lock(), threading.Event(), threading.Event()
        self.taken_over = self.deleted = False
        self.result: dict[str, Any] | None = None
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)

    def take(self) -> bool:
        """Whether this worker came first."""
        self._write()
        if not self.lost:
            self._writer.start()
        return not self.lost

    @property
    def lost(self) -> bool:
        return self.taken_over or self.deleted

    def check(self) -> None:
        if self.lost:
            raise Ended("The operation was deleted." if self.deleted else "Another worker has taken over.")

    def say(self, text: str) -> None:
        """The text may come from a node, so it may be of any length and hold anything."""
        now = time.strftime("%H:%M:%S", time.gmtime())
        new = [f"{now} {line}"[: ops.LONGEST_LINE] for line in _clean(text).splitlines() if line.strip()]
        with self._lock:
            lines = [*self._status["log"], *new]
            self._status["logDropped"] += max(len(lines) - ops.LOG_LINES, 0)
            self._status["log"] = lines[-ops.LOG_LINES :]
        self._changed.set()

    def step(self, name: str) -> None:
        self.check()
        with self._lock:
            self._status["step"] = name
        self.say(f"{name}.")

    def finish(self, state: str, message: str) -> None:
        """If this cannot be written, the heartbeat has ended all the same, and the operation is taken up again."""
        self._closed.set()
        self.say(message)
        self._writer.join()
        self._status.update(state=state, message=_clean(message)[: ops.LONGEST_MESSAGE], finished=ops.stamp())
        self._status["result"] = self.result
        self._write()

    def _keep_writing(self) -> None:
        while not self.lost and not self._closed.is_set():
            self._changed.wait(HEARTBEAT_SECONDS)
            self._changed.clear()
            if self._closed.wait(_BETWEEN_WRITES):
                return
            try:
                self._write()
            except (FleetError, OSError) as error:
                log.warning("%s: %s", self.id, error)

    def _write(self) -> None:
        path = f"{ops.PATH}/{self.id}"
        while not self.lost:
            with self._lock:
                status = {**self._status, "heartbeat": ops.stamp()}
            patch = {"metadata": {"resourceVersion": self._version}, "status": status}
            try:
                with suppress(Conflict):
                    self._version = self._api.patch(f"{path}/status", patch)["metadata"]["resourceVersion"]
                    return
                # An answer that got lost, or a new label, also moves the version on.
                found = self._api.read(path)
                self._version = found["metadata"]["resourceVersion"]
                self.taken_over = (found.get("status") or {}).get("claim") != status["claim"]
            except NotFound:
                self.deleted = True


def _clean(text: str) -> str:
    return printable(_SECRETS.sub("********", text[: 4 * ops.LONGEST_MESSAGE]), keep="\n")

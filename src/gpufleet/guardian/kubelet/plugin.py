"""Serves one resource name to kubelet, and keeps it registered."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import WHOLE

from ..background import Background
from ..inotify import FolderWatch, stamp
from . import protocol, rpc
from .allocator import AllocationRefused, Allocator, Device

log = logging.getLogger(__name__)

CALL_SECONDS = 10
FIRST_RETRY_SECONDS = 0.01
LAST_RETRY_SECONDS = 5
# Whatever happens to either socket raises an event.
IDLE_SECONDS = 60
OPTIONS = {"pre_start_required": True, "preferred_allocation": True}


class Plugin(Background):
    """It counts as registered only while kubelet is reading the device list."""

    def __init__(self, resource: str, folder: Path, changed: Callable[[], None], allocator: Allocator) -> None:
        super().__init__(resource)
        self.resource = resource
        self.refused = 0
        self._allocator = allocator
        self.problem = "the guardian is still checking its cards"
        # A resource's name can be too long for a socket's path.
        name = "gpu" if resource == WHOLE else hashlib.sha256(resource.encode()).hexdigest()[:16]
        self._socket = folder / f"gpufleet-{name}.sock"
        self._kubelet = folder / protocol.KUBELET_SOCKET
        self._changed = changed
        self._devices: tuple[Device, ...] = ()
        self._readers: set[object] = set()
        self._state = threading.Condition()
        self._server: rpc.Server | None = None
        self._listening: object = None
        self._watch = FolderWatch(folder)

    @property
    def registered(self) -> bool:
        return bool(self._readers)

    @property
    def healthy(self) -> int:
        return sum(device.count for device in self._devices if device.healthy)

    @property
    def listed(self) -> int:
        return sum(device.count for device in self._devices)

    def offer(self, devices: Sequence[Device]) -> None:
        """The first offer starts the plugin, so that kubelet never sees a list made before the cards were known."""
        with self._state:
            if self._devices != tuple(devices):
                self._devices = tuple(devices)
                self._state.notify_all()
        self.start()

    def look(self) -> None:
        self._watch.interrupt()

    def stop(self) -> None:
        super().stop()
        if self._thread.ident is not None:
            self._thread.join()
        self._watch.close()

    def _run(self) -> None:
        kubelet = None
        pause, next_try = FIRST_RETRY_SECONDS, 0.0
        while not self._stopping:
            found = stamp(self._kubelet)
            if found != kubelet or (self._server and stamp(self._socket) != self._listening):
                self._close()
                kubelet, pause, next_try = found, FIRST_RETRY_SECONDS, 0.0
            if not self.registered and time.monotonic() >= next_try:
                self._report(self._register() if kubelet else f"{self._kubelet} does not exist")
                pause = min(pause * 2, LAST_RETRY_SECONDS)
                next_try = time.monotonic() + pause
            self._watch.wait(IDLE_SECONDS if self.registered else max(next_try - time.monotonic(), 0))
        self._close()

    def _register(self) -> str:
        """Returns what went wrong, or nothing."""
        request = {
            "version": protocol.VERSION,
            "endpoint": self._socket.name,
            "resource": self.resource,
            "options": OPTIONS,
        }
        # Kubelet refuses a socket that it is still connected to.
        if not self.problem:
            self._close()
        try:
            self._listen()
            rpc.call(self._kubelet, protocol.REGISTER, protocol.encode("Registration", request), CALL_SECONDS)
        except rpc.RpcError as error:
            if error.code == rpc.UNAVAILABLE:
                return f"nothing answers at {self._kubelet}"
            self._close()
            return f"it answered: {error}"
        except OSError as error:
            return f"{self._socket} cannot be served: {error}"
        with self._state:
            if self._state.wait_for(lambda: self.registered, CALL_SECONDS):
                return ""
        self._close()
        return "it accepted the plugin, but did not ask for its devices"

    def _report(self, problem: str) -> None:
        if not problem:
            log.info("registered %s with kubelet", self.resource)
        elif problem != self.problem:
            log.info("waiting for kubelet: %s", problem)
        self.problem = problem
        self._changed()

    def _listen(self) -> None:
        if self._server:
            return
        methods: dict[str, rpc.Method] = {
            "GetDevicePluginOptions": self._options,
            "ListAndWatch": self._list_and_watch,
            "Allocate": self._allocate,
            "GetPreferredAllocation": self._prefer,
            "PreStartContainer": self._pre_start,
        }
        self._socket.unlink(missing_ok=True)
        self._server = rpc.Server(self._socket, {f"/{protocol.PLUGIN_SERVICE}/{n}": m for n, m in methods.items()})
        self._listening = stamp(self._socket)

    def _close(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None
            # Unless a successor has taken the name.
            if stamp(self._socket) == self._listening:
                with suppress(OSError):
                    self._socket.unlink()
        with self._state:
            self._readers.clear()
            self._state.notify_all()

    def _options(self, _call: rpc.Call) -> Iterator[bytes]:
        yield protocol.encode("Options", OPTIONS)

    def _list_and_watch(self, call: rpc.Call) -> Iterator[bytes]:
        reader = object()

        def ended() -> None:
            with self._state:
                self._readers.discard(reader)
                self._state.notify_all()
                if not self._stopping:
                    self._watch.interrupt()
            self._changed()

        with self._state:
            if not call.at_end(ended):
                return
            self._readers.add(reader)
            self._state.notify_all()
        sent = seen = None
        while True:
            with self._state:
                while reader in self._readers and self._devices is seen:
                    self._state.wait()
                if reader not in self._readers:
                    return
                seen = self._devices
            if (listing := _listing(seen)) != sent:
                sent = listing
                yield listing

    def _allocate(self, call: rpc.Call) -> Iterator[bytes]:
        answers = []
        for container in protocol.decode("AllocateRequest", call.request)["containers"]:
            try:
                names = self._allocator.allocate(self.resource, container["ids"])
                answers.append(self._answer(container["ids"], names))
            except AllocationRefused as refusal:
                self.refused += 1
                log.warning("refused to allocate %r", str(refusal))
                raise rpc.RpcError(rpc.FAILED_PRECONDITION, str(refusal)) from None
        yield protocol.encode("AllocateResponse", {"containers": answers})

    def _answer(self, ids: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
        """What a container gets for these devices. It may raise AllocationRefused."""
        return {"cdi_devices": [{"name": name} for name in names]}

    def _prefer(self, call: rpc.Call) -> Iterator[bytes]:
        answers = [
            {"ids": self._allocator.prefer(self.resource, one["available"], one["required"], one["size"])}
            for one in protocol.decode("PreferenceRequest", call.request)["containers"]
        ]
        yield protocol.encode("PreferenceResponse", {"containers": answers})

    def _pre_start(self, call: rpc.Call) -> Iterator[bytes]:
        """Kubelet restarts a container with the card that it had, and does not call Allocate for that."""
        try:
            self._allocator.start(self.resource, protocol.decode("ContainerRequest", call.request)["ids"])
        except AllocationRefused as refusal:
            raise rpc.RpcError(rpc.FAILED_PRECONDITION, str(refusal)) from None
        yield b""


def _listing(devices: Sequence[Device]) -> bytes:
    """Sorted, or its order would follow which slices are held, and kubelet would be sent the same list again."""
    entries: list[bytes] = []
    for device in devices:
        topology = None if device.numa_node is None else {"nodes": [{"id": device.numa_node}]}
        rest = {"health": protocol.HEALTHY if device.healthy else protocol.UNHEALTHY, "topology": topology}
        entries += protocol.device_entries(device.ids, rest)
    return b"".join(sorted(entries))

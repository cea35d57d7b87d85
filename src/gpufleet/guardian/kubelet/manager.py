"""One device plugin for each resource name that has devices, and the Node's count of each."""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import WHOLE

from ..cluster.allocatable import Allocatable, Count
from .allocator import Allocator, Device
from .plugin import Plugin

# Until kubelet has written the 0 itself, and pods that were already on their way have been answered.
RETIRE_SECONDS = 30


class PluginManager:
    def __init__(
        self,
        folder: Path,
        allocator: Allocator,
        allocatable: Allocatable,
        registered: Callable[[], None],
        kind: Callable[[str, Path, Callable[[], None], Allocator], Plugin] = Plugin,
    ) -> None:
        self._kind = kind
        self.plugins: dict[str, Plugin] = {}
        self._folder, self._allocator, self._allocatable, self._registered = folder, allocator, allocatable, registered
        self._empty_since: dict[str, float] = {}
        self._retiring: dict[str, threading.Thread] = {}

    def offer(self, devices: Mapping[str, Sequence[Device]], serial: int, now: float) -> None:
        self._allocator.publish(devices, serial)
        self._retiring = {name: thread for name, thread in self._retiring.items() if thread.is_alive()}
        # A plugin that stops removes its socket, so its successor must not be there yet.
        for resource in devices.keys() - self.plugins.keys() - self._retiring.keys():
            self.plugins[resource] = self._kind(resource, self._folder, self._registered, self._allocator)
        for resource, plugin in self.plugins.items():
            plugin.offer(devices.get(resource, ()))
        self._allocatable.want({name: Count(p.listed, p.healthy) for name, p in self.plugins.items() if p.registered})
        empty = [name for name, plugin in self.plugins.items() if not plugin.listed and name != WHOLE]
        self._empty_since = {name: self._empty_since.get(name, now) for name in empty}
        for name, since in self._empty_since.items():
            if now > since + RETIRE_SECONDS:
                self._retiring[name] = threading.Thread(target=self.plugins.pop(name).stop, name="retire", daemon=True)
                self._retiring[name].start()

    @property
    def is_retiring(self) -> bool:
        return bool(self._empty_since or self._retiring)

    def stop(self) -> None:
        self._allocator.close()
        for plugin in self.plugins.values():
            plugin.stop()

"""The cards on the PCI bus. A server has hundreds of functions, so they are read again only after a change."""

import os

from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import DEVICES, Gpu, find_gpus

BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Bus:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._folder, self._boot = str(host.path(DEVICES)), host.read(BOOT_ID)
        self._names: set[str] | None = None
        self._gpus: list[Gpu] = []
        self._subsystems: dict[str, str | None] = {}

    def gpus(self) -> list[Gpu]:
        try:
            names = set(os.listdir(self._folder))
        except OSError:
            names = set()
        if names != self._names or any(self._driver(gpu.address) != gpu.driver for gpu in self._gpus):
            self._names, self._gpus = names, find_gpus(self._host)
            self._subsystems = {gpu.address: self._subsystem(gpu.address) for gpu in self._gpus}
        return self._gpus

    def subsystem_id(self, address: str) -> str | None:
        return self._subsystems.get(address)

    def binding(self, address: str) -> str:
        """The kernel makes this link at each bind, and numbers its inodes onward within a boot."""
        try:
            inode = os.lstat(f"{self._folder}/{address}/driver").st_ino
        except OSError:
            inode = 0
        return f"{self._boot}/{inode}"

    def _driver(self, address: str) -> str | None:
        try:
            return os.readlink(f"{self._folder}/{address}/driver").rpartition("/")[2]
        except OSError:
            return None

    def _subsystem(self, address: str) -> str | None:
        parts = [self._host.read(f"{DEVICES}/{address}/subsystem_{part}") for part in ("vendor", "device")]
        return ":".join(part.strip().removeprefix("0x") for part in parts if part) if all(parts) else None

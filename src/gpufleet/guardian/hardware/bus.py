"""The cards on the PCI bus. A server has hundreds of functions, so they are read again only after a change."""

from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import DEVICES, Gpu, find_gpus

BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Bus:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._names: list[str] | None = None
        self._gpus: list[Gpu] = []
        self._subsystems: dict[str, str | None] = {}

    def gpus(self) -> list[Gpu]:
        names = self._host.names(DEVICES)
        rebound = any(self._host.link_name(f"{DEVICES}/{gpu.address}/driver") != gpu.driver for gpu in self._gpus)
        if rebound or names != self._names:
            self._names, self._gpus = names, find_gpus(self._host)
            self._subsystems = {gpu.address: self._subsystem(gpu.address) for gpu in self._gpus}
        return self._gpus

    def subsystem_id(self, address: str) -> str | None:
        return self._subsystems.get(address)

    def binding(self, address: str) -> str:
        """The kernel makes this link at each bind, and numbers its inodes onward within a boot."""
        try:
            inode = self._host.path(f"{DEVICES}/{address}/driver").lstat().st_ino
        except OSError:
            inode = 0
        return f"{self._host.read(BOOT_ID)}/{inode}"

    def _subsystem(self, address: str) -> str | None:
        parts = [self._host.read(f"{DEVICES}/{address}/subsystem_{part}") for part in ("vendor", "device")]
        return ":".join(part.strip().removeprefix("0x") for part in parts if part) if all(parts) else None

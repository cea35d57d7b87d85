"""The cards on the PCI bus. A server has hundreds of functions, so they are read again only after a change."""

from ansible_collections.gpufleet.core.plugins.module_utils.host.pci import DEVICES, Gpu, find_gpus
from ansible_collections.gpufleet.core.plugins.module_utils.host.system import Host


class Bus:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._names: list[str] | None = None
        self._gpus: list[Gpu] = []

    def gpus(self) -> list[Gpu]:
        names = self._host.names(DEVICES)
        rebound = any(self._host.link_name(f"{DEVICES}/{gpu.address}/driver") != gpu.driver for gpu in self._gpus)
        if rebound or names != self._names:
            self._names, self._gpus = names, find_gpus(self._host)
        return self._gpus

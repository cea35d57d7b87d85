"""The machine's sleep. A card loses its state in it, and no guest's driver is told, so its VM is shut down."""

import time
from collections.abc import Callable, Collection
from pathlib import Path

from ..guardian.cluster.evictions import Job
from ..guardian.owner import logind


class Sleep:
    def __init__(self, bus: Path, changed: Callable[[], None]) -> None:
        self.logind = logind.Logind(bus, changed)
        self._wakes, self._asleep = 0, logind.time_asleep()
        self._caught: set[Job] = set()

    def follow(self, vms: Collection[Job], keep_awake: bool) -> set[Job]:
        """Those of the VMs that must end. What a guest has not done before the sleep, it does after."""
        wakes, asleep = self.logind.wakes, logind.time_asleep()
        if self.logind.sleeping or wakes != self._wakes or asleep > self._asleep + 1:
            self._caught.update(vms)
        self._wakes, self._asleep, self._caught = wakes, asleep, self._caught.intersection(vms)
        self.logind.keep_awake(bool(vms) and keep_awake)
        if not vms:
            self.logind.let_sleep(time.monotonic())
        return self._caught

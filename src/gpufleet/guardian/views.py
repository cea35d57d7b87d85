"""What the verdicts come to for each reader. A view is kept until something changes, since most passes find nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from . import devices, labels, reports
from .cpu_work import CpuWork
from .cuts import Cut
from .demands import Demands
from .desk import Device, Key
from .nvml import Driver
from .offers import Verdict
from .reshapes import Progress


@dataclass(frozen=True)
class View:
    verdicts: Sequence[Verdict]
    cards: object
    """What the verdicts' cards were like. Those change in place, which a comparison would not see."""
    demands: Demands
    cut: Cut
    progress: Progress
    driver: Driver | None
    machine: str
    cpu_work: CpuWork
    evicted: Sequence[str] = ()
    """For the MIG layout that is asked for."""

    @cached_property
    def devices(self) -> dict[str, list[Device]]:
        return devices.lists(self.verdicts, self.cut.slicing.fail_requests_greater_than_one)

    @cached_property
    def spent(self) -> set[Key]:
        return {(resource, one.id) for resource, listed in self.devices.items() for one in listed if one.refusal}

    @cached_property
    def sharing(self) -> dict[str, Any]:
        return reports.sharing(self.verdicts, self.demands, self.cut, self.progress)

    @cached_property
    def labels(self) -> dict[str, str]:
        return labels.describe([verdict.card for verdict in self.verdicts], self.driver, self.machine, self.cut)

    @cached_property
    def annotations(self) -> dict[str, str]:
        return reports.node_annotations(self.verdicts, self.sharing, self.cut, self.evicted)

    @cached_property
    def local(self) -> list[dict[str, Any]]:
        return [reports.local(verdict) for verdict in self.verdicts]

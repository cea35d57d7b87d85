"""Runs the collection's playbooks through ansible-runner. Import these names from `gpufleet`."""

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Problem

from .drift import Drift, DriftState, HostDrift
from .events import Event, Output, PlayStarted, TaskFinished, TaskStarted, TaskStatus
from .fleet import Fleet, RunOptions
from .results import HostResult, HostStatus, Result, RunStatus
from .run import Run

__all__ = [
    "Drift",
    "DriftState",
    "Event",
    "Fleet",
    "FleetError",
    "HostDrift",
    "HostResult",
    "HostStatus",
    "Output",
    "PlayStarted",
    "Problem",
    "Result",
    "Run",
    "RunOptions",
    "RunStatus",
    "TaskFinished",
    "TaskStarted",
    "TaskStatus",
]

"""Turn Linux machines with NVIDIA GPUs into one shared k3s cluster.

The names in `__all__` are the public API. Each loads on first use, since every command and service imports this file.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ansible_collections.gpufleet.core.plugins.module_utils.version import VERSION

if TYPE_CHECKING:
    from .api import (
        Drift,
        DriftState,
        Event,
        Fleet,
        FleetError,
        HostDrift,
        HostResult,
        HostStatus,
        Output,
        PlayStarted,
        Problem,
        Result,
        Run,
        RunOptions,
        RunStatus,
        TaskFinished,
        TaskStarted,
        TaskStatus,
    )
    from .jobs import Jobs
    from .vms import Vms
else:

    def __getattr__(name):
        if name in __all__:
            return getattr(import_module({"Jobs": ".jobs", "Vms": ".vms"}.get(name, ".api"), __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]


__version__ = VERSION
__all__ = [
    "Drift",
    "DriftState",
    "Event",
    "Fleet",
    "FleetError",
    "HostDrift",
    "HostResult",
    "HostStatus",
    "Jobs",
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
    "Vms",
]

"""What the kubevirt module does and returns."""

from collections.abc import Callable
from functools import cache
from typing import Any

from ...kube.client import KubeClient
from ...kube.diffs import of_steps
from ...kube.rehearsal import Rehearsal
from . import install, removal
from .release import Download
from .settings import Settings
from .work import Work


def run(
    api: KubeClient, download: Download, settings: Settings, check_mode: bool, log: Callable[..., None]
) -> dict[str, Any]:
    """The real run is rehearsed too, which gives its diff."""
    trial, download = Rehearsal(api), cache(download)
    _converge(work := Work(trial, download, check_mode=True), settings)
    if not check_mode:
        try:
            _converge(work := Work(api, download), settings)
        finally:
            if work.changes:
                log("kubevirt.setup", settings.version, changes=work.changes)
    result: dict[str, Any] = {"changed": bool(work.changes), "changes": work.changes, "deployed": work.deployed}
    if work.changes:
        result["diff"] = of_steps(work.changes) + trial.take_diffs()
    return {**result, "warnings": work.warnings}


def _converge(work: Work, settings: Settings) -> None:
    if settings.state == "present":
        install.converge(work, settings)
    else:
        removal.remove(work, settings.timeout)

"""What the kubevirt module does and returns."""

from collections.abc import Callable
from typing import Any

from . import install, removal
from .settings import Settings
from .work import Work


def run(work: Work, settings: Settings, log: Callable[..., None]) -> dict[str, Any]:
    try:
        if settings.state == "present":
            install.converge(work, settings)
        else:
            removal.remove(work, settings.timeout)
    finally:
        if work.changes and not work.check_mode:
            log("kubevirt.setup", settings.version, changes=work.changes)
    result: dict[str, Any] = {"changed": bool(work.changes), "changes": work.changes, "deployed": work.deployed}
    if work.changes:
        result["diff"] = [{"prepared": "".join(f"* {change}\n" for change in work.changes)}, *work.diffs]
    return result

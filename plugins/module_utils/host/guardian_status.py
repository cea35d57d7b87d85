"""What the guardian of this machine says, from the files that it keeps in /run."""

from __future__ import annotations

import json
import os
from typing import Any

from .guardian_settings import STATUS, STATUS_FORMAT, USERS
from .system import Host


def read_status(host: Host) -> dict[str, Any] | None:
    """It outlives a guardian that was killed."""
    return _load(host, STATUS)


def live_status(host: Host) -> dict[str, Any] | None:
    """None unless the guardian runs. Each card has its `processes`, which are None to anyone but root."""
    status = read_status(host)
    if status is None or not _runs(status["pid"]):
        return None
    users = _load(host, USERS)
    for card in status["cards"]:
        card["processes"] = users["cards"].get(card["address"], []) if users else None
    return status


def _load(host: Host, path: str) -> dict[str, Any] | None:
    try:
        found = json.loads(host.read(path) or "")
    except ValueError:
        return None
    return found if isinstance(found, dict) and found.get("version") == STATUS_FORMAT else None


def _runs(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True

"""What the guardian of this machine says, from the files that it keeps in /run."""

from __future__ import annotations

import os
from typing import Any

from ....base.errors import FleetError
from ...engine import sealed, stored
from ...engine.system import Host
from .settings import STATUS, STATUS_FORMAT, USERS

_STATUS = {"pid": int, "cards": [{"address": str, "state": str}]}
_USERS = {"cards": {str: [{"pid": int, "name": str}]}}


def read_status(host: Host) -> dict[str, Any] | None:
    """It outlives a guardian that was killed."""
    return _load(host, STATUS, _STATUS)


def live_status(host: Host) -> dict[str, Any] | None:
    """None unless the guardian runs. Each card has its `processes`, which are None to anyone but root."""
    status = read_status(host)
    if status is None or not is_running(status["pid"]):
        return None
    users = _load(host, USERS, _USERS)
    for card in status["cards"]:
        card["processes"] = users["cards"].get(card["address"], []) if users else None
    return status


def _load(host: Host, path: str, shape: object) -> dict[str, Any] | None:
    """None also for a damaged file, which a running guardian writes anew."""
    try:
        return sealed.read(host.path(path), STATUS_FORMAT, lambda data: dict(stored.shaped(data, shape)))
    except FleetError:
        return None


def is_running(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    return True

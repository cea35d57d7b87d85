"""The machine's users and groups."""

from __future__ import annotations

import os

from ...base.errors import FleetError
from .system import Host


def user_id(host: Host, name: str) -> int | None:
    return _number(host, "passwd", name)


def group_id(host: Host, name: str) -> int | None:
    return _number(host, "group", name)


def identity(host: Host, owner: str | None, group: str | None) -> tuple[int, int]:
    """The numbers that chown takes. No owner means root, and no group leaves the group as it is."""
    uid = user_id(host, owner) if owner else os.geteuid()
    gid = group_id(host, group) if group else -1
    if uid is None or gid is None:
        raise FleetError(f"This machine has no {f'user {owner}' if uid is None else f'group {group}'}.")
    return uid, gid


def _number(host: Host, database: str, name: str) -> int | None:
    def among(text: str | None) -> int | None:
        rows = (line.split(":") for line in (text or "").splitlines())
        return next((int(row[2]) for row in rows if len(row) > 2 and row[0] == name and row[2].isdigit()), None)

    local = among(host.read(f"/etc/{database}"))
    # A directory service may hold the name.
    return local if local is not None else among(host.run("getent", database, name).out)

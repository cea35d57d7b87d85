"""The node's record of its settings and of all that gpufleet changed, with what stood there before.

An entry is saved before its change is made, so a run that is killed leaves nothing unrecorded.
"""

from __future__ import annotations

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import FleetError
from .system import Host, wait_until

STATE_DIR = "/var/lib/gpufleet"
MANIFEST = f"{STATE_DIR}/manifest.json"
LOCK = "/run/gpufleet.lock"
FORMAT = 1
# What stood there before, null for nothing. parents: folders made only to hold something, which others may come to
# share. state: what a service makes for itself, with the names that the folder already held.
CHANGES = ("paths", "parents", "state", "packages", "services", "users", "sysctls", "network")
# settings: by role. roles: by "section key", who made each change. written: by path, a fingerprint.
# inputs: by unit, what it was last started with. pending: follow-ups that a change still owes, such as a restart.
SECTIONS = (*CHANGES, "settings", "roles", "written", "inputs", "pending")


class Manifest:
    def __init__(self, host: Host, role: str = "") -> None:
        self._host = host
        self._role = role
        self._data = _load(host)

    def section(self, name: str) -> dict[str, Any]:
        section: dict[str, Any] = self._data[name]
        return section

    def role_of(self, section: str, key: str) -> str:
        return str(self._data["roles"].get(f"{section} {key}", ""))

    def set(self, section: str, key: str, value: Any) -> None:
        self.update(section, {key: value})

    def update(self, section: str, entries: dict[str, Any]) -> None:
        merged = {**self._data[section], **entries}
        if merged != self._data[section]:
            if section in CHANGES and self._role:
                new = (key for key in entries if key not in self._data[section])
                self._data["roles"].update({f"{section} {key}": self._role for key in new})
            self._data[section] = merged
            self._save()

    def keep_first(self, section: str, entries: dict[str, Any]) -> None:
        """Record earlier states, unless a still earlier one is on record."""
        self.update(section, {**entries, **self._data[section]})

    def drop(self, section: str, key: str) -> None:
        if key in self._data[section]:
            del self._data[section][key]
            self._data["roles"].pop(f"{section} {key}", None)
            self._save()

    def replace(self, sections: dict[str, dict[str, Any]]) -> None:
        """Keep only these entries, in one write."""
        keys = {f"{section} {key}" for section, entries in sections.items() for key in entries}
        roles = {key: role for key, role in self._data["roles"].items() if key in keys}
        written = {path: mark for path, mark in self._data["written"].items() if f"paths {path}" in keys}
        self._data = {
            "version": FORMAT,
            **{name: {} for name in SECTIONS},
            **sections,
            "roles": roles,
            "written": written,
        }
        self._save()

    def _save(self) -> None:
        directory = self._host.path(STATE_DIR)
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o755)
        # It holds no secret, and `gpufleet node inspect` reads it without root.
        self._host.write(MANIFEST, (json.dumps(self._data, indent=1, sort_keys=True) + "\n").encode(), 0o644)


def _load(host: Host) -> dict[str, Any]:
    empty: dict[str, Any] = {"version": FORMAT, **{name: {} for name in SECTIONS}}
    if not host.exists(MANIFEST):
        return empty
    try:
        data = {**empty, "version": None, **json.loads(host.read(MANIFEST) or "")}
    except (ValueError, TypeError):
        data = {}
    if isinstance(data.get("version"), int) and data["version"] > FORMAT:
        raise FleetError(f"{MANIFEST} was written by a newer gpufleet (format {data['version']}). Use that release.")
    if data.get("version") != FORMAT or not all(isinstance(data[name], dict) for name in SECTIONS):
        raise FleetError(
            f"{MANIFEST} is damaged or unreadable. It records what gpufleet changed here: restore it from a backup."
        )
    return data


@contextmanager
def host_lock(host: Host, patience: float = 1800) -> Iterator[None]:
    """One change at a time. A module outlives a killed playbook, and the next run must wait for it."""
    path = host.path(LOCK)
    try:
        path.touch(0o600)
        file = path.open("r+")
    except PermissionError:
        raise FleetError("Changing this machine needs root. Use `become: true`, or sudo.") from None

    def taken() -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    with file:
        if not wait_until(taken, patience):
            raise FleetError(f"Another gpufleet run still holds {LOCK}. Let it end, then run again.")
        yield

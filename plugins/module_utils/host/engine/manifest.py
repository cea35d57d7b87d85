"""The node's record of its settings and of all that gpufleet changed, with what stood there before.

An entry is saved before its change is made, so a run that is killed leaves nothing unrecorded.
"""

import errno
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from ...base.errors import FleetError
from ...base.waiting import take_lock
from . import stored
from .layout import RELEASE
from .system import Host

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
# In the settings of a manifest that was made anew from the machine.
REBUILT = "rebuilt"
# In `pending`, from before an upgrade's first change until its gate is passed or the old versions are back.
UPGRADING = "upgrade"
# In `settings`: what worked before a maintenance that has not ended, and the names of those that have.
MAINTAIN = "maintain"
_ENTRIES = {
    **dict.fromkeys(SECTIONS, object),
    "paths": (None, {"link": str}, {"mode": int, "uid": int, "gid": int}),
    "state": (None, [str]),
    "settings": dict,
    **dict.fromkeys(("packages", "sysctls"), (None, str)),
    **dict.fromkeys(("services", "users"), (None, dict)),
    **dict.fromkeys(("roles", "written", "inputs"), str),
}


class Manifest:
    def __init__(self, host: Host, role: str = "") -> None:
        self._host = host
        self.role = role
        self._data = _load(host)
        self._must_save = True

    @property
    def rebuilt(self) -> bool:
        """Whether the file and its copy were once both lost, so that it lacks what only they knew."""
        return self.has(REBUILT)

    def mend(self) -> None:
        """Write the file and its copy again, if either is damaged or missing and the disk has room."""
        if any(self._data[name] for name in SECTIONS) and not stored.is_twice(self._host.path(MANIFEST)):
            with suppress(OSError):
                self._save()

    def outlast_full_disk(self) -> None:
        """Keep in memory what finds no room. Only for a run whose every step can be repeated without it."""
        self._must_save = False

    def section(self, name: str) -> dict[str, Any]:
        section: dict[str, Any] = self._data[name]
        return section

    def settings(self, role: str) -> dict[str, Any]:
        """Empty if none are on record."""
        settings: dict[str, Any] = self._data["settings"].get(role, {})
        return settings

    def has(self, role: str) -> bool:
        """Whether that role has run here."""
        return role in self._data["settings"]

    def role_of(self, section: str, key: str) -> str:
        return str(self._data["roles"].get(f"{section} {key}", ""))

    def set(self, section: str, key: str, value: Any) -> None:
        self.update(section, {key: value})

    def update(self, section: str, entries: dict[str, Any]) -> None:
        merged = {**self._data[section], **entries}
        if merged != self._data[section]:
            if section in CHANGES and self.role:
                new = (key for key in entries if key not in self._data[section])
                self._data["roles"].update({f"{section} {key}": self.role for key in new})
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
        try:
            self._write()
        except OSError as error:
            if not _is_full(error):
                raise
            # It has shrunk, so it fits where it was.
            stored.remove(self._host.path(MANIFEST))
            self._write()

    def _save(self) -> None:
        try:
            self._write()
        except OSError as error:
            if self._must_save or not _is_full(error):
                raise

    def _write(self) -> None:
        directory = self._host.path(STATE_DIR)
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o755)
        content = (json.dumps(self._data, indent=1, sort_keys=True) + "\n").encode()
        # It holds no secret, and `gpufleet node inspect` reads it without root.
        stored.write(self._host.path(MANIFEST), content, 0o644)


def is_due(host: Host) -> bool:
    """Whether this machine has a manifest, or has lost one."""
    return any(map(host.exists, (MANIFEST, MANIFEST + stored.COPY, RELEASE)))


def _load(host: Host) -> dict[str, Any]:
    shape = {name: {str: entry} for name, entry in _ENTRIES.items()}
    try:
        found = stored.read(host.path(MANIFEST), FORMAT, lambda data: stored.shaped(data, shape))
        if found or not is_due(host):
            return {"version": FORMAT, **(found or {name: {} for name in SECTIONS})}
    except stored.Newer as error:
        # A capture is unpacked somewhere else each time.
        raise stored.Newer(str(error).replace(str(host.path(MANIFEST)), MANIFEST)) from None
    except stored.Damaged:
        pass
    # It needs the modules that need this one.
    from .rebuild import rebuild

    data = rebuild(host)
    for name in SECTIONS:
        with suppress(stored.Damaged):
            data[name] |= stored.read(host.path(MANIFEST), FORMAT, partial(_sound_section, name)) or {}
    return {"version": FORMAT, **data}


def _sound_section(name: str, data: dict[str, Any]) -> dict[str, Any]:
    return dict(stored.shaped(data[name], {str: _ENTRIES[name]}))


def _is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def host_lock(host: Host, timeout: float = 1800) -> Iterator[None]:
    """One change at a time. A module outlives a killed playbook, and the next run must wait for it."""
    path = host.path(LOCK)
    try:
        path.touch(0o600)
        file = path.open("r+")
    except PermissionError:
        raise FleetError("Changing this machine needs root. Use `become: true`, or sudo.") from None
    with file:
        if not take_lock(file.fileno(), timeout):
            raise FleetError(f"Another gpufleet run still holds {LOCK}. Let it end, then run again.")
        yield

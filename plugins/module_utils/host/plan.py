"""What must change on a host, worked out before anything does. Check mode shows a plan; a real run applies it."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from ..errors import FleetError
from .manifest import STATE_DIR, Manifest
from .packages import PackageManager, package_manager
from .system import Host
from .systemd import journal, unit_state

BACKUPS = f"{STATE_DIR}/backups"


@dataclass(frozen=True)
class Step:
    summary: str
    apply: Callable[[], object]
    diff: dict[str, str] | None = None


class Plan:
    """Each method looks at the host, adds a step if something differs, and says whether it did.

    `triggers` names follow-ups, such as a unit to restart. They are saved before the change that causes them and
    cleared once done, so that a run which is killed in between still owes them.
    """

    def __init__(self, host: Host, manifest: Manifest, check_mode: bool = False) -> None:
        self.host = host
        self.manifest = manifest
        self.check_mode = check_mode
        self.steps: list[Step] = []
        self.started: list[Step] = []
        self.warnings: list[str] = []
        self.result: dict[str, Any] = {}
        self._checks: list[Callable[[], object]] = []
        self._triggered = set(manifest.section("pending"))

    @cached_property
    def package_manager(self) -> PackageManager:
        return package_manager(self.host)

    def add(
        self,
        summary: str,
        action: Callable[[], object],
        triggers: Sequence[str] = (),
        diff: dict[str, str] | None = None,
    ) -> None:
        def apply() -> None:
            self.manifest.update("pending", dict.fromkeys(triggers, True))
            action()

        self._triggered.update(triggers)
        self.steps.append(Step(summary, apply, diff))

    def verify(self, check: Callable[[], object]) -> None:
        """Run `check` after the steps of a real run, even if there are none. It may raise, or add to `result`."""
        self._checks.append(check)

    def triggered(self, name: str) -> bool:
        return name in self._triggered

    def follow_up(self, name: str, summary: str, action: Callable[[], object]) -> bool:
        """Add a step only if `name` was triggered, in this run or an unfinished one."""

        def apply() -> None:
            action()
            self.manifest.drop("pending", name)

        if self.triggered(name):
            self.add(summary, apply)
        return self.triggered(name)

    def settings(self, role: str, values: dict[str, Any]) -> bool:
        """Keep a role's settings in the manifest, which is no place for a secret."""
        if self.manifest.section("settings").get(role) == values:
            return False
        self.add(f"record the {role} settings", lambda: self.manifest.set("settings", role, values))
        return True

    def file(
        self, path: str, content: str | bytes, mode: int = 0o644, *, secret: bool = False, triggers: Sequence[str] = ()
    ) -> bool:
        wanted = content.encode() if isinstance(content, str) else content
        found = self.host.read_bytes(path)
        if found == wanted:
            return self.permissions(path, mode)
        diff = None
        if isinstance(content, str) and not secret:
            before = (found or b"").decode(errors="replace")
            diff = {"before_header": path, "after_header": path, "before": before, "after": content}
        self.add(f"write {path}", lambda: self.put(path, wanted, mode), triggers, diff)
        return True

    def permissions(self, path: str, mode: int) -> bool:
        target = self.host.path(path)
        status = target.stat()
        if (stat.S_IMODE(status.st_mode), status.st_uid) == (mode, os.geteuid()):
            return False

        def apply() -> None:
            self.claim(path)
            os.chown(target, os.geteuid(), -1)
            target.chmod(mode)

        self.add(f"give {path} to root, with mode {mode:04o}", apply)
        return True

    def link(self, path: str, target: str, triggers: Sequence[str] = ()) -> bool:
        link = self.host.path(path)
        if link.is_symlink() and str(link.readlink()) == target:
            return False

        def apply() -> None:
            self.claim(path)
            link.unlink(missing_ok=True)
            link.symlink_to(target)

        self.add(f"link {path} to {target}", apply, triggers)
        return True

    def withdraw(self, path: str, triggers: Sequence[str] = ()) -> bool:
        """Remove a file that gpufleet created and no longer wants. Anyone else's stays."""
        if self.manifest.section("paths").get(path, True) is not None or not self.host.exists(path):
            return False

        def apply() -> None:
            self.host.path(path).unlink()
            self.manifest.drop("paths", path)

        self.add(f"remove {path}", apply, triggers)
        return True

    def packages(self, wanted: Sequence[str], triggers: Sequence[str] = ()) -> bool:
        """Entries are `name` or `name=version`. Nothing is ever removed to make room."""
        missing = self.package_manager.missing(wanted)
        if missing:
            summary = f"install {', '.join(missing)}"
            self.add(summary, lambda: self.package_manager.install(missing, self.manifest), triggers)
        return bool(missing)

    def service(
        self, unit: str, inputs: str = "", launch: Callable[[], object] | None = None, *, now: bool = True
    ) -> bool:
        """Have a unit enabled and running. It restarts only if it was triggered or `inputs` differs from last time.

        `launch` replaces the plain `systemctl restart`, for a unit whose start needs watching. Without `now` the unit
        is only enabled, for a reboot to start.
        """
        state = unit_state(self.host, unit)
        outdated = self.triggered(unit) or self.manifest.section("inputs").get(unit, "") != inputs
        before = {"enabled": state.enabled, "active": state.active} if state.exists else None

        def enable() -> None:
            self.manifest.keep_first("services", {unit: before})
            self.host.must("systemctl", "unmask", unit)
            self.host.must("systemctl", "enable", unit)

        def start() -> None:
            self.manifest.keep_first("services", {unit: before})
            self.host.must("systemctl", "daemon-reload")
            self.host.run("systemctl", "reset-failed", unit)
            (launch or (lambda: self._restart(unit)))()
            if inputs or unit in self.manifest.section("inputs"):
                self.manifest.set("inputs", unit, inputs)
            self.manifest.drop("pending", unit)

        if not state.enabled:
            self.add(f"enable {unit}", enable)
        if not now:
            return not state.enabled
        if outdated or not state.active:
            self.add(f"{'restart' if state.active else 'start'} {unit}", start)
        return outdated or not (state.active and state.enabled)

    def cut_short(self) -> None:
        """Drop the steps that have not started, from within one that finds they must wait for a reboot."""
        del self.steps[len(self.started) :]

    def apply(self) -> None:
        for step in self.steps:
            self.started.append(step)
            step.apply()
        for check in self._checks:
            check()

    def diff(self) -> list[dict[str, str]]:
        overview = "".join(f"* {step.summary}\n" for step in self.steps)
        return [{"prepared": overview}, *(step.diff for step in self.steps if step.diff)]

    def put(self, path: str, content: bytes, mode: int = 0o644) -> None:
        """Write a file now, on record. For steps whose content is known only while applying."""
        self.claim(path)
        self.host.write(path, content, mode)

    def claim(self, path: str) -> None:
        """Record what stands at `path` before a step first changes it, and make its parent folders."""
        parent = str(PurePosixPath(path).parent)
        if not self.host.exists(parent):
            self.claim(parent)
            self.host.path(parent).mkdir()
            self.host.path(parent).chmod(0o755)
        if path not in self.manifest.section("paths"):
            self.manifest.set("paths", path, self._back_up(path))

    def _back_up(self, path: str) -> dict[str, Any] | None:
        target = self.host.path(path)
        if target.is_symlink():
            return {"link": str(target.readlink())}
        if not target.exists():
            return None
        status = target.stat()
        before: dict[str, Any] = {"mode": stat.S_IMODE(status.st_mode), "uid": status.st_uid, "gid": status.st_gid}
        if target.is_file():
            before["backup"] = f"{BACKUPS}/{hashlib.sha256(path.encode()).hexdigest()[:16]}-{target.name}"
            self.host.path(BACKUPS).mkdir(0o700, parents=True, exist_ok=True)
            self.host.write(before["backup"], target.read_bytes(), 0o600)
        return before

    def _restart(self, unit: str) -> None:
        since = time.time()
        result = self.host.run("systemctl", "restart", unit, timeout=180)
        if not result.ok or not unit_state(self.host, unit).active:
            log = "\n".join(journal(self.host, unit, since, lines=15)) or result.tail()
            raise FleetError(f"{unit} did not start. Its log ends:\n{log}")

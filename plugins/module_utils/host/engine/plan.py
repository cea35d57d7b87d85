"""What must change on a host, worked out before anything does. Check mode shows a plan; a real run applies it."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from ...base.errors import FleetError
from . import stored
from .accounts import group_id, identity, user_id
from .manifest import STATE_DIR, Manifest, host_lock
from .packages import PackageManager, package_manager
from .system import Host
from .systemd import UNIT_DIR, journal, unit_state

BACKUPS = f"{STATE_DIR}/backups"


@dataclass(frozen=True)
class Step:
    summary: str
    apply: Callable[[], object]
    diff: Sequence[dict[str, str]] = ()
    part: str = ""


def backup_of(path: str) -> str:
    return f"{BACKUPS}/{hashlib.sha256(path.encode()).hexdigest()[:16]}-{PurePosixPath(path).name}"


def fingerprint(host: Host, path: str) -> str:
    """A link's target, or a file's digest."""
    return host.link(path) or hashlib.sha256(host.read_bytes(path) or b"").hexdigest()


class Plan:
    """Each method looks at the host, and adds a step if something differs.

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
        diff: dict[str, str] | list[dict[str, str]] | None = None,
    ) -> None:
        def apply() -> None:
            self.manifest.update("pending", dict.fromkeys(triggers, True))
            action()

        self._triggered.update(triggers)
        self.steps.append(Step(summary, apply, [diff] if isinstance(diff, dict) else diff or []))

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """Have the manifest file the steps of this block under `name`, so that one plan can hold many components."""
        first = len(self.steps)
        yield
        self.steps[first:] = [replace(step, part=name) for step in self.steps[first:]]

    def verify(self, check: Callable[[], object]) -> None:
        """Run `check` after the steps of a real run, even if there are none. It may raise, or add to `result`."""
        self._checks.append(check)

    def trigger(self, name: str) -> None:
        """For this plan alone: nothing is saved."""
        self._triggered.add(name)

    def triggered(self, name: str) -> bool:
        return name in self._triggered

    def follow_up(self, name: str, summary: str, action: Callable[[], object]) -> None:
        """Add a step only if `name` was triggered, in this run or an unfinished one."""

        def apply() -> None:
            action()
            self.manifest.drop("pending", name)

        if self.triggered(name):
            self.add(summary, apply)

    def settings(self, role: str, values: dict[str, Any]) -> None:
        """Keep a role's settings in the manifest, which is no place for a secret."""
        if self.manifest.section("settings").get(role) != values:
            self.add(f"record the {role} settings", lambda: self.manifest.set("settings", role, values))

    def file(
        self,
        path: str,
        content: str | bytes,
        mode: int = 0o644,
        *,
        owner: str | None = None,
        group: str | None = None,
        secret: bool = False,
        triggers: Sequence[str] = (),
    ) -> None:
        wanted = content.encode() if isinstance(content, str) else content
        found = self.host.read_bytes(path)
        if found == wanted:
            self.permissions(path, mode, owner, group)
            return
        diff = None
        if isinstance(content, str) and not secret:
            before = (found or b"").decode(errors="replace")
            diff = {"before_header": path, "after_header": path, "before": before, "after": content}
        self.add(f"write {path}", lambda: self.put(path, wanted, mode, owner, group), triggers, diff)

    def stored(
        self, path: str, text: str, mode: int = 0o644, *, secret: bool = False, triggers: Sequence[str] = ()
    ) -> None:
        """A state file and its last good copy. A later release's is left."""
        with suppress(stored.Damaged):
            stored.read(self.host.path(path), json.loads(text)["version"], dict)
        self.file(path, text, mode, secret=secret, triggers=triggers)
        self.file(path + stored.COPY, text, mode, secret=True)

    def permissions(self, path: str, mode: int, owner: str | None = None, group: str | None = None) -> None:
        status = self.host.path(path).stat()
        uid = user_id(self.host, owner) if owner else os.geteuid()
        gid = group_id(self.host, group) if group else status.st_gid
        if (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, uid, gid):
            return

        def apply() -> None:
            self.claim(path)
            self._hand_over(path, mode, owner, group)

        self.add(f"give {path} to {owner or 'root'}, with mode {mode:04o}", apply)

    def directory(self, path: str, mode: int = 0o755, owner: str | None = None, group: str | None = None) -> None:
        """A folder of gpufleet's own. If it was not there before, uninstall removes it with all that it holds."""
        if self.host.path(path).is_dir():
            self.permissions(path, mode, owner, group)
            return

        def apply() -> None:
            self.claim(path)
            self.host.path(path).mkdir(0o700, exist_ok=True)
            self._hand_over(path, mode, owner, group)

        self.add(f"make the folder {path}", apply)

    def state(self, *paths: str) -> None:
        """Put files or trees on record that a service will make, and that are that service's alone.

        Call it before the service starts. Uninstall removes them, except for what is there already.
        """
        new = [path for path in paths if path not in self.manifest.section("state")]

        def apply() -> None:
            parents = (str(parent) for path in new for parent in PurePosixPath(path).parents)
            self.manifest.keep_first("parents", {parent: None for parent in parents if not self.host.exists(parent)})
            self.manifest.keep_first("state", {p: self.host.names(p) if self._is_older(p) else None for p in new})

        if new:
            self.add(f"record what stands at {', '.join(new)}", apply)

    def user(self, name: str, home: str = "/nonexistent", shell: str = "/usr/sbin/nologin", comment: str = "") -> None:
        """A system user with a group of the same name. It has no password, yet is not locked, which sshd would refuse.

        Its home is not made. A user of that name that is already there stays as it is.
        """
        if user_id(self.host, name) is not None:
            return

        def apply() -> None:
            had_group = group_id(self.host, name) is not None
            self.manifest.keep_first("users", {name: {"group": True} if had_group else None})
            group = ("--gid", name) if had_group else ("--user-group",)
            account = ("--home-dir", home, "--shell", shell, "--comment", comment or "gpufleet", "--password", "*")
            self.host.must("useradd", "--system", "--no-create-home", *group, *account, name)

        self.add(f"add the user {name}", apply)

    def unit(self, name: str, text: str, inputs: str = "", *, now: bool = True) -> None:
        """A unit of gpufleet's own: its file, and its `service`."""
        self.file(f"{UNIT_DIR}/{name}", text, triggers=[name])
        self.service(name, inputs, now=now)

    def timer(self, name: str, service: str, timer: str) -> None:
        self.file(f"{UNIT_DIR}/{name}.service", service, triggers=[f"{name}.timer"])
        self.unit(f"{name}.timer", timer)

    def restart(self, unit: str) -> None:
        """Have the unit's `service` restart it, though nothing differs."""
        self.add(f"have {unit} start afresh", lambda: None, [unit])

    def link(self, path: str, target: str, triggers: Sequence[str] = ()) -> None:
        link = self.host.path(path)
        if self.host.link(path) == target:
            return

        def apply() -> None:
            self.claim(path)
            link.unlink(missing_ok=True)
            link.symlink_to(target)
            self._note(path)

        self.add(f"link {path} to {target}", apply, triggers)

    def withdraw(self, path: str, triggers: Sequence[str] = ()) -> None:
        """Remove a file that gpufleet created and no longer wants. Anyone else's stays."""
        if self.manifest.section("paths").get(path, True) is not None or not self.host.exists(path):
            return

        def apply() -> None:
            for each in (path + stored.COPY, path):
                if self.manifest.section("paths").get(each, True) is None:
                    self.host.path(each).unlink(missing_ok=True)
                    self.manifest.drop("paths", each)

        self.add(f"remove {path}", apply, triggers)

    def packages(self, wanted: Sequence[str], triggers: Sequence[str] = ()) -> None:
        """Entries are `name` or `name=version`. Nothing is ever removed to make room."""
        if missing := self.package_manager.missing(wanted):
            summary = f"install {', '.join(missing)}"
            self.add(summary, lambda: self.package_manager.install(missing, self.manifest), triggers)

    def service(
        self, unit: str, inputs: str = "", launch: Callable[[], object] | None = None, *, now: bool = True
    ) -> bool:
        """Have a unit enabled and running. It restarts only if it was triggered or `inputs` differs from last time.

        `launch` replaces the plain `systemctl restart`, for a unit whose start needs watching. Without `now` the unit
        is only enabled, for a reboot to start. Says whether that takes a step.
        """
        state = unit_state(self.host, unit)
        outdated = self.triggered(unit) or self.manifest.section("inputs").get(unit, "") != inputs
        before = {"enabled": state.enabled, "active": state.active} if state.exists else None

        starting = now and (outdated or not state.active)

        def enable() -> None:
            self.manifest.keep_first("services", {unit: before})
            # Each reload has systemd read every unit again, and a start does one anyway.
            self.host.must("systemctl", "unmask", "--no-reload", unit)
            self.host.must("systemctl", "enable", *(["--no-reload"] if starting else []), unit)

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
        if starting:
            self.add(f"{'restart' if state.active else 'start'} {unit}", start)
        return outdated or not (state.active and state.enabled)

    def cut_short(self) -> None:
        """Drop the steps that have not started, from within one that finds they must wait for a reboot."""
        del self.steps[len(self.started) :]

    def apply(self, announce: Callable[[Step], object] = lambda _: None) -> None:
        self.manifest.mend()
        for step in self.steps:
            announce(step)
            self.started.append(step)
            self.manifest.role = step.part or self.manifest.role
            step.apply()
        for check in self._checks:
            check()

    def diff(self) -> list[dict[str, str]]:
        overview = "".join(f"* {step.summary}\n" for step in self.steps)
        return [{"prepared": overview}, *(each for step in self.steps for each in step.diff)]

    def put(
        self, path: str, content: bytes, mode: int = 0o644, owner: str | None = None, group: str | None = None
    ) -> None:
        """Write a file now, on record. For steps whose content is known only while applying."""
        self.claim(path)
        self.host.write(path, content, mode, identity(self.host, owner, group))
        self._note(path)

    def claim(self, path: str) -> None:
        """Record what stands at `path` before a step first changes it, and make its parent folders."""
        for parent in map(str, reversed(PurePosixPath(path).parents)):
            if not self.host.exists(parent):
                self.manifest.keep_first("parents", {parent: None})
                # Saving the manifest makes its own folder.
                self.host.path(parent).mkdir(exist_ok=True)
                self.host.path(parent).chmod(0o755)
        if path not in self.manifest.section("paths"):
            self.manifest.set("paths", path, self._back_up(path) if self._is_older(path) else None)

    def _note(self, path: str) -> None:
        """Someone may later put their own file under a common name, such as kubectl, and uninstall must then tell."""
        public = self.host.path(path).lstat().st_mode & stat.S_IROTH
        if public and "gpufleet" not in path and "k3s" not in path:
            self.manifest.set("written", path, fingerprint(self.host, path))

    def _is_older(self, path: str) -> bool:
        """Whether something stands at `path` that gpufleet did not make."""
        made = path in self.manifest.section("parents") or any(
            self.manifest.section(section).get(path, True) is None for section in ("paths", "state")
        )
        return self.host.exists(path) and not made

    def _hand_over(self, path: str, mode: int, owner: str | None, group: str | None) -> None:
        os.chown(self.host.path(path), *identity(self.host, owner, group))
        self.host.path(path).chmod(mode)

    def _back_up(self, path: str) -> dict[str, Any]:
        target = self.host.path(path)
        if target.is_symlink():
            return {"link": str(target.readlink())}
        status = target.stat()
        before: dict[str, Any] = {"mode": stat.S_IMODE(status.st_mode), "uid": status.st_uid, "gid": status.st_gid}
        if target.is_file():
            before["backup"] = backup_of(path)
            self.host.path(BACKUPS).mkdir(0o700, parents=True, exist_ok=True)
            self.host.write(before["backup"], target.read_bytes(), 0o600)
        return before

    def _restart(self, unit: str) -> None:
        since = time.time()
        result = self.host.run("systemctl", "restart", unit, timeout=180)
        if not result.ok or not unit_state(self.host, unit).active:
            log = "\n".join(journal(self.host, unit, since, lines=15)) or result.tail()
            raise FleetError(f"{unit} did not start. Its log ends:\n{log}")


@contextmanager
def locked_plan(host: Host, role: str = "", timeout: float = 1800) -> Iterator[Plan]:
    """A plan to apply, under the machine's lock. The manifest files its changes under `role`."""
    # What root installs must be readable by all and writable by root alone, whatever the login's umask.
    os.umask(0o022)
    with host_lock(host, timeout):
        yield Plan(host, Manifest(host, role))

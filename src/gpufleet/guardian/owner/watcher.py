"""Follows the two files in which the owner says what they want: the policy, and the cards taken back."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import (
    POLICY,
    RECLAIMS,
    STATE_DIR,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import stored
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from ..background import Background
from ..inotify import FolderWatch
from ..store import Store
from . import policy_file, reclaims
from .policy import Policy
from .reclaims import Reclaims

log = logging.getLogger(__name__)

LAST_GOOD = f"{STATE_DIR}/last-good-policy.json"
IDLE_SECONDS = 10
# An editor may remove or empty the file on its way to saving it.
STEADY_SECONDS = 0.3


@dataclass(frozen=True)
class Terms:
    """What the owner has asked for. Either is None when its file cannot be read, and then nothing is lent."""

    policy: Policy | None = field(default_factory=Policy)
    reclaims: Reclaims | None = field(default_factory=dict)
    paused: bool = False
    """A pause that the cluster has not heard of. It withdraws the cards, and ends no job."""
    sleeping: bool = False

    def at(self, local: datetime) -> object:
        """All in them that the time of day changes."""
        return self.policy and self.policy.lends_at(local), reclaims.in_force(self.reclaims or {}, local.timestamp())


class OwnerWatcher(Background):
    def __init__(
        self, host: Host, changed: Callable[[], None], site_hours: Sequence[str] = (), writes: bool = True
    ) -> None:
        """Only the guardian's own `writes`: it keeps the last good policy, and mends the record."""
        super().__init__("policy")
        self._writes = writes
        self.terms = Terms()
        self.problems: dict[str, str] = {}
        """Why a file is not in force, by its path."""
        self._host, self._changed, self._site_hours = host, changed, site_hours
        self._last_good = Store(host.path(LAST_GOOD), 1, lasting=True)
        self._seen: bytes | str | None = None
        self._started = self._reclaims_lost = False
        self._next_mending = 0.0
        self._watch = FolderWatch(*(host.path(path).parent for path in (POLICY, RECLAIMS, reclaims.UNSAVED)))

    def start(self) -> None:
        """Returns once both files have been read, so that no card is offered against them."""
        self.refresh()
        super().start()

    def look(self) -> None:
        self._watch.interrupt()

    def refresh(self) -> None:
        self._follow_reclaims()
        self._follow_policy()
        self._started = True
        if self._writes and time.monotonic() >= self._next_mending:
            self._mend()

    def _follow_policy(self) -> None:
        found = self._read(POLICY)
        if self._started and found == self._seen:
            return
        while self._started:
            time.sleep(STEADY_SECONDS)
            before, found = found, self._read(POLICY)
            if found == before:
                break
        self._seen = found
        self._report(POLICY, self._adopt_policy(found))
        self._changed()

    def _follow_reclaims(self) -> None:
        """No command removes or garbles the record, so while that is all that happens, what was last read holds."""
        before, problem = self.terms.reclaims if self._started else None, ""
        try:
            found = reclaims.read(self._host)
            self._reclaims_lost = found is None
            taken: Reclaims | None = before or {} if found is None else found
        except FleetError as error:
            self._reclaims_lost, taken = True, None if isinstance(error, stored.Newer) else before
            problem = f"{error} No card is lent until then." if taken is None else ""
        if not problem and reclaims.is_unsaved(self._host):
            problem = f"{RECLAIMS} cannot be written, so the last `gpufleet node reclaim` will not outlast a reboot."
        news = taken != self.terms.reclaims or problem != self.problems.get(RECLAIMS, "")
        self.terms = replace(self.terms, reclaims=taken)
        self._report(RECLAIMS, problem)
        if news:
            self._changed()

    def _mend(self) -> None:
        """An empty record is written too: it keeps the room for a reclaim on a full disk."""
        self._last_good.mend()
        if self._reclaims_need_writing():
            with reclaims.lock(self._host, 0) as locked, suppress(FleetError, OSError):
                self._follow_reclaims()
                if locked and self.terms.reclaims is not None and self._reclaims_need_writing():
                    reclaims.record(self._host, self.terms.reclaims)
                    self._follow_reclaims()
        # Even a write that fails wakes this thread.
        if self._last_good.problem or self._reclaims_need_writing():
            self._next_mending = time.monotonic() + IDLE_SECONDS

    def _reclaims_need_writing(self) -> bool:
        return self.terms.reclaims is not None and (self._reclaims_lost or not reclaims.is_safe(self._host))

    def _report(self, path: str, problem: str) -> None:
        if problem and problem != self.problems.get(path):
            log.warning("%s", problem)
        self.problems = {name: text for name, text in {**self.problems, path: problem}.items() if text}

    def _run(self) -> None:
        while not self._stopping:
            self.refresh()
            self._watch.wait(IDLE_SECONDS)

    def _read(self, path: str) -> bytes | str | None:
        """The content, or why it cannot be read, or None if there is no such file."""
        try:
            return self._host.path(path).read_bytes()
        except OSError as error:
            return f"{path} cannot be read: {error.strerror}." if self._host.exists(path) else None

    def _adopt_policy(self, found: bytes | str | None) -> str:
        try:
            policy = _policy(found, self._site_hours)
        except FleetError as error:
            if not self._started:
                self.terms = replace(self.terms, policy=self._remembered())
                if self.terms.policy and self._writes:
                    self._last_good.save({"policy": self.terms.policy.written()})
            outcome = (
                "The last good policy stays in force." if self.terms.policy else "No card is lent until it is fixed."
            )
            return f"{error} {outcome}"
        if self._writes:
            self._last_good.save({"policy": policy.written()})
        if policy != self.terms.policy or POLICY in self.problems:
            log.info("the policy is now: %s", ", ".join(f"{name} {value}" for name, value in policy.written().items()))
        self.terms = replace(self.terms, policy=policy)
        return ""

    def _remembered(self) -> Policy | None:
        return self._last_good.load(lambda data: Policy.from_written(data["policy"]))


def _policy(found: bytes | str | None, site_hours: Sequence[str]) -> Policy:
    if isinstance(found, str):
        raise FleetError(found)
    return policy_file.parse(found, POLICY, site_hours)

"""Follows the two files in which the owner says what they want: the policy, and the cards taken back."""

import json
import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from ansible_collections.gpufleet.core.plugins.module_utils.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.guardian_settings import POLICY, RECLAIMS, STATE_DIR
from ansible_collections.gpufleet.core.plugins.module_utils.host.system import Host

from . import reclaims
from .inotify import FolderWatch
from .offers import Terms
from .policy import Policy
from .store import Store

log = logging.getLogger(__name__)

LAST_GOOD = f"{STATE_DIR}/last-good-policy.json"
IDLE_SECONDS = 10
# An editor may remove or empty the file on its way to saving it.
STEADY_SECONDS = 0.3
CHECK_SECONDS = 30


class Unchecked(FleetError):
    pass


class Wishes:
    def __init__(self, host: Host, changed: Callable[[], None]) -> None:
        self.terms = Terms()
        self.problems: dict[str, str] = {}
        """Why a file is not in force, by its path."""
        self._host, self._changed = host, changed
        self._last_good = Store(host.path(LAST_GOOD), 1)
        self._seen: dict[str, bytes | str | None] = {}
        self._watch = FolderWatch(host.path(POLICY).parent, host.path(RECLAIMS).parent)
        self._stopping = False

    def start(self) -> None:
        """Returns once both files have been read, so that no card is offered against them."""
        self._host.path(STATE_DIR).mkdir(parents=True, exist_ok=True)
        self.refresh()
        threading.Thread(target=self._run, name="policy", daemon=True).start()

    def stop(self) -> None:
        self._stopping = True
        self._watch.interrupt()

    def refresh(self) -> None:
        for path, adopt in ((RECLAIMS, self._adopt_reclaims), (POLICY, self._adopt_policy)):
            first, found = path not in self._seen, self._read(path)
            if not first and found == self._seen[path]:
                continue
            while path == POLICY and not first:
                time.sleep(STEADY_SECONDS)
                before, found = found, self._read(path)
                if found == before:
                    break
            self._seen[path] = found
            problem = adopt(found, first)
            if problem:
                log.warning("%s", problem)
            self.problems = {name: text for name, text in {**self.problems, path: problem}.items() if text}
            self._changed()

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

    def _adopt_policy(self, found: bytes | str | None, first: bool) -> str:
        try:
            policy = _policy(found)
        except FleetError as error:
            if isinstance(error, Unchecked):
                self._seen[POLICY] = ""
            if first:
                self.terms = replace(self.terms, policy=self._remembered())
            outcome = (
                "The last good policy stays in force." if self.terms.policy else "No card is lent until it is fixed."
            )
            return f"{error} {outcome}"
        self._last_good.save({"policy": policy.written()})
        if policy != self.terms.policy or POLICY in self.problems:
            log.info("the policy is now: %s", ", ".join(f"{name} {value}" for name, value in policy.written().items()))
        self.terms = replace(self.terms, policy=policy)
        return ""

    def _remembered(self) -> Policy | None:
        try:
            return Policy.from_written(self._last_good.load()["policy"])
        except (AttributeError, KeyError, TypeError, ValueError):
            return None

    def _adopt_reclaims(self, found: bytes | str | None, _first: bool) -> str:
        try:
            if isinstance(found, str):
                raise FleetError(found)
            self.terms = replace(self.terms, reclaims=reclaims.parse(found, RECLAIMS))
        except FleetError as error:
            self.terms = replace(self.terms, reclaims=None)
            return f"{error} No card is lent until then."
        return ""


def _policy(found: bytes | str | None) -> Policy:
    if found is None:
        return Policy()
    if isinstance(found, str):
        raise FleetError(found)
    return check(found)


def check(content: bytes) -> Policy:
    """In a process of its own: pydantic would add a fifth to the guardian's memory, and never give it back."""
    argv = [sys.executable, "-I", "-m", f"{__package__}.policy_file", POLICY]
    try:
        answer = json.loads(subprocess.run(argv, input=content, stdout=subprocess.PIPE, timeout=CHECK_SECONDS).stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        raise Unchecked(f"{POLICY} could not be checked, which will be tried again.") from None
    if "error" in answer:
        raise FleetError(answer["error"])
    return Policy.from_written(answer["policy"])

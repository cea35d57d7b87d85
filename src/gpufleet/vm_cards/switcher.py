"""Makes the service's switches, one at a time and under the machine's lock. Each can be cut off at any point."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.cards import Bus
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.layout import ROLE
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.node import Node, connect
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.options import KEEP, NVIDIA, Options
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.record import load_journal, load_record
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.steps import RolledBack
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.switch import plan_switch
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import (
    MAINTAIN,
    UPGRADING,
    Manifest,
    host_lock,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio.mode_requests import Request

from ..guardian.background import Background
from . import requests, room

log = logging.getLogger(__name__)

LOCK_SECONDS = 15
# A switch that fails has stopped the guardian for a while, so it is tried far less often than one that is refused.
FIRST_RETRY, LAST_RETRY, FIRST_AFTER_FAILURE, LAST_AFTER_FAILURE = 1, 15, 15, 900


class Wish(NamedTuple):
    returning: tuple[str, ...] = ()
    """The cards that no VM has, and that must go back to NVIDIA's driver."""
    held: bool = False
    """The Node has a switch's hold."""
    request: Request | None = None


class Switcher(Background):
    def __init__(self, host: Host, settings: Settings, changed: Callable[[], None]) -> None:
        super().__init__("switcher")
        self.working = False
        """Set before the owner's wishes are read for a request, so that a reclaim can wait for its outcome."""
        self.problem = ""
        self._host, self._settings, self._changed = host, settings, changed
        self._wish = Wish()
        self._unsent: tuple[Request, str, bool] | None = None
        self._failed_for: tuple[str, ...] = ()
        self._next_try = self._pause = 0.0

    def want(self, wish: Wish) -> None:
        if wish != self._wish:
            self._wish = wish
            self.look()

    def _run(self) -> None:
        while not self._stopping:
            self._wakeup.clear()
            self._wakeup.wait(self.turn(self._wish))

    def turn(self, wish: Wish) -> float | None:
        """Does what is due, and returns the seconds until it must try again."""
        owed = bool(wish.returning) or self._has_left_something(wish)
        if not owed:
            self.problem, self._failed_for, self._next_try, self._pause = "", (), 0, 0
            room.keep(self._host)
        elif time.monotonic() >= self._next_try or not set(wish.returning) <= set(self._failed_for):
            self._settle(wish.returning)
        answered = True
        if wish.request:
            answered = self._serve(wish.request)
        self._changed()
        if owed or self._has_left_something(wish):
            return min(max(self._next_try - time.monotonic(), FIRST_RETRY), LAST_RETRY)
        return None if answered else FIRST_RETRY

    def _has_left_something(self, wish: Wish) -> bool:
        """A switch that somebody began by hand is theirs to finish."""
        with suppress(FleetError):
            journal = load_journal(self._host)
            return journal.unattended if journal else wish.held
        return False

    def _settle(self, returning: Sequence[str]) -> None:
        self.working = True
        try:
            with host_lock(self._host, FIRST_RETRY):
                if (journal := load_journal(self._host)) and not journal.unattended:
                    raise FleetError(f"The {journal} has not ended. If it was interrupted, run its command again.")
                if returning and not journal and _is_maintained(Manifest(self._host)):
                    fix = "`sudo gpufleet node gpu-mode nvidia` does not wait for that."
                    raise FleetError(f"An upgrade or a maintenance of this machine has not ended. {fix}")
                room.use(self._host)
                self._switch(NVIDIA if returning else KEEP, returning)
        except (FleetError, OSError) as error:
            failed = isinstance(error, RolledBack) or self._has_left_something(Wish())
            first, last = (FIRST_AFTER_FAILURE, LAST_AFTER_FAILURE) if failed else (FIRST_RETRY, LAST_RETRY)
            self._pause = min(max(self._pause * 2, first), last)
            self._next_try, self._failed_for = time.monotonic() + self._pause, tuple(returning)
            # A hold alone is most often that of a switch by hand, which has the lock.
            problem = _words(error) if returning or self._has_left_something(Wish()) else ""
            if problem and problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem
        else:
            self.problem, self._next_try, self._pause = "", 0, 0
        finally:
            self.working = False

    def _serve(self, request: Request) -> bool:
        """Whether the cluster has its answer. A request is carried out once, however often the answer fails."""
        try:
            node = connect(self._host, self._settings)
            if mode_requests.pending(node.read()) != request:
                return True
            if not (self._unsent and self._unsent[0] == request):
                self._unsent = request, *self._carry_out(request, node)
            mode_requests.reply(node.api, node.name, *self._unsent)
        except FleetError:
            return False
        self._unsent = None
        return True

    def _carry_out(self, request: Request, node: Node) -> tuple[str, bool]:
        """Returns the refusal, or nothing, and whether a switch has failed."""
        host, cards = self._host, ", ".join(request.addresses)
        self.working = True
        self._changed()
        try:
            with host_lock(host, LOCK_SECONDS):
                bus, work = Bus(host, load_record(host)), node.work()
                request = requests.narrowed(bus, request, lambda card: bool(node.given(bus, card, work)))
                cards = ", ".join(request.addresses)
                moving = requests.cards_to_move(bus, request, node.read(), time.time())
                self._switch(request.mode if moving else KEEP, moving)
                for card in requests.in_other_mode(Bus(host, load_record(host)), request):
                    raise FleetError(f"{card} is on {card.device.driver or 'no driver'}.")
        except (FleetError, OSError) as error:
            log.warning("the cluster's request for %s in %s mode is refused: %s", cards, request.mode, _words(error))
            return _words(error), not isinstance(error, Refused)
        finally:
            self.working = False
        log.info("%s is in %s mode, as the cluster asked", cards, request.mode)
        return "", False

    def _switch(self, mode: str, addresses: Sequence[str]) -> None:
        """It first ends an interrupted one. With no cards it only puts the Node right."""
        plan = Plan(self._host, Manifest(self._host, ROLE))
        plan_switch(plan, Options(mode, addresses, unattended=True))
        plan.apply(lambda step: log.info("%s", step.summary))
        for warning in plan.warnings:
            log.warning("%s", warning)


def _is_maintained(manifest: Manifest) -> bool:
    """Such a run replaces the driver, and checks that each card is as it was."""
    return UPGRADING in manifest.section("pending") or bool(manifest.settings(MAINTAIN).get("started"))


def _words(error: Exception) -> str:
    """Without the fixes, which are for somebody at the machine's own prompt."""
    if isinstance(error, Refused):
        return " ".join(problem.message for problem in error.problems)
    return " ".join(str(error).partition(" Its log ends:")[0].split())

"""The one routine for work that takes a node out of service: hold, drain, change, verify, release.

| what fails            | what follows                                                                      |
|-----------------------|-----------------------------------------------------------------------------------|
| The hold or the drain | The hold is lifted, unless an earlier run has left the machine half changed.      |
| The change or verify  | The change is rolled back and verified again, and then the hold is lifted.        |
| The rollback          | The hold stays. So it does after a change that cannot be rolled back.             |
| The process itself    | The hold stays. Each step can be repeated, so the next run starts from the first. |

`after_success` and `after_failure` decide. `Maintenance` follows them in one process, and a rollout in Ansible's tasks.
"""

from __future__ import annotations

from typing import NamedTuple

from ..base.errors import FleetError

HOLD, DRAIN, CHANGE, VERIFY, ROLL_BACK, VERIFY_ROLLBACK = "hold", "drain", "change", "verify", "roll_back", "recheck"
# One of these is the last step, and by then the state is final.
RELEASE, KEEP_HOLD = "release", "keep_hold"
STARTED, DONE, ROLLED_BACK, FAILED = "started", "done", "rolled_back", "failed"
# After these two the machine is as it was.
ABORTED, DECLINED = "aborted", "declined"
_NEXT = {HOLD: DRAIN, DRAIN: CHANGE, CHANGE: VERIFY, ROLL_BACK: VERIFY_ROLLBACK}


class Progress(NamedTuple):
    step: str = HOLD
    """The one to take next."""
    state: str = STARTED
    reason: str = ""
    """Why the change was not made, or did not stay."""
    rollback_failure: str = ""


class Declined(FleetError):
    """The change turns out to need a consent that nobody has given. The machine is as it was."""


class Suspended(FleetError):
    """The run ends here with the hold standing, as for a reboot, and the next one goes on."""


def after_success(progress: Progress, declined: str = "") -> Progress:
    """A machine whose change was `declined` is verified too, since its services may have been stopped."""
    if progress.step == VERIFY:
        return progress._replace(step=RELEASE, state=DECLINED if progress.reason else DONE)
    if progress.step == VERIFY_ROLLBACK:
        return progress._replace(step=RELEASE, state=ROLLED_BACK)
    return progress._replace(step=_NEXT[progress.step], reason=progress.reason or declined)


def after_failure(progress: Progress, reason: str, *, resumed: bool = False, reversible: bool = True) -> Progress:
    if progress.step in (HOLD, DRAIN):
        return Progress(KEEP_HOLD if resumed else RELEASE, ABORTED, reason)
    if progress.step in (CHANGE, VERIFY):
        return Progress(ROLL_BACK, STARTED, reason) if reversible else Progress(KEEP_HOLD, FAILED, reason)
    return Progress(KEEP_HOLD, FAILED, progress.reason, reason)


class Maintenance:
    """A subclass supplies the steps that it has."""

    resumed = False
    """An earlier run may have left the machine half changed."""
    reversible = True
    failures: tuple[type[BaseException], ...] = (FleetError, OSError)
    """Any other exception ends the run as a kill would."""
    progress = Progress()
    error: BaseException | None = None
    """The first failure."""

    def hold(self) -> None: ...
    def drain(self) -> None: ...
    def change(self) -> None: ...
    def verify(self) -> None: ...
    def roll_back(self) -> None: ...
    def release(self) -> None: ...

    def run(self, until: str = "") -> Progress:
        """From `progress` to the end, or to just before the step `until`. A failure to release is raised."""
        steps = {
            HOLD: self.hold,
            DRAIN: self.drain,
            CHANGE: self.change,
            VERIFY: self.verify,
            ROLL_BACK: self.roll_back,
            VERIFY_ROLLBACK: self.verify,
        }
        while self.progress.state == STARTED and self.progress.step != until:
            try:
                steps[self.progress.step]()
            except Suspended:
                raise
            except self.failures as error:
                self._note(error)
            else:
                self.progress = after_success(self.progress)
        if self.progress.step == RELEASE:
            self.release()
        return self.progress

    def recover(self, step: str, error: BaseException) -> Progress:
        """Take over from a caller that took the steps itself, until this one failed."""
        self.progress = Progress(step)
        self._note(error)
        return self.run()

    def _note(self, error: BaseException) -> None:
        self.error = self.error or error
        if isinstance(error, Declined) and self.progress.step == CHANGE:
            self.progress = after_success(self.progress, declined=str(error))
        else:
            self.progress = after_failure(self.progress, _why(error), resumed=self.resumed, reversible=self.reversible)


def _why(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "It was interrupted."
    return str(error) if isinstance(error, (FleetError, OSError)) else repr(error)

"""Failures that are meant for people to read."""

from collections.abc import Iterable
from dataclasses import dataclass


class FleetError(Exception):
    """A failure whose message names the object, what was found and the way forward."""


class Denied(FleetError):
    """A request that will not be met. `status` is for HTTP, and `code` is stable, for programs."""

    def __init__(self, status: int, code: str, message: str) -> None:
        self.status, self.code = status, code
        super().__init__(message)


@dataclass(frozen=True)
class Problem:
    """One finding. `code` is stable, for programs; `message` and `fix` are whole sentences."""

    code: str
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".rstrip()


class RebootNeeded(FleetError):
    """The work stopped where only a reboot can take it further. A rerun continues."""


class Refused(FleetError):
    """Raised before anything has changed, with every reason at once."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        if len(self.problems) == 1:
            super().__init__(f"{self.problems[0]} Nothing was changed.")
        else:
            lines = "".join(f"\n- {problem}" for problem in self.problems)
            super().__init__(f"{len(self.problems)} problems were found. Nothing was changed.{lines}")

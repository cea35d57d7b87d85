"""What a change to a reservation, a pool or the taint comes to."""

from collections.abc import Mapping
from typing import Any, TypedDict

State = Mapping[str, Any] | None


class Outcome(TypedDict):
    """`before` and `after` are null for what does not exist. `changes` reads the same in a dry run."""

    changed: bool
    changes: list[str]
    before: State
    after: State
    warnings: list[str]


def outcome(changes: list[str], before: State, after: State, warnings: list[str]) -> Outcome:
    return Outcome(changed=bool(changes), changes=changes, before=before, after=after, warnings=warnings)

"""What a change to a reservation, a pool or the taint comes to."""

from __future__ import annotations

from typing import Any, TypedDict

from ...base.errors import Denied


class Outcome(TypedDict):
    """`before` and `after` are None for what does not exist. `changes` reads the same in a dry run."""

    changed: bool
    changes: list[str]
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    warnings: list[str]


class NotYet(Denied):
    """Something is missing that the site playbook brings, so a check of that playbook may go on."""


def not_set_up(what: str) -> NotYet:
    return NotYet(503, "not_set_up", f"This cluster is not set up for {what}. Run the site playbook on its servers.")


def outcome(
    changes: list[str], before: dict[str, Any] | None, after: dict[str, Any] | None, warnings: list[str]
) -> Outcome:
    return Outcome(changed=bool(changes), changes=changes, before=before, after=after, warnings=warnings)

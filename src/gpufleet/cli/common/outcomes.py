"""What the commands for reservations, pools and the taint share."""

import difflib
from collections.abc import Iterable

from ansible_collections.gpufleet.core.plugins.module_utils.service.outcome import Outcome

from .output import Format, emit, say


def tell(outcome: Outcome, dry_run: bool, output: Format, unchanged: str) -> None:
    def for_people() -> None:
        for change in outcome["changes"]:
            say(f"{'Planned' if dry_run else 'Done'}: {change}.")
        if not outcome["changes"]:
            say(f"{unchanged} Nothing was changed.")

    emit(outcome, output, for_people)
    for warning in outcome["warnings"]:
        say(f"Warning: {warning}")


def not_there(kind: str, name: str, known: Iterable[str]) -> str:
    """For a deletion that found nothing. It is no failure, so that a script can repeat it."""
    spelt = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), spelt, n=1)
    advice = f"Did you mean {spelt[close[0]]}?" if close else f"See `gpufleet {kind} list`."
    return f"There is no {kind} {name}. {advice}"


def split(values: list[str] | None) -> list[str] | None:
    """An option may be repeated, or hold several values between commas."""
    return [part.strip() for value in values for part in value.split(",") if part.strip()] if values else None

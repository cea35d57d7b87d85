"""Options that take a length of time."""

from typing import Any

import typer

from ... import durations


def time_option(explained: str, show_default: bool = True) -> Any:
    """For an `Annotated[int, ...]` parameter, which gets seconds."""
    return typer.Option(metavar="TIME", parser=_parse, help=explained, show_default=show_default)


def _parse(given: object) -> int:
    try:
        return durations.timeout(str(given))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None

"""Data goes to stdout, and everything else to stderr. Text from files and hosts is shown, never interpreted."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Annotated, TextIO

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import printable as printable


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


FormatOption = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="How to print the result.")]


def say(text: str = "", end: str = "\n") -> None:
    _write(sys.stderr, text + end)


def show(text: str = "") -> None:
    _write(sys.stdout, text + "\n")


def emit(data: object, form: Format, for_people: Callable[[], None]) -> None:
    if form is Format.JSON:
        print(json.dumps(data, indent=2))
    elif form is Format.YAML:
        import yaml

        print(yaml.safe_dump(data, sort_keys=False), end="")
    else:
        for_people()


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Never cuts or wraps a cell, so that each row stays one line for grep."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(*headings, box=None, pad_edge=False, show_header=any(headings))
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=100_000, color_system=None)
    with console.capture() as captured:
        console.print(grid)
    for line in captured.get().splitlines():
        show(line.rstrip())


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(printable(text, keep="\n\t").encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()

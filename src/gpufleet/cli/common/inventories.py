"""What the commands that take an inventory share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ...api import Fleet

InventoryOption = Annotated[
    list[Path],
    typer.Option(
        "--inventory", "-i", metavar="FILE", help="An Ansible inventory. May be repeated.", show_default=False
    ),
]
LimitOption = Annotated[
    str | None, typer.Option("--limit", "-l", metavar="PATTERN", help="Only these hosts, as Ansible names them.")
]
ExtraVarsOption = Annotated[
    list[str] | None,
    typer.Option("--extra-vars", "-e", metavar="KEY=VALUE|@FILE", help="Set role variables. May be repeated."),
]
VerboseOption = Annotated[
    int, typer.Option("--verbose", "-v", count=True, help="Show Ansible's own output. Repeat it for more.")
]


def open_fleet(inventory: list[Path], extra_vars: list[str] | None) -> "Fleet":
    from ...api import Fleet
    from . import variables

    return Fleet(inventory, variables=variables.parse(extra_vars or []))

"""What the commands that take an inventory share."""

from pathlib import Path

from ...api import Fleet
from . import variables


def open_fleet(inventory: list[Path], extra_vars: list[str] | None) -> Fleet:
    return Fleet(inventory, variables=variables.parse(extra_vars or []))

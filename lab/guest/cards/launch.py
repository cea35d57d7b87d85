"""The entry point of every stand-in command in a lab host."""

import importlib
import os
import sys

from lab.guest.cards.machine import Refused


def script(command: str, *arguments: str) -> str:
    """The text of an executable that runs one module of `commands`, with `arguments` before the caller's."""
    return (
        "#!/usr/bin/python3 -IB\n"
        "# A stand-in of the gpufleet lab.\n"
        "import sys\n"
        "sys.path.insert(0, '/opt/lab')\n"
        "from lab.guest.cards.launch import run\n"
        f"run({command!r}, {list(arguments)!r} + sys.argv[1:])\n"
    )


def run(command: str, arguments: list[str]) -> None:
    os.umask(0o022)
    try:
        sys.exit(importlib.import_module(f"lab.guest.cards.commands.{command}").main(arguments))
    except (Refused, PermissionError) as error:
        sys.exit(str(error))

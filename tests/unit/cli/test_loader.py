import subprocess
import sys

import pytest
import typer
from typer.core import TyperGroup

from gpufleet.cli import COMMANDS, app
from gpufleet.cli.common.loader import load


@pytest.mark.parametrize("words", [(), ("node",), ("fleet",)])
def test_a_groups_help_says_what_the_imported_commands_say(words):
    group = load(app, COMMANDS)
    for word in words:
        group = group.commands[word]
    context = typer.Context(group)
    read, imported = context.make_formatter(), context.make_formatter()
    group.format_commands(context, read)
    TyperGroup.format_commands(group, context, imported)
    assert read.getvalue() == imported.getvalue() != ""


def test_a_groups_help_imports_no_command():
    script = "import atexit, sys; from gpufleet.cli import main; atexit.register(lambda: print(*sys.modules)); main()"
    said = subprocess.run([sys.executable, "-c", script, "node", "-h"], capture_output=True, text=True).stdout.split()
    assert {"pause", "gpufleet.cli"} <= set(said)
    assert not {"pydantic", "gpufleet.cli.node"} & set(said)

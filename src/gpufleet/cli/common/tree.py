"""Every command with its options, for shell completion and the reference. It describes, and is never run."""

from argparse import Action, ArgumentParser
from enum import StrEnum
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..node import state


def whole(app: typer.Typer) -> TyperGroup:
    """typer's own tree lacks the options of the commands that argparse reads."""
    root = typer.main.get_command(app)
    assert isinstance(root, TyperGroup)
    node = root.commands["node"]
    assert isinstance(node, TyperGroup)
    for name in state.COMMANDS:
        node.add_command(_mirror(name, state.parser_of(name)))
    return root


def _mirror(name: str, parser: ArgumentParser) -> Any:
    def described() -> None:
        pass

    parameters = [_parameter(action) for action in parser._actions if action.dest != "help"]
    described.__dict__["__signature__"] = Signature(parameters)
    described.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    single = typer.Typer(add_completion=False, rich_markup_mode=None)
    single.command(name, help=parser.description)(described)
    return typer.main.get_command(single)


def _parameter(action: Action) -> Parameter:
    choices = [str(choice) for choice in action.choices or ()]
    kind: Any = StrEnum("Choice", choices) if choices else bool if action.nargs == 0 else str | None
    shown: dict[str, Any] = {"metavar": action.metavar, "help": action.help}
    info = typer.Option(*action.option_strings, **shown) if action.option_strings else typer.Argument(**shown)
    return Parameter(action.dest, Parameter.KEYWORD_ONLY, default=action.default, annotation=Annotated[kind, info])

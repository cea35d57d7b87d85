"""Builds typer's tree of commands so that a command pays only for what it uses."""

import ast
import pkgutil
from collections import UserDict
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup


class Group(NamedTuple):
    help: str
    commands: "Table"


Table = Mapping[str, str | Group]


class _Commands(UserDict[str, Any]):
    """A table whose entries are imported as they are looked up."""

    def __getitem__(self, name: str) -> Any:
        entry = self.data[name]
        if isinstance(entry, Group):
            group = LazyGroup(name=name, help=entry.help, no_args_is_help=True, rich_markup_mode=None)
            group.commands = _Commands(entry.commands)
            return _without_pydantic(group)
        found = pkgutil.resolve_name(f"gpufleet.cli.{entry}")
        holder = typer.Typer(rich_markup_mode=None)
        if not isinstance(found, typer.Typer):
            holder.command(name)(found)
        elif found.info.help:
            holder.add_typer(found, name=name, no_args_is_help=True)
        else:
            holder.add_typer(found)
        command = typer.main.get_group(holder).commands[name]
        for each in (command, *getattr(command, "commands", {}).values()):
            _without_pydantic(each)
        return command


class LazyGroup(TyperGroup):
    """It names its commands and says what they do without importing them."""

    commands: _Commands

    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        outlines = [TyperCommand(name, help=_help(name, entry)) for name, entry in self.commands.data.items()]
        TyperGroup(commands=outlines).format_commands(ctx, formatter)


def _help(name: str, entry: str | Group) -> str | None:
    """From the source: a function's docstring, or a Typer's `help`, or else the docstring of its one command."""
    if isinstance(entry, Group):
        return entry.help
    module, _, attribute = entry.partition(":")
    source = Path(__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
    for statement in ast.parse(source.read_bytes()).body:
        match statement:
            case ast.FunctionDef() if statement.name in (attribute, name):
                return ast.get_docstring(statement)
            case ast.Assign([ast.Name(target)], ast.Call(keywords=[ast.keyword("help", text), *_])) if (
                target == attribute
            ):
                return str(ast.literal_eval(text))
    return None


def load(app: typer.Typer, table: Table) -> TyperGroup:
    """The root command: the options of `app`, whose class is LazyGroup, and the commands of `table`."""
    root: TyperGroup = _without_pydantic(typer.main.get_command(app))
    root.commands = _Commands(table)
    return root


def _without_pydantic(command: Any) -> Any:
    """typer imports pydantic to convert the first value, even an absent one. That would double `node pause`'s time."""
    for parameter in command.get_params(typer.Context(command, help_option_names=["-h", "--help"])):
        parameter.process_value = partial(_process, parameter, parameter.process_value)
    return command


def _process(parameter: Any, in_full: Any, context: typer.Context, value: Any) -> Any:
    """Takes the values that one call converts. typer has the rest, and words every complaint."""
    kind, parser = parameter.type_descriptor.annotation, parameter.type_descriptor.parameter_info.parser
    if parameter.multiple or parameter.nargs != 1:
        return in_full(context, value)
    if value is None and not parameter.required:
        return parameter.callback(context, parameter, None) if parameter.callback else None
    is_text = kind is str or (isinstance(kind, type) and issubclass(kind, StrEnum))
    if value is not None and not parameter.callback and (parser or is_text):
        with suppress(ValueError):
            return (parser or kind)(value)
    return in_full(context, value)

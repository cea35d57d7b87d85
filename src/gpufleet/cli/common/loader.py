"""Builds typer's tree of commands so that a command pays only for what it uses."""

import pkgutil
from collections import UserDict
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

import typer
from typer.core import TyperGroup


class Group(NamedTuple):
    help: str
    commands: "Table"


Table = Mapping[str, str | Group]


class _Commands(UserDict[str, Any]):
    """A table whose entries are imported as they are looked up."""

    def __getitem__(self, name: str) -> Any:
        entry = self.data[name]
        if isinstance(entry, Group):
            group = TyperGroup(name=name, help=entry.help, no_args_is_help=True, rich_markup_mode=None)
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


def load(app: typer.Typer, table: Table) -> TyperGroup:
    """The root command: the options of `app`, and the commands of `table`."""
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

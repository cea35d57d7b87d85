"""Reads `-e`. Values are data, never templates, and messages do not repeat them: a mirror's may hold a password."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base import safe_yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.plugin_utils.settings import setting_names


def parse(arguments: Iterable[str]) -> dict[str, object]:
    """Later arguments win."""
    variables: dict[str, object] = {}
    for argument in map(str.strip, arguments):
        if argument.startswith("@"):
            variables |= _document(_read(Path(argument[1:]).expanduser()), argument[1:])
        elif argument.startswith("{"):
            variables |= _document(argument.encode(errors="surrogateescape"), "The mapping")
        else:
            name, equals, value = map(str.strip, argument.partition("="))
            if not (equals and name.isidentifier()):
                raise _bad("Give KEY=VALUE, or @ and the path of a YAML or JSON file.")
            if re.search(r"\s\w+=", value):
                raise _bad(f"The value of {name} seems to hold a second KEY=VALUE. Give each its own -e.")
            variables[name] = value
    if variables:
        _check_names(variables)
    return variables


def _check_names(variables: Iterable[str]) -> None:
    """Ansible would pass over a mistyped name, and install something other than what was asked for."""
    known = setting_names() | {"gpufleet_pipelining"}  # That one belongs to the playbooks.
    for name in variables:
        if name not in known and not name.startswith("ansible_"):
            close = difflib.get_close_matches(name.lower(), known, n=1)
            advice = f"Did you mean {close[0]}?" if close else "The role reference lists them."
            raise _bad(f"No role has a variable named {name}. {advice}")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _bad(f"{path} cannot be read: {error.strerror}.") from None


def _document(content: bytes, origin: str) -> dict[str, object]:
    if content.startswith(b"$ANSIBLE_VAULT"):
        raise _bad(f"{origin} is encrypted. Pipe `ansible-vault view` into this command, with -e @/dev/stdin.")
    try:
        document = safe_yaml.load(content, origin, unique=str)
    except FleetError as error:
        raise _bad(str(error)) from None
    if not isinstance(document, dict | None) or not all(isinstance(name, str) for name in document or ()):
        raise _bad(f"{origin} does not map names to values. Write lines such as `nvidia_driver_flavor: open`.")
    return document or {}


def _bad(message: str) -> typer.BadParameter:
    return typer.BadParameter(message, param_hint="-e")

"""Versioned JSON state files, each with a last good copy beside it that is read when the file is damaged or gone."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ...base.errors import FleetError

COPY = ".good"
T = TypeVar("T")
_FAULTS = (OSError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, FleetError)


class Damaged(FleetError):
    """Neither the file nor its copy can be used. The cause is the first one's fault."""


class Newer(FleetError):
    """A later release wrote the file, which must stay as it is."""


def read(path: Path, version: int, build: Callable[[dict[str, Any]], T], fix: str = "") -> T | None:
    """What `build` makes of the file, or else of its copy. None if neither exists. It writes nothing.

    `build` gets the content without its version, and raises if that has the wrong shape.
    """
    faults: list[Exception] = []
    for candidate in (path, copy_of(path)):
        try:
            return parse(candidate.read_bytes(), version, build, str(candidate))
        except Newer:
            raise
        except (FileNotFoundError, NotADirectoryError):
            continue
        except _FAULTS as fault:
            faults.append(fault)
    if faults:
        raise Damaged(f"{path} is damaged or unreadable, and has no good copy. {fix}".strip()) from faults[0]
    return None


def parse(content: bytes, version: int, build: Callable[[dict[str, Any]], T], name: str) -> T:
    data = json.loads(content)
    found = data.pop("version")
    if type(found) is int and found > version:
        raise Newer(f"{name} was written by a newer gpufleet (format {found}). Use that release.")
    if type(found) is not int or found != version:
        raise ValueError(f"its version is {found!r}")
    return build(data)


def write(path: Path, content: bytes, mode: int) -> None:
    """Raises OSError if the file cannot be written. Where only the copy finds no room, the earlier one stays."""
    replace(path, content, mode)
    with suppress(OSError):
        replace(copy_of(path), content, mode)


def is_twice(path: Path) -> bool:
    """Whether the file and its copy are both there, and alike. If not, writing what was read mends them."""
    try:
        return path.read_bytes() == copy_of(path).read_bytes()
    except OSError:
        return False


def remove(path: Path) -> None:
    """The copy goes first: alone, it would stand in for the file."""
    copy_of(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def copy_of(path: Path) -> Path:
    return path.with_name(path.name + COPY)


def replace(path: Path, content: bytes, mode: int, identity: tuple[int, int] = (-1, -1)) -> None:
    """Replace any file in one step, so that a crash or a full disk leaves the old one or the new one."""
    draft = path.with_name(f".{path.name}.gpufleet")
    draft.unlink(missing_ok=True)
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            if identity != (-1, -1):
                os.fchown(file.fileno(), *identity)
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


def shaped(value: Any, shape: object) -> Any:
    """`value` if it fits `shape`, or else ValueError.

    A shape is a type, None, a tuple of alternatives, `[shape]` for a list, `{str: shape}` for a mapping with any
    keys, or `{"key": shape}` for one that has at least those.
    """
    if not _fits(value, shape):
        raise ValueError("it has the wrong shape")
    return value


def _fits(value: object, shape: object) -> bool:
    if isinstance(shape, tuple):
        return any(_fits(value, one) for one in shape)
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            return False
        wanted = dict.fromkeys(value, shape[str]) if str in shape else shape
        return all(key in value and _fits(value[key], inner) for key, inner in wanted.items())
    return value is None if shape is None else shape is object or type(value) is shape

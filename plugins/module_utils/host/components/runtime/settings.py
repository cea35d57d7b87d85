"""The runtime role's options, checked and cleaned."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....base.errors import Problem
from ....base.values import BadSetting, as_sha256, as_text, as_url, read_fields, setting

PYTHON_MIRROR = "https://github.com/astral-sh/python-build-standalone/releases/download"


def _path(value: object, name: str) -> str:
    text = as_text(value, name)
    if text and not text.startswith("/"):
        raise BadSetting(name, f"is {text!r}", "Give the whole path, such as /usr/bin/python3.12.")
    return text


def _place(value: object, name: str) -> str:
    """A URL, or a folder on the host."""
    text = as_text(value, name)
    if text.startswith("/"):
        return Path(text).as_uri()
    return f"{as_url(text, name)}/" if text else ""


@dataclass(frozen=True)
class Settings:
    python: str = setting("", _path)
    python_mirror: str = setting(PYTHON_MIRROR, as_url)
    python_sha256: str = setting("", as_sha256)
    index_url: str = setting("", _place)
    wheelhouse: str = setting("", _place)


def read_settings(options: Mapping[str, Any]) -> tuple[Settings, list[Problem]]:
    return read_fields(Settings, options, "runtime")

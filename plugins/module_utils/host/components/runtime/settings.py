"""The runtime role's options, checked and cleaned."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....base.errors import Problem
from ....base.values import BadSetting, Checker, as_sha256, as_text, as_url

PYTHON_MIRROR = "https://github.com/astral-sh/python-build-standalone/releases/download"


@dataclass(frozen=True)
class Settings:
    python: str
    python_mirror: str
    python_sha256: str
    index_url: str
    wheelhouse: str


def read_settings(options: Mapping[str, Any]) -> tuple[Settings, list[Problem]]:
    check = Checker()
    settings = Settings(
        python=check.take("", _path, options.get("python"), "runtime_python"),
        python_mirror=check.take("", as_url, options.get("python_mirror", PYTHON_MIRROR), "runtime_python_mirror"),
        python_sha256=check.take("", as_sha256, options.get("python_sha256"), "runtime_python_sha256"),
        index_url=check.take("", _place, options.get("index_url"), "runtime_index_url"),
        wheelhouse=check.take("", _place, options.get("wheelhouse"), "runtime_wheelhouse"),
    )
    return settings, check.problems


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

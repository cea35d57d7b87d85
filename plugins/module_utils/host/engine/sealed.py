"""State files with a checksum, for those in which damage that leaves valid JSON behind would do harm."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from . import stored

T = TypeVar("T")


def content(version: int, data: Mapping[str, Any]) -> bytes:
    return (json.dumps({"version": version, **data, "checksum": _checksum(data)}) + "\n").encode()


def read(path: Path, version: int, build: Callable[[dict[str, Any]], T], fix: str = "") -> T | None:
    """As `stored.read`. A file without a checksum is judged by `build` alone."""

    def checked(data: dict[str, Any]) -> T:
        if "checksum" in data and data.pop("checksum") != _checksum(data):
            raise ValueError("its checksum does not match")
        return build(data)

    return stored.read(path, version, checked, fix)


def _checksum(data: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(data, sort_keys=True).encode())

"""Reading objects that may not be there."""

from __future__ import annotations

from typing import Any

from .client import Json, KubeClient


def items(api: KubeClient, path: str) -> list[Json]:
    """None of a kind that the cluster does not know."""
    return list((api.get(path) or {}).get("items") or [])


def dig(found: Json | None, *keys: str) -> Any:
    value: Any = found
    for key in keys:
        value = (value or {}).get(key)
    return value


def condition(found: Json | None, kind: str) -> Json:
    return next((each for each in dig(found, "status", "conditions") or [] if each.get("type") == kind), {})


def holds(found: Json | None, kind: str) -> bool:
    return condition(found, kind).get("status") == "True"


def listed(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")

"""Reading the parts of an object that may not be there, and writing the commonest objects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any, Optional

from .client import Json

_Found = Optional[Mapping[str, Any]]


def dig(found: _Found, *keys: str) -> Any:
    value: Any = found
    for key in keys:
        value = (value or {}).get(key)
    return value


def name_of(found: Mapping[str, Any]) -> str:
    return str(found["metadata"]["name"])


def key_of(found: Mapping[str, Any]) -> str:
    """NAMESPACE/NAME, or the name alone."""
    metadata = found["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if metadata.get("namespace") else str(metadata["name"])


def labels_of(found: _Found) -> dict[str, str]:
    return dig(found, "metadata", "labels") or {}


def annotations_of(found: _Found) -> dict[str, str]:
    return dig(found, "metadata", "annotations") or {}


def is_terminating(found: _Found) -> bool:
    return bool(dig(found, "metadata", "deletionTimestamp"))


def condition(found: _Found, kind: str) -> Json:
    return next((each for each in dig(found, "status", "conditions") or [] if each.get("type") == kind), {})


def has_condition(found: _Found, kind: str) -> bool:
    return condition(found, kind).get("status") == "True"


def is_ready(found: _Found) -> bool:
    return has_condition(found, "Ready")


def listed(names: Sequence[str], most: int = 8) -> str:
    """For a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def config_map(namespace: str, name: str, data: Mapping[str, str] | None = None) -> Json:
    """Without `data`, applying it leaves what it holds."""
    made: Json = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}}
    return made if data is None else made | {"data": dict(data)}


def event(name: str, about: Json, source: Json, kind: str, reason: str, message: str) -> Json:
    """`about` refers to an object of the core API. Events about one that has no namespace are kept in `default`."""
    now = f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": about.get("namespace", "default")},
        "involvedObject": {"apiVersion": "v1", **about},
        "source": source,
        "type": kind,
        "reason": reason,
        "message": message,
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    }

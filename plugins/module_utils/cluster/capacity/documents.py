"""JSON or YAML from a file, however it was saved. No message quotes a value, since it may be a key."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...base.errors import FleetError

_SPACE = re.compile(r"\s*")
_NULLS = ("", "~", "null", "Null", "NULL")
_NO_KEY = object()


class _Ambiguous(Exception):
    pass


def load(content: bytes, subject: str) -> list[Any]:
    """Each document in turn. YAML's scalars stay text, so that `010`, `no` and a date are what was written."""
    text = _decoded(content, subject)
    try:
        return _json(text, subject) if text.lstrip().startswith(("{", "[")) else _yaml(text, subject)
    except _Ambiguous as error:
        raise FleetError(f"{subject} has the key {str(error)[:80]!r} twice in one place. Keep one.") from None
    except RecursionError:
        raise FleetError(f"{subject} is nested more deeply than any Kubernetes object. Save it again.") from None


def _decoded(content: bytes, subject: str) -> str:
    try:
        # JSON's rule serves YAML too: the first characters are ASCII.
        encoding = "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else json.detect_encoding(content)
        return content.decode(encoding)
    except UnicodeDecodeError:
        raise FleetError(f"{subject} is not text in UTF-8 or UTF-16. Save it again as UTF-8.") from None


def _json(text: str, subject: str) -> list[Any]:
    decoder, found, position = json.JSONDecoder(object_pairs_hook=_unique), [], 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            document, position = decoder.raw_decode(text, space.end())
            found.append(document)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise FleetError(f"{subject} is not valid JSON at {place}: {error.msg.lower()}. Save it again.") from None
    except ValueError:
        raise FleetError(f"{subject} holds a number of thousands of digits. Save it again.") from None
    return found


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise _Ambiguous(key)
            seen.add(key)
    return found


def _yaml(text: str, subject: str) -> list[Any]:
    import yaml

    from ...base import safe_yaml

    try:
        found = _built(safe_yaml.parse(text))
    except safe_yaml.Excessive as error:
        raise FleetError(error.about(subject)) from None
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        place = ""
        with suppress(AttributeError):
            place = f" at line {error.problem_mark.line + 1}"  # type: ignore[union-attr]
        raise FleetError(f"{subject} is neither JSON nor valid YAML{place}. Save it again.") from None
    return [document for document in found if document is not None]


def _built(events: Iterable[Any]) -> list[Any]:
    """In one pass over the events, which is several times as fast as the library's own builder."""
    import yaml

    documents: list[Any] = []
    anchors: dict[str, Any] = {}
    open_nodes: list[Any] = [documents]
    key: Any = _NO_KEY
    for event in events:
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.CollectionStartEvent):
            value = {} if isinstance(event, yaml.MappingStartEvent) else []
        elif isinstance(event, yaml.AliasEvent):
            value = anchors[event.anchor or ""]
        else:
            if isinstance(event, yaml.CollectionEndEvent):
                _merge(open_nodes.pop())
            continue
        if event.anchor:
            anchors[event.anchor] = value
        parent = open_nodes[-1]
        if isinstance(parent, list):
            parent.append(value)
        elif key is not _NO_KEY:
            parent[key], key = value, _NO_KEY
        elif value in parent:
            raise _Ambiguous(value)
        else:
            key = "" if value is None else value
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append(value)
    return documents


def _merge(node: Any) -> None:
    """YAML's `<<`, under which a mapping's own keys win."""
    if isinstance(node, dict) and "<<" in node:
        merged = node.pop("<<")
        for other in merged if isinstance(merged, list) else [merged]:
            node.update({**other, **node})

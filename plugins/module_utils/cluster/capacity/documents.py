"""JSON or YAML from a file, however it was saved. No message quotes a value, since it may be a key."""

import json
import re
from collections import Counter
from typing import Any

from ...base.errors import FleetError
from ...base.text import decode

_SPACE = re.compile(r"\s*")


class _Ambiguous(Exception):
    pass


def load(content: bytes, subject: str) -> list[Any]:
    """Each document in turn. YAML's scalars stay text, so that `010`, `no` and a date are what was written."""
    text = decode(content, subject)
    if not text.lstrip().startswith(("{", "[")):
        from ...base import safe_yaml

        return safe_yaml.load_all(text, subject, safe_yaml.AS_TEXT, unique=str.strip)
    try:
        return _json(text, subject)
    except _Ambiguous as error:
        raise FleetError(f"{subject} has the key {str(error)[:80]!r} twice in one place. Keep one.") from None
    except RecursionError:
        raise FleetError(f"{subject} is nested more deeply than any Kubernetes object. Save it again.") from None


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
        raise _Ambiguous(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return found

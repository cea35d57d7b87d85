"""A change to an object in the form of Ansible's `--diff`, without its secrets."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .client import Json
from .objects import key_of

Diff = dict[str, str]
HIDDEN, HIDDEN_AND_NEW = "(hidden)", "(hidden, and changed)"
LONGEST_TEXT = 20_000
_SECRET_NAME = re.compile(r"(password|passwd|secret|token|hash|credentials?|(api|access|private)[-_]?key)$", re.I)
_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
_AUTHORED = ("labels", "annotations")
# kubectl's copy of the whole object, a Secret's data included.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def of_steps(summaries: Iterable[str]) -> list[Diff]:
    listed = "".join(f"* {summary}\n" for summary in summaries)
    return [{"prepared": listed}] if listed else []


def of_object(before: Json | None, after: Json | None) -> list[Diff]:
    """None is an object that does not exist. Of one that stays, only the fields that differ are shown."""
    found = after or before
    if not found:
        return []
    title = f"{found['kind']} {key_of(found)}"
    return of_values(title, _authored(before), _authored(after), found["kind"] == "Secret")


def of_values(title: str, before: Json | None, after: Json | None, secret: bool = False) -> list[Diff]:
    if before == after:
        return []
    old, new = (_expanded(before), _expanded(after)) if not secret else (before, after)
    if old is not None and new is not None:
        old, new = _differing(old, new), _differing(new, old)
    sides = {"before": _hidden(old, old, secret), "after": _hidden(new, old, secret)}
    texts = {
        side: "" if each is None else json.dumps(each, indent=2, sort_keys=True) + "\n" for side, each in sides.items()
    }
    if max(map(len, texts.values())) > LONGEST_TEXT:
        texts = {side: text and f"(too long to show, {side})\n" for side, text in texts.items()}
    return [{"before_header": title, "after_header": title, **texts}]


def _authored(found: Json | None) -> Json | None:
    """Without what the API server and the controllers write."""
    if found is None:
        return None
    marks = {
        part: {k: v for k, v in (found["metadata"].get(part) or {}).items() if k != _LAST_APPLIED} for part in _AUTHORED
    }
    rest = {key: value for key, value in found.items() if key not in ("apiVersion", "kind", "metadata", "status")}
    return {**{part: each for part, each in marks.items() if each}, **rest}


def _expanded(value: Any) -> Any:
    """A text that holds a JSON object would be one long line."""
    if isinstance(value, dict):
        return {key: _expanded(each) for key, each in value.items()}
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return _expanded(json.loads(value))
    return value


def _differing(value: Any, other: Any) -> Any:
    if not (isinstance(value, dict) and isinstance(other, dict)):
        return value
    return {
        key: _differing(each, other.get(key)) for key, each in value.items() if key not in other or each != other[key]
    }


def _hidden(value: Any, earlier: Any, secret: bool) -> Any:
    """Beside a Secret's, it hides what is named as a secret in a user's values, and the login in an address."""
    if isinstance(value, dict):
        was = earlier if isinstance(earlier, dict) else {}
        # As in a container's `env`.
        named = {key: str(value.get("name", "") if key == "value" else key) for key in value}
        return {
            key: _hidden(each, was.get(key), secret or bool(_SECRET_NAME.search(named[key])))
            for key, each in value.items()
        }
    if isinstance(value, list):
        items = dict(enumerate(earlier)) if isinstance(earlier, list) else {}
        return [_hidden(each, items.get(index), secret) for index, each in enumerate(value)]
    if value is None or isinstance(value, bool):
        return value
    mask = HIDDEN if earlier in (None, value) else HIDDEN_AND_NEW
    return mask if secret else _LOGIN.sub(mask, value) if isinstance(value, str) else value

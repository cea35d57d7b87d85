"""The one way in for YAML. It refuses a text that is small to send and huge or endless to read.

The library builds an alias as a reference, so a bomb goes off later: in a merge, a comparison or a message.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

DEEPEST = 100
# What all aliases together may stand for, in characters: so many for any text, and so many more for each of its own.
_FREE, _PER_CHARACTER = 1_000_000, 30
_VALUE = 10  # What a value counts for, beside its characters.
TYPED: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
AS_TEXT: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Excessive(yaml.MarkedYAMLError):
    """Its `problem` quotes nothing of the text."""

    def __init__(self, problem: str, event: yaml.Event) -> None:
        mark: Any = event.start_mark
        super().__init__(problem=problem, problem_mark=yaml.Mark("", 0, mark.line, mark.column, None, 0))
        self.line: int = mark.line + 1

    def about(self, subject: object) -> str:
        return f"{subject}, line {self.line}: {self.problem}. Write it out plainly."


@dataclass
class _Node:
    """With every alias in it spelled out."""

    size: int
    height: int = 0
    whole: bool = True


def load(text: str | bytes, loader: Any = TYPED) -> Any:
    return yaml.load(_checked(text, loader), loader)


def load_all(text: str | bytes, loader: Any = TYPED) -> Iterator[Any]:
    return yaml.load_all(_checked(text, loader), loader)


def compose(text: str | bytes, loader: Any = TYPED) -> Any:
    return yaml.compose(_checked(text, loader), loader)


def compose_all(text: str | bytes, loader: Any = TYPED) -> Iterator[Any]:
    yield from yaml.compose_all(_checked(text, loader), loader)


def parse(text: str | bytes, loader: Any = TYPED) -> Iterator[Any]:
    """The parser's events, up to the first that is too much."""
    left = _FREE + _PER_CHARACTER * len(text)
    anchors: dict[str | None, _Node] = {}
    around = [_Node(0)]
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.CollectionEndEvent):
            node = around.pop()
            node.whole = True
        elif isinstance(event, yaml.AliasEvent):
            node = anchors.get(event.anchor, _Node(0))  # An unknown one is the reader's to refuse.
            if not node.whole:
                raise Excessive("an alias (*) stands for something that holds it", event)
            if (left := left - node.size) < 0:
                raise Excessive("its aliases (*) stand for far more than the file holds", event)
        elif isinstance(event, yaml.ScalarEvent):
            node = anchors[event.anchor] = _Node(_VALUE + len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            node = anchors[event.anchor] = _Node(_VALUE, 1, whole=False)
        else:
            yield event
            continue
        if len(around) - 1 + node.height > DEEPEST:
            raise Excessive(f"it is nested more deeply than {DEEPEST} levels", event)
        if not node.whole:
            around.append(node)
        else:
            parent = around[-1]
            parent.size += node.size
            parent.height = max(parent.height, node.height + 1)
        yield event


def _checked(text: str | bytes, loader: Any) -> str | bytes:
    for _ in parse(text, loader):
        pass
    return text

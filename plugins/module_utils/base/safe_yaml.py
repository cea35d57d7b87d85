"""The one reader of YAML. No message quotes a value, since it may be a key.

It refuses a text that is small to send and huge or endless to read. The library builds an alias as a reference, so a
bomb would go off later: in a merge, a comparison or a message.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

from .errors import FleetError
from .text import decode

DEEPEST = 100
# What all aliases together may stand for, in characters: so many for any text, and so many more for each of its own.
_FREE, _PER_CHARACTER = 1_000_000, 30
_VALUE = 10  # What a value counts for, beside its characters.
# For a syntax error, by what stands in its line or the one before.
_FIXES = {
    r"^ *\t": "Indent with spaces, not tabs.",
    r"^```": "Remove the lines with ```.",
    r"\xa0": "It has a no-break space: type the spaces again.",
    "": "Check its indentation and quotes.",
}
Spelling = Callable[[str], str]


class BadYaml(FleetError):
    def __init__(self, subject: object, mark: Any, problem: str) -> None:
        super().__init__(f"{subject}, line {mark.line + 1}: {problem}" if mark else f"{subject} {problem}")


class _Untyped(yaml.constructor.BaseConstructor):
    """Guesses no type, since YAML would make numbers of 010, 22:00 and 0000:41:00.0. It knows null and `<<`."""

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value.lower() in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        try:
            own = {key.value.strip(): self.construct_object(value, deep) for key, value in node.value}
            merged = own.pop("<<", None) or []
            for inherited in merged if isinstance(merged, list) else [merged]:
                own = {**inherited, **own}
        except (AttributeError, TypeError):
            raise yaml.MarkedYAMLError(problem_mark=node.start_mark) from None
        return own


TYPED: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
AS_TEXT: Any = type("AsText", (_Untyped, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), {})
# The library's slower parser also takes `{keep:[a]}`, with no space.
_HANDWRITTEN: Any = type("Handwritten", (_Untyped, yaml.BaseLoader), {})


@dataclass
class _Node:
    """With every alias in it spelled out."""

    size: int
    height: int = 0
    whole: bool = True
    children: int = 0
    keys: set[str] | None = None


def load(content: bytes | str, subject: object, loader: Any = TYPED, unique: Spelling | None = None) -> Any:
    """The one document, or None if there is none."""
    documents = load_all(content, subject, loader, unique)
    if len(documents) > 1:
        raise BadYaml(subject, None, "holds more than one document. Remove the `---` between them.")
    return documents[0] if documents else None


def load_all(content: bytes | str, subject: object, loader: Any = TYPED, unique: Spelling | None = None) -> list[Any]:
    """The documents that are not empty. Raises FleetError, whose message starts with `subject`.

    Two keys of which `unique` makes the same are refused. The library would let the last one win without a word.
    """
    text = decode(content, subject) if isinstance(content, bytes) else content
    try:
        _check(text, subject, loader, unique)
        return [each for each in yaml.load_all(text, loader) if each is not None]
    except (yaml.scanner.ScannerError, yaml.parser.ParserError) as error:
        line = error.problem_mark.line if error.problem_mark else 0
        near = "\n".join(text.splitlines()[max(line - 1, 0) : line + 1])
        fix = next(fix for sign, fix in _FIXES.items() if re.search(sign, near, re.MULTILINE))
        raise BadYaml(subject, error.problem_mark, f"it is not valid YAML ({error.problem}). {fix}") from None
    except yaml.MarkedYAMLError as error:
        fix = "Write `name: value`, and put a value that starts with ! or * in quotes."
        raise BadYaml(subject, error.problem_mark, f"it is not plain YAML. {fix}") from None
    except (yaml.YAMLError, UnicodeError):
        raise BadYaml(subject, None, "is not plain text. Save it as UTF-8.") from None
    except (ValueError, LookupError, AttributeError):
        raise BadYaml(subject, None, "has a date, a number or a tag that YAML cannot read. Put it in quotes.") from None


def load_handwritten(text: str, subject: object, unique: Spelling = str.strip) -> list[Any]:
    """As `load_all`, for a file that a person has typed or pasted, whose stray spaces mean nothing."""
    text = tidy(text)
    if curly := re.search(r"(?m)^(?:[^#\n]*[:,\[{-])? *[\u2018\u201c]", text):
        mark = yaml.Mark("", 0, text.count("\n", 0, curly.start()), 0, None, 0)
        raise BadYaml(subject, mark, "it has curly quotes, as a word processor writes them. Use straight ones.")
    return load_all(text, subject, _HANDWRITTEN, unique)


def tidy(text: str) -> str:
    """With one kind of space and of line end, and no space around the text."""
    return textwrap.dedent("".join(line.replace("\xa0", " ").rstrip() + "\n" for line in text.splitlines()))


def entries(text: str) -> list[tuple[yaml.Node, yaml.Node]]:
    """Where each key and value of the top mapping stands, for an edit that leaves all else alone."""
    _check(text, "The text", _HANDWRITTEN, None)
    documents = yaml.compose_all(text, _HANDWRITTEN)
    return [entry for node in documents if isinstance(node, yaml.MappingNode) for entry in node.value]


def _check(text: str, subject: object, loader: Any, unique: Spelling | None) -> None:
    def excessive(problem: str) -> BadYaml:
        return BadYaml(subject, event.start_mark, f"{problem}. Write it out plainly.")

    left = _FREE + _PER_CHARACTER * len(text)
    anchors: dict[str | None, _Node] = {}
    around = [_Node(0)]
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.ScalarEvent):
            node = anchors[event.anchor] = _Node(_VALUE + len(event.value))
            if unique and (keys := around[-1].keys) is not None and not around[-1].children % 2:
                if (key := unique(event.value)) in keys:
                    raise BadYaml(subject, event.start_mark, f"{key[:80]!r} is given twice. Keep one.")
                keys.add(key)
        elif isinstance(event, yaml.CollectionStartEvent):
            node = anchors[event.anchor] = _Node(_VALUE, 1, whole=False)
            node.keys = set() if isinstance(event, yaml.MappingStartEvent) else None
        elif isinstance(event, yaml.CollectionEndEvent):
            node = around.pop()
            node.whole = True
        elif isinstance(event, yaml.AliasEvent):
            node = anchors.get(event.anchor, _Node(0))  # An unknown one is the library's to refuse.
            if not node.whole:
                raise excessive("an alias (*) stands for something that holds it")
            if (left := left - node.size) < 0:
                raise excessive("its aliases (*) stand for far more than the file holds")
        else:
            continue
        if len(around) - 1 + node.height > DEEPEST:
            raise excessive(f"it is nested more deeply than {DEEPEST} levels")
        if not node.whole:
            around.append(node)
        else:
            parent = around[-1]
            parent.size += node.size
            parent.children += 1
            parent.height = max(parent.height, node.height + 1)

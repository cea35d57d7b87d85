"""Markdown, and Ansible's documentation as Markdown."""

import json
import re
from collections.abc import Iterator, Sequence

import yaml

from ..sources import Spec

NOTICE = "<!-- Written by scripts/reference from {}. Edit that, then run the script. -->"
_MARKUP = re.compile(r"\b(RV|[BCEILMOPUV])\(((?:[^\\)]|\\.)*)\)")


def markdown(text: str) -> str:
    """Ansible's documentation markup as Markdown."""

    def convert(match: re.Match[str]) -> str:
        kind, content = match[1], re.sub(r"\\(.)", r"\1", match[2])
        if kind == "L":
            title, _, url = content.rpartition(",")
            return f"[{title.strip()}]({url.strip()})"
        if kind == "P":
            content = content.partition("#")[0]
        return {"B": "**{}**", "I": "*{}*", "U": "<{}>"}.get(kind, "`{}`").format(content)

    return _MARKUP.sub(convert, " ".join(text.split()))


def option_rows(options: Spec, prefix: str = "") -> Iterator[Sequence[str]]:
    for name, option in options.items():
        kind = " of ".join(filter(None, (option.get("type", "str"), option.get("elements"))))
        meaning = list(paragraphs(option))
        if "choices" in option:
            meaning.append(f"One of {', '.join(map(literal, option['choices']))}.")
        default = "required" if option.get("required") else literal(option["default"]) if "default" in option else ""
        yield f"`{prefix}{name}`", kind, default, " ".join(meaning)
        yield from option_rows(option.get("options") or option.get("suboptions") or {}, f"{prefix}{name}.")


def paragraphs(entry: Spec) -> Iterator[str]:
    description = entry["description"]
    return map(markdown, [description] if isinstance(description, str) else description)


def literal(value: object) -> str:
    """As it would be typed in YAML."""
    plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w./:-]*", value) and yaml.safe_load(value) == value
    return f"`{value if plain else json.dumps(value, ensure_ascii=False)}`"


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])

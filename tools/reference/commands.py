"""docs/reference/commands.md, from the command's own help."""

import inspect
from collections.abc import Iterator
from typing import Any

from .. import sources
from .markup import NOTICE, table

INTRODUCTION = (
    "[cli.md](cli.md) explains output, exit codes and how commands reach the cluster. Each also takes `--help`."
)


def page() -> list[str]:
    shown = [(words, each) for words, each in sources.commands() if not each.hidden]
    leaves = [(words, each) for words, each in shown if not hasattr(each, "commands")]
    index = [(f"[`{words}`](#{words.replace(' ', '-')})", _help(each)[0]) for words, each in leaves]
    head = ["# Commands", NOTICE.format("the help texts in src/gpufleet/cli"), INTRODUCTION]
    sections = (block for words, each in shown if each.params or (words, each) in leaves for block in _one(words, each))
    return [*head, table(("command", "what it does"), index), *sections]


def _one(words: str, command: Any) -> Iterator[str]:
    context = command.context_class(command)
    yield f"## {words}"
    yield f"```text\n{' '.join([words, *command.collect_usage_pieces(context)])}\n```"
    yield from _help(command)
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    if rows := [(f"`{typed.removesuffix(' <str>')}`", _plain(meaning)) for typed, meaning in records]:
        yield table(("argument", "meaning"), rows)


def _help(command: Any) -> list[str]:
    return [_plain(paragraph) for paragraph in inspect.cleandoc(command.help).split("\n\n")]


def _plain(text: str) -> str:
    return " ".join(text.replace("\b", "").split())

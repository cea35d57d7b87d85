"""docs/reference/modules.md, from each plugin's documentation."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import sources
from ..sources import Plugin, Spec
from .markup import NOTICE, markdown, option_rows, paragraphs, table

INTRODUCTION = (
    "Call each as `gpufleet.core.NAME`. Most are the work of one of the [roles](roles.md), which is the easier way in. "
    "`ansible-doc gpufleet.core.NAME` shows the same, with `-t KIND` for what is not a module."
)


def page(root: Path) -> list[str]:
    plugins = list(sources.plugins(root))
    index = [(f"[`{p.name}`](#{p.name})", p.kind, markdown(p.documentation["short_description"])) for p in plugins]
    head = ["# Modules and plugins", NOTICE.format("the documentation in plugins/"), INTRODUCTION]
    return [*head, table(("name", "kind", "what it does"), index), *(b for each in plugins for b in _plugin(each))]


def _plugin(plugin: Plugin) -> Iterator[str]:
    documentation = plugin.documentation
    yield f"## {plugin.name}"
    yield markdown(documentation["short_description"]).rstrip(".") + "."
    yield from paragraphs(documentation)
    yield from paragraphs({"description": documentation.get("notes", [])})
    if attributes := documentation.get("attributes"):
        yield " ".join(f"{name.replace('_', ' ').capitalize()}: {a['support']}." for name, a in attributes.items())
    if documentation.get("options"):
        yield table(("option", "type", "default", "meaning"), list(option_rows(documentation["options"])))
    if plugin.returns:
        yield table(("returns", "type", "when", "meaning"), list(_returns(plugin.returns)))
    yield f"```yaml\n{plugin.examples.strip()}\n```"


def _returns(values: Spec, prefix: str = "") -> Iterator[Sequence[str]]:
    for name, value in values.items():
        kind = " of ".join(filter(None, (value.get("type"), value.get("elements"))))
        yield f"`{prefix}{name}`", kind, markdown(value.get("returned", "")), " ".join(paragraphs(value))
        yield from _returns(value.get("contains") or {}, f"{prefix}{name}.")

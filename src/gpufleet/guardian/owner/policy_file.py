"""The policy file. Each value is read as the text typed: YAML would make numbers of 0000:41:00.0 and 22:00."""

import codecs
import json
import re
import sys
import textwrap
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base import safe_yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError

from ...durations import seconds, span
from .hours import Window
from .policy import Policy, card_name

FORMAT = 1
LONGEST_SECONDS = 86400
NOTHING = ("", "~", "null", "none")
HELP = {
    "scope": "card: your use withdraws the cards in use. node: it withdraws every card.",
    "keep": "Cards that are never lent, by UUID or PCI address.",
    "on_conflict": "For a job on a card that you use or keep. wait: it finishes. evict: it is ended.",
    "grace": "The time that a job gets to end, after an eviction or `gpufleet node reclaim`.",
    "quiet": "How long a card must be unused before it is lent again.",
    "hours": "always, never, or a list of windows in this machine's time zone, such as Mon-Fri 18:00-08:00.",
    "ignore": "Programs that do not count as use, beside monitors, NVIDIA's daemons and the desktop.",
    "cpu_work": "true: pods that ask for no card may run here too, while the machine is lent.",
}


class BadPolicy(FleetError):
    pass


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a list or a mapping stands where one value should.")
    return value.strip()


def _items(value: object) -> list[str]:
    items = [_text(item) for item in value] if isinstance(value, list) else [_text(value)]
    return [item for item in items if item.lower() not in NOTHING]


def _choice(*choices: str) -> Callable[[object], str]:
    def choose(value: object) -> str:
        if _text(value).lower() not in choices:
            raise ValueError(f"{value!r} is not one of: {', '.join(choices)}.")
        return _text(value).lower()

    return choose


def _switch(value: object) -> bool:
    return _choice("true", "false", "yes", "no", "on", "off")(value) in ("true", "yes", "on")


def _duration(least: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        if not least <= (found := seconds(_text(value))) <= LONGEST_SECONDS:
            raise ValueError(f"{value!r} is not from {span(least)} to {span(LONGEST_SECONDS)}.")
        return found

    return read


def _cards(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(card_name(name) for item in _items(value) for name in re.findall(r"[^\s,;]+", item)))


def _hours(value: object) -> tuple[Window, ...] | None:
    items = _items(value)
    if not items:
        raise ValueError("it lists no window. Write always, never, or a window such as Mon-Fri 18:00-08:00.")
    words = [item.lower() for item in items]
    return None if words == ["always"] else () if words == ["never"] else tuple(map(Window.parse, items))


def _programs(value: object) -> tuple[str, ...]:
    names = [name.strip() for item in _items(value) for name in item.split(",") if name.strip()]
    for name in names:
        if not name.isprintable() or re.search(r"[/*?]| - ", name):
            raise ValueError(
                f"{name!r} is not one program's name. Give it as `ps -e` shows it, with no path or pattern."
            )
    return tuple(dict.fromkeys(names))


class _Values(BaseModel):
    model_config = ConfigDict(extra="forbid")

    scope: Annotated[Literal["card", "node"], PlainValidator(_choice("card", "node"))] = Policy.scope
    keep: Annotated[tuple[str, ...], PlainValidator(_cards)] = Policy.keep
    on_conflict: Annotated[Literal["wait", "evict"], PlainValidator(_choice("wait", "evict"))] = Policy.on_conflict
    grace: Annotated[int, PlainValidator(_duration(1))] = Policy.grace
    quiet: Annotated[int, PlainValidator(_duration(0))] = Policy.quiet
    hours: Annotated[tuple[Window, ...] | None, PlainValidator(_hours)] = Policy.hours
    ignore: Annotated[tuple[str, ...], PlainValidator(_programs)] = Policy.ignore
    cpu_work: Annotated[bool, PlainValidator(_switch)] = Policy.cpu_work


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for key, value in node.value:
            name = _name(key)
            if name in found:
                raise yaml.MarkedYAMLError(problem=f"{name} is given twice", problem_mark=key.start_mark)
            found[name] = self.construct_object(value, deep=True)
        return found


def from_values(values: Mapping[str, object]) -> Policy:
    try:
        return Policy(**dict(_Values.model_validate(values)))
    except ValidationError as error:
        unknown = f"there is no such setting. Use: {', '.join(HELP)}."
        found = (f"{item['loc'][0]}: {item.get('ctx', {}).get('error', unknown)}" for item in error.errors())
        raise BadPolicy(" ".join(found)) from None


def parse(data: bytes, path: str) -> Policy:
    try:
        documents = [found for found in safe_yaml.load_all(_decode(data), _Loader) if found]
        values = documents[0] if len(documents) == 1 else None
        if not isinstance(values, dict) or "version" not in values:
            raise BadPolicy(f"it must be one set of `name: value` lines, with `version: {FORMAT}` among them.")
        if (version := values.pop("version")) not in (str(FORMAT), f"{FORMAT}.0"):
            raise BadPolicy(f"it has version {version!r:.80}, and this release reads version {FORMAT}.")
        return from_values(values)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Correct the YAML there."
        raise BadPolicy(f"In {path}{line}: {error.problem}. {hint}") from None
    except (yaml.YAMLError, UnicodeError, RecursionError):
        raise BadPolicy(f"{path} is not plain text. Save it as UTF-8.") from None
    except BadPolicy as error:
        raise BadPolicy(f"In {path}, {error}") from None


def render(policy: Policy) -> str:
    parts = [f"# How this machine is lent. A change applies as soon as it is saved.\nversion: {FORMAT}\n"]
    for name, value in policy.written().items():
        parts.append(f"# {HELP[name]}\n{yaml.safe_dump({name: value}, allow_unicode=True)}")
    return "\n".join(parts)


def edited(data: bytes | None, before: Policy, policy: Policy) -> str:
    """The text for a new policy. The owner's comments, and the settings that stay, are left as they were."""
    if data is None:
        return render(policy)
    text, old = _decode(data) + "\n", before.written()
    with suppress(yaml.YAMLError, BadPolicy):
        for name, value in policy.written().items():
            if value != old[name]:
                text = _with_setting(text, name, value)
        if parse(text.encode(), "") == policy:
            return text
    return render(policy)


def _with_setting(text: str, name: str, value: object) -> str:
    line = yaml.safe_dump({name: value}, default_flow_style=True, allow_unicode=True, width=10**6).strip()[1:-1]
    document = safe_yaml.compose(text, _Loader)
    for key, node in document.value if document else ():
        if _name(key) == name:
            last = node.value[-1] if isinstance(node, yaml.SequenceNode) and not node.flow_style else node
            return text[: key.start_mark.index] + line + text[last.end_mark.index :]
    return f"{text}{line}\n"


def _name(key: yaml.Node) -> str:
    return re.sub(r"[-\s]+", "_", str(key.value).strip().lower())


def _decode(data: bytes) -> str:
    text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    # What a word processor or a web page puts in the place of spaces and quotes.
    plain = text.translate({0xA0: " ", 0x200B: "", 0xFEFF: "", 0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'})
    return textwrap.dedent("\n".join(line.rstrip() for line in plain.splitlines()))


def main(path: str) -> None:
    """For the guardian: the file's content comes on stdin, and the policy or the error goes out as JSON."""
    try:
        print(json.dumps({"policy": parse(sys.stdin.buffer.read(), path).written()}))
    except BadPolicy as error:
        print(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main(sys.argv[1])

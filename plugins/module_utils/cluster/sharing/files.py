"""Files in NVIDIA's two formats, bare or inside ConfigMaps, as people save them."""

from __future__ import annotations

import codecs
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ...base import safe_yaml
from . import fields, layouts
from .layouts import MigConfig
from .names import BadConfig, config_name
from .slicing import Slicing

MOST_BYTES = 256 * 1024
# Counted with every alias spelled out.
MOST_VALUES = 100_000
BARE = ""
_TYPOGRAPHY = {0xA0: " ", 0x200B: "", 0xFEFF: "", **dict.fromkeys((0x2018, 0x2019), "'")}
_TYPOGRAPHY |= dict.fromkeys((0x201C, 0x201D), '"')


@dataclass
class Contents:
    slicing: dict[str, Slicing] = field(default_factory=dict)
    """A time-slicing document outside a ConfigMap has no name, and is under BARE."""
    mig: dict[str, MigConfig] = field(default_factory=dict)
    unusable: dict[str, BadConfig] = field(default_factory=dict)
    """A ConfigMap may keep an MPS configuration, say, beside those that are wanted."""

    def sound(self) -> Contents:
        for error in self.unusable.values():
            raise error
        return self

    def as_options(self, bare_name: str) -> dict[str, dict[str, Any]]:
        """As the module `gpu_sharing` takes them."""
        slicing = {name or config_name(bare_name): config.document() for name, config in self.sound().slicing.items()}
        mig = {name: config.document() for name, config in self.mig.items()}
        return {"time_slicing_configs": slicing, "mig_configs": mig}


def read(path: Path) -> Contents:
    try:
        with path.open("rb") as file:
            return parse(file.read(MOST_BYTES + 1), str(path))
    except OSError as error:
        raise BadConfig(f"{path} cannot be read: {error.strerror}.") from None


def parse(data: bytes, source: str) -> Contents:
    contents = Contents()
    with _inside(source):
        if len(data) > MOST_BYTES:
            raise BadConfig(f"It is larger than {MOST_BYTES >> 10} KiB. Keep only the configurations in it.")
        for document in _documents(_decode(data)):
            _take(contents, document, source)
        if contents == Contents():
            raise BadConfig("It holds no configuration. Give a time-slicing or mig-parted file, or its ConfigMap.")
    return contents


def _take(contents: Contents, document: object, source: str) -> None:
    if not fields.has_key(document, "kind"):
        _take_bare(contents, BARE, document)
        return
    found = {fields.word(key): value for key, value in fields.mapping(document, "It").items()}
    if fields.word(found.get("kind")) in ("list", "configmaplist"):
        for item in fields.entries(found.get("items"), "items"):
            _take(contents, item, source)
    elif fields.word(found.get("kind")) == "configmap":
        for key, text in fields.mapping(found.get("data"), "data").items():
            try:
                with _inside(f"{source}, key {key}"):
                    inner = _documents(text) if isinstance(text, str) else [text]
                    if len(inner) != 1:
                        raise BadConfig("It must hold one configuration, indented under its `|-`.")
                    _take_bare(contents, key, inner[0])
            except BadConfig as error:
                contents.unusable[key] = error
    elif "data" in found:
        raise fields.bad("kind", found.get("kind"), "Only a ConfigMap is read.")


def _take_bare(contents: Contents, name: str, document: object) -> None:
    if not isinstance(document, dict):
        raise BadConfig("It is neither a time-slicing nor a mig-parted configuration. Both start with `version: v1`.")
    if fields.has_key(document, "mig-configs"):
        _add(contents.mig, layouts.parse_document(document))
    else:
        _add(contents.slicing, {name and config_name(name): Slicing.parse(name, document)})


def _add(target: dict[str, Any], found: dict[str, Any]) -> None:
    for twice in target.keys() & found.keys():
        raise BadConfig(f"It holds two configurations {f'named {twice}' if twice else 'with no name'}. Remove one.")
    target.update(found)


@contextmanager
def _inside(source: str) -> Iterator[None]:
    try:
        yield
    except BadConfig as error:
        raise BadConfig(f"{source}: {error}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Correct the YAML there."
        raise BadConfig(f"{source}{line}: {error.problem}. {fix}") from None
    except RecursionError:
        raise BadConfig(f"{source}: It is nested too deeply to be a configuration.") from None
    except (yaml.YAMLError, ValueError):
        raise BadConfig(f"{source}: It is not plain text. Save it as UTF-8.") from None


def _decode(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only a comment can rightly hold anything but ASCII, and its encoding does not matter.
    return data.decode("utf-16" if wide else "utf-8", errors="replace")


def _documents(text: str) -> list[Any]:
    """Every value is the text typed, since YAML would make 60 of the instance 1:0."""
    lines = text.translate(_TYPOGRAPHY).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    lines = ["" if line.startswith("```") else line for line in lines]  # Copied from a page, with its fence.
    budget = iter(range(MOST_VALUES))
    nodes = safe_yaml.compose_all(textwrap.dedent("\n".join(line.rstrip() for line in lines)), yaml.BaseLoader)
    return [document for node in nodes if (document := _value(node, budget))]


def _value(node: yaml.Node, budget: Iterator[int]) -> Any:
    if next(budget, None) is None:
        raise BadConfig(f"It holds more than {MOST_VALUES} values. Keep only the configurations in it.")
    if isinstance(node, yaml.ScalarNode):
        return None if not node.style and node.value.lower() in ("", "~", "null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, budget) for item in node.value]
    own: dict[str, Any] = {}
    for key, item in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a key is not plain text", problem_mark=key.start_mark)
        if (name := key.value.strip()) in own:
            raise yaml.MarkedYAMLError(problem=f"{name[:80]!r} is given twice", problem_mark=key.start_mark)
        own[name] = _value(item, budget)
    merged = own.pop("<<", [])
    for inherited in merged if isinstance(merged, list) else [merged]:
        own = {**fields.mapping(inherited, "<<"), **own}
    return own

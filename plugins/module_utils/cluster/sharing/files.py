"""Files in NVIDIA's two formats, bare or inside ConfigMaps, as people save them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...base import safe_yaml
from ...base.text import decode
from . import fields, layouts
from .layouts import MigConfig
from .names import BadConfig, config_name
from .slicing import Slicing

MOST_BYTES = 256 * 1024
# Counted with every alias spelled out.
MOST_VALUES = 100_000
BARE = ""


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
    if len(data) > MOST_BYTES:
        raise BadConfig(f"{source}: It is larger than {MOST_BYTES >> 10} KiB. Keep only the configurations in it.")
    # Only a comment can rightly hold anything but ASCII, and its encoding does not matter.
    documents = _documents(decode(data, source, errors="replace"), source)
    with _inside(source):
        for document in documents:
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
                where = f"{source}, key {key}"
                inner = _documents(text, where) if isinstance(text, str) else [text]
                with _inside(where):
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


def _documents(text: str, source: str) -> list[Any]:
    """Every value is the text typed, since YAML would make 60 of the instance 1:0."""
    try:
        # It may have been copied from a page, with its fence.
        documents = safe_yaml.load_handwritten(re.sub(r"(?m)^```.*", "", text), source)
    except safe_yaml.BadYaml as error:
        raise BadConfig(str(error)) from None
    if _count(documents) > MOST_VALUES:
        raise BadConfig(f"{source}: It holds more than {MOST_VALUES} values. Keep only the configurations in it.")
    return [document for document in documents if document]


def _count(value: object) -> int:
    return 1 + sum(map(_count, value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()))

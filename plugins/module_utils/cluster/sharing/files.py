"""Files in NVIDIA's two formats, bare, inside ConfigMaps or inside Helm values, as people save them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...base import safe_yaml
from ...base.text import decode
from . import charts, fields, layouts
from .layouts import MigConfig
from .names import STRATEGIES, BadConfig, config_name
from .slicing import Slicing

MOST_BYTES = 256 * 1024
# Counted with every alias spelled out.
MOST_VALUES = 100_000
BARE = ""
_SIGNS = re.compile(r"sharing|timeslicing|flags|mig-?configs", re.IGNORECASE)


@dataclass
class Contents:
    slicing: dict[str, Slicing] = field(default_factory=dict)
    """A time-slicing document outside a ConfigMap has no name, and is under BARE."""
    mig: dict[str, MigConfig] = field(default_factory=dict)
    unusable: dict[str, BadConfig] = field(default_factory=dict)
    """A ConfigMap may keep an MPS configuration, say, beside those that are wanted."""
    named: dict[str, str] = field(default_factory=dict)
    """The defaults and the MIG strategy, where a chart names them."""

    def sound(self) -> Contents:
        for error in self.unusable.values():
            raise error
        return self

    def defaults(self) -> dict[str, str]:
        """As options of the module `gpu_sharing`.

        The GPU Operator's values all say all-disabled, which here would undo every layout that was made by hand.
        """
        return {key: name for key, name in self.named.items() if (key, name) != (charts.MIG, layouts.DISABLED)}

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
        aside = _Aside()
        for document in documents:
            _take(contents, aside, document, source)
        if not (contents.slicing or contents.mig or contents.unusable):
            contents.unusable = aside.unrelated
        _check(contents, aside.config_maps)
    return contents


@dataclass
class _Aside:
    """What matters only if the file turns out to hold no configuration."""

    unrelated: dict[str, BadConfig] = field(default_factory=dict)
    config_maps: list[object] = field(default_factory=list)


def _check(contents: Contents, config_maps: list[object]) -> None:
    if not (contents.slicing or contents.mig or contents.unusable):
        for name in config_maps:
            fix = "Put that in the same file, after a line of `---`."
            raise BadConfig(f"It holds no configuration, and only names the ConfigMap {str(name)[:80]}. {fix}")
        fix = "Give a time-slicing or mig-parted file, its ConfigMap, or the Helm values that hold it."
        raise BadConfig(f"It holds no configuration. {fix}")
    for key, found, built_in in (
        (charts.SLICING, contents.slicing, Slicing.built_in),
        (charts.MIG, contents.mig, MigConfig.built_in),
    ):
        name = contents.named.get(key)
        alike = [each for each in found if name and each.lower() == name.lower()]
        if len(alike) == 1:
            contents.named[key] = alike[0]
        elif name and name not in found and not built_in(name) and not contents.unusable:
            fix = f"Name one of: {', '.join(found)}." if any(found) else "Put its ConfigMap in the same file."
            raise BadConfig(f"Its default is {name}, and it holds no configuration of that name. {fix}")


def _take(contents: Contents, aside: _Aside, document: object, source: str) -> None:
    kind = fields.word(fields.at(document, "kind"))
    if kind in ("list", "configmaplist"):
        for item in fields.entries(fields.at(document, "items"), "items"):
            _take(contents, aside, item, source)
    elif kind == "configmap":
        _take_data(contents, aside, fields.at(document, "data"), source)
    elif carried := list(charts.find(document, lambda text: _documents(text, "Its values"))):
        for each in carried:
            for data in each.data:
                _take_data(contents, aside, data or None, source)
            _take_named(contents, each.settings)
            aside.config_maps += filter(None, [each.config_map])
    elif not fields.has_key(document, "kind"):
        _take_bare(contents, BARE, document)
    elif fields.has_key(document, "data") and kind != "secret":
        raise fields.bad("kind", fields.at(document, "kind"), "Only a ConfigMap is read.")


def _take_data(contents: Contents, aside: _Aside, data: object, source: str) -> None:
    """A chart also makes ConfigMaps of scripts and other settings, in which nothing looks like a configuration."""
    entries, unusable = fields.mapping(data, "data"), {}
    for key, text in entries.items():
        try:
            where = f"{source}, key {key}"
            inner = _documents(text, where) if isinstance(text, str) else [text]
            with _inside(where):
                if len(inner) != 1:
                    raise BadConfig("It must hold one configuration, indented under its `|-`.")
                _take_bare(contents, key, inner[0])
        except BadConfig as error:
            unusable[key] = error
    is_ours = len(unusable) < len(entries) or any(_SIGNS.search(line) for line in _keys(entries))
    (contents.unusable if is_ours else aside.unrelated).update(unusable)


def _keys(entries: Mapping[Any, Any]) -> Iterator[str]:
    for text in entries.values():
        yield from re.findall(r"(?m)^[ \t]*\"?[\w-]+\"?[ \t]*:", text) if isinstance(text, str) else [str(text)]


def _take_named(contents: Contents, settings: Mapping[str, object]) -> None:
    for key, value in settings.items():
        if not (word := fields.word(value)) or (key, word) == (charts.STRATEGY, "none"):
            continue
        if key == charts.STRATEGY and word not in STRATEGIES:
            raise fields.bad("The MIG strategy", value, "Use mixed, single or none.")
        name = word if key == charts.STRATEGY else config_name(value)
        if contents.named.setdefault(key, name) != name:
            raise BadConfig(f"It names both {contents.named[key]} and {name} as one default. Keep one.")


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

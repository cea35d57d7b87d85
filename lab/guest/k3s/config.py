"""Merges the environment, config.yaml, its drop-ins and the command line, in k3s' order."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from . import flags, log, paths
from .flags import Kind
from .log import FatalError, NotCoveredError

_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_FALSE = ("0", "f", "F", "false", "FALSE", "False")
_SECRET_FILE_WAIT = 240


@dataclass(frozen=True)
class Config:
    values: Mapping[str, list[str]]

    def text(self, name: str, default: str = "") -> str:
        return self.values.get(name, [""])[-1] or default

    def number(self, name: str, default: int) -> int:
        return int(self.text(name, "0")) or default

    def switch(self, name: str) -> bool:
        return self.text(name) in _TRUE

    def each(self, name: str) -> list[str]:
        return [value for value in self.values.get(name, []) if value]

    def split(self, name: str) -> list[str]:
        """The values of a list whose entries may themselves be comma-separated."""
        return [part.strip() for value in self.each(name) for part in value.split(",")]

    def secret(self, name: str) -> str:
        """A token setting. Its `-file` form wins, and a missing file is awaited."""
        if not self.text(f"{name}-file"):
            return self.text(name)
        path = Path(self.text(f"{name}-file"))
        deadline = time.monotonic() + _SECRET_FILE_WAIT
        while not path.exists():
            if time.monotonic() > deadline:
                raise FatalError("Timeout while trying to read the file")
            log.info(f'Waiting for file "{path}" to be created')
            time.sleep(2)
        return path.read_text().strip()

    @property
    def data(self) -> Path:
        return Path(self.text("data-dir", str(paths.DATA)))


def load(known: Mapping[str, Kind], arguments: Sequence[str], environment: Mapping[str, str]) -> Config:
    given = list(_command_line(known, arguments))
    named = environment.get("K3S_CONFIG_FILE") or dict(given).get("config")
    if named and not Path(named).exists():
        raise FatalError(f"stat {named}: no such file or directory")

    values: dict[str, list[str]] = {}
    for name, value in [*_files(Path(named) if named else paths.CONFIG), *given]:
        values.setdefault(_checked(known, name, value), []).append(value)
    for variable, name in flags.ENVIRONMENT.items():
        if name in known and environment.get(variable):
            values.setdefault(_checked(known, name, environment[variable]), [environment[variable]])

    config = Config(values)
    for name in sorted(flags.NOT_COVERED & values.keys()):
        if config.text(name) not in ("", *_FALSE):
            raise NotCoveredError(f"--{name}")
    return config


def _checked(known: Mapping[str, Kind], name: str, value: str) -> str:
    name = flags.SHORT.get(name, name)
    # Real k3s only warns about an unknown key in a file. Refusing it makes a misspelt setting fail a test.
    if name not in known:
        raise FatalError(f"flag provided but not defined: -{name}")
    if known[name] is Kind.SWITCH and value not in _TRUE + _FALSE:
        raise FatalError(f'invalid boolean value "{value}" for -{name}: parse error')
    if known[name] is Kind.NUMBER and not re.fullmatch(r"-?[0-9]+", value):
        raise FatalError(f'invalid value "{value}" for flag -{name}: parse error')
    return name


def _command_line(known: Mapping[str, Kind], arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.lstrip("-").partition("=")
        name = flags.SHORT.get(name, name)
        if equals or name not in known:
            yield name, value
        elif known[name] is Kind.SWITCH:
            yield name, "true"
        elif (following := next(remaining, None)) is not None:
            yield name, following
        else:
            raise FatalError(f"flag needs an argument: -{name}")


def _files(main: Path) -> list[tuple[str, str]]:
    drop_ins = sorted(path for path in Path(f"{main}.d").glob("*") if path.suffix.lower() in (".yaml", ".yml"))
    merged: dict[str, list[str]] = {}
    for path in [main, *drop_ins]:
        for key, value in _read(path).items():
            name = str(key).removesuffix("+")
            kept = merged.get(name, []) if str(key).endswith("+") else []
            merged[name] = kept + [_as_text(item) for item in (value if isinstance(value, list) else [value])]
    return [(name, value) for name, values in merged.items() for value in values]


def _read(path: Path) -> dict[object, object]:
    if not path.is_file():
        return {}
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FatalError(f"yaml: line {line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise FatalError("yaml: control characters are not allowed") from error
    if not isinstance(content, dict | None):
        raise FatalError("yaml: unmarshal errors:\n  line 1: cannot unmarshal into yaml.MapSlice")
    return content or {}


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value).strip()

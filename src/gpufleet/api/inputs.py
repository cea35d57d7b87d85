"""Checks what callers pass in, and turns it into what Ansible reads. Messages never repeat a variable's value."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils import version
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

StrPath = str | os.PathLike[str]

# Not resolved: in an editable install the collection is a folder of links.
COLLECTION = Path(version.__file__).parents[2]
PREFIX = "gpufleet.core."
_TEMPLATE = re.compile(r"\{[{%#]")


def as_data(value: object, where: str) -> object:
    """A copy for Ansible's JSON reader in which no text can be taken for a template."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return {"__ansible_unsafe": value}
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, Mapping):
        return {_key(key, where): as_data(item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(item, f"{where}[{index}]") for index, item in enumerate(value)]
    raise FleetError(
        f"{where} is of type {type(value).__name__}, which Ansible cannot take. "
        "Give text (in YAML: in quotes), a number, a boolean, a list or a mapping."
    )


def variables_data(variables: object, where: str = "variables") -> dict[str, object]:
    data = {}
    for name, value in _mapping(variables, where).items():
        if not (_key(name, where).isascii() and str(name).isidentifier()):
            raise FleetError(f"{name!r} is not a variable's name. Use letters, digits and underscores.")
        data[str(name)] = as_data(value, f"{where}.{name}")
    return data


def inventory_data(groups: object, where: str = "inventory") -> dict[str, object]:
    """Ansible's YAML inventory as a mapping. Ansible would skip a mistyped part, and run on the rest."""
    data: dict[str, object] = {}
    for name, group in _mapping(groups, where).items():
        place = f"{where}.{_name(name, where)}"
        parts = dict(_mapping(group, place))
        hosts = _mapping(parts.pop("hosts", None), f"{place}.hosts")
        data[str(name)] = {
            "hosts": {_name(host, place): variables_data(own, f"{place}.hosts.{host}") for host, own in hosts.items()},
            "vars": variables_data(parts.pop("vars", None), f"{place}.vars"),
            "children": inventory_data(parts.pop("children", None), f"{place}.children"),
        }
        if parts:
            raise FleetError(f"{place} has the key {next(iter(parts))!r}. A group takes hosts, vars and children.")
    return data


def inventory_paths(inventory: StrPath | Iterable[StrPath]) -> tuple[Path, ...]:
    given = [inventory] if isinstance(inventory, str | os.PathLike) else list(inventory)
    if not given or "" in given:
        raise FleetError("No inventory was given. Name a file or a folder, or pass a mapping.")
    paths = tuple(absolute(path) for path in given)
    for path in paths:
        if not os.access(path, os.R_OK):
            raise FleetError(f"The inventory {path} does not exist or cannot be read. Check the path.")
    return paths


def playbook_argument(playbook: StrPath) -> str:
    """A bare name means one of the collection's playbooks, and anything else a file."""
    if isinstance(playbook, str) and re.fullmatch(r"[\w-]*", name := playbook.removeprefix(PREFIX)):
        known = sorted(file.stem for file in (COLLECTION / "playbooks").glob("*.yml"))
        if name not in known:
            raise FleetError(f"There is no playbook {name!r}. Use one of {', '.join(known)}, or a file's path.")
        return PREFIX + name
    path = absolute(playbook)
    if not path.is_file():
        raise FleetError(f"The playbook {path} does not exist. Check the path.")
    return str(path)


def limit_pattern(limit: str | Sequence[str]) -> str:
    patterns = [limit] if isinstance(limit, str) else list(limit)
    # Ansible takes an empty limit for no limit, so a caller's empty selection would change every host.
    if not patterns or not all(re.search(r"[^\s,:;]", pattern) for pattern in patterns):
        raise FleetError("The limit is empty. Name hosts or groups, or pass None for all hosts.")
    return ",".join(pattern.strip() for pattern in patterns)


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not 0 < timeout < math.inf:
        raise FleetError(f"The timeout is {timeout!r}. Give a number of seconds above zero, or None.")


def absolute(path: StrPath) -> Path:
    return Path(path).expanduser().absolute()


def _mapping(value: object, where: str) -> Mapping[object, object]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise FleetError(f"{where} is of type {type(value).__name__}. Give a mapping from names to their settings.")
    return value


def _key(key: object, where: str) -> str:
    """JSON has no way to mark a key as data, and Ansible gives keys that start with `__ansible_` a meaning."""
    if not isinstance(key, str):
        raise FleetError(f"{where} has the key {key!r}, which is not text. Put it in quotes.")
    if key.startswith("__ansible_") or _TEMPLATE.search(key):
        raise FleetError(f"{where} has the key {key!r}, which Ansible would not read as plain text. Rename it.")
    return key


def _name(key: object, where: str) -> str:
    name = _key(key, where)
    if not re.fullmatch(r"[^\s,-][^\s,]*", name) or not name.isprintable():
        raise FleetError(f"{where} has the name {name!r}. Use a name with no spaces, commas or leading dash.")
    return name

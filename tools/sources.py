"""What the product says of its own interface. The reference and the snapshot are both made from this."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

ROOT = Path(__file__).parents[1]
PLUGIN_FOLDERS = {"module": "modules", "inventory": "inventory", "lookup": "lookup", "filter": "filter"}

Spec = Mapping[str, Any]


class Plugin(NamedTuple):
    """`documentation` has its fragments merged in."""

    kind: str
    name: str
    documentation: Spec
    examples: str
    returns: Spec


def roles(root: Path = ROOT) -> dict[str, Spec]:
    """By role, its entry points."""
    found = sorted(role for role in (root / "roles").iterdir() if (role / "tasks").is_dir())
    return {role.name: _yaml((role / "meta/argument_specs.yml").read_text())["argument_specs"] for role in found}


def playbooks(root: Path = ROOT) -> list[str]:
    return sorted(file.stem for file in root.glob("playbooks/*.yml"))


def plugins(root: Path = ROOT) -> Iterator[Plugin]:
    """Read without Ansible, which takes seconds to do the same."""
    fragments = {file.stem: _texts(file) for file in root.glob("plugins/doc_fragments/*.py")}
    for kind, folder in PLUGIN_FOLDERS.items():
        for file in sorted((root / "plugins" / folder).glob("[!_]*.*")):
            parts = _yaml(file.read_text()) if file.suffix == ".yml" else _texts(file) if file.suffix == ".py" else {}
            if "DOCUMENTATION" in parts:
                documentation = _merged(_parsed(parts["DOCUMENTATION"]), fragments)
                name = documentation.get("module") or documentation["name"]
                yield Plugin(kind, name, documentation, parts["EXAMPLES"], _parsed(parts.get("RETURN")))


def commands() -> Iterator[tuple[str, Any]]:
    """Each group and command of typer's, by the words that call it."""
    from gpufleet.cli import COMMANDS, app
    from gpufleet.cli.common.loader import load

    def walk(words: str, command: Any) -> Iterator[tuple[str, Any]]:
        yield words, command
        for name, child in sorted(getattr(command, "commands", {}).items()):
            yield from walk(f"{words} {name}", child)

    return walk("gpufleet", load(app, COMMANDS))


def openapi() -> Spec:
    from gpufleet.hub.app import create_app

    no_cluster: Any = None
    return create_app(no_cluster).openapi()


def routes(document: Spec) -> Iterator[tuple[str, Spec]]:
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            yield f"{method.upper()} {path}", route


def _texts(file: Path) -> dict[str, str]:
    """The text constants of a file and of its classes."""
    top = ast.parse(file.read_text()).body
    statements = [*top, *(inner for each in top if isinstance(each, ast.ClassDef) for inner in each.body)]
    found = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(name)], value=ast.Constant(str(text))):
                found[name] = text
    return found


def _merged(documentation: dict[str, Any], fragments: Mapping[str, Mapping[str, str]]) -> Spec:
    names = documentation.get("extends_documentation_fragment", [])
    for name in [names] if isinstance(names, str) else names:
        file, _, part = name.removeprefix("gpufleet.core.").partition(".")
        for section, entries in _yaml(fragments[file][part.upper() or "DOCUMENTATION"]).items():
            own = documentation.get(section) or {}
            if isinstance(entries, dict):
                entries = {key: {**entries.get(key, {}), **own.get(key, {})} for key in own | entries}
            documentation[section] = entries
    return documentation


def _parsed(part: str | dict[str, Any] | None) -> dict[str, Any]:
    return (_yaml(part) if isinstance(part, str) else part) or {}


def _yaml(text: str) -> Any:
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))

"""Write docs/roles.md and each role's README.md from the roles' argument specs."""

import argparse
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Written by scripts/reference from {}. Edit that, then run the script. -->"
INTRODUCTION = (
    "Set these variables in an inventory or with `-e`. A default that names a `gpufleet_` variable follows that shared "
    "setting. Put versions and PCI addresses in quotes, since YAML would read some of them as numbers."
)
_MARKUP = re.compile(r"\b(RV|[BCEILMOPUV])\(((?:[^\\)]|\\.)*)\)")

Spec = Mapping[str, Any]


def read_specs(root: Path) -> dict[str, Spec]:
    """By role, its entry points."""
    roles = sorted(role for role in (root / "roles").iterdir() if (role / "tasks").is_dir())
    files = {role.name: role / "meta/argument_specs.yml" for role in roles}
    return {name: yaml.safe_load(file.read_bytes())["argument_specs"] for name, file in files.items()}


def pages(root: Path) -> dict[Path, str]:
    specs = read_specs(root)
    index = [(f"[`{role}`](#{role})", markdown(spec["main"]["short_description"])) for role, spec in specs.items()]
    overview = ["# Roles", NOTICE.format("roles/*/meta/argument_specs.yml"), _table(("role", "what it does"), index)]
    overview += [INTRODUCTION, *_shared_settings(specs)]
    found = {}
    for role, spec in specs.items():
        overview += [f"## {role}", *_role(spec, level=3)]
        readme = [f"# gpufleet.core.{role}", NOTICE.format("meta/argument_specs.yml"), *_role(spec, level=2)]
        found[root / "roles" / role / "README.md"] = readme
    found[root / "docs/roles.md"] = overview
    return {path: "\n\n".join(blocks) + "\n" for path, blocks in found.items()}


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


def _role(entry_points: Spec, level: int) -> Iterator[str]:
    for name, entry in entry_points.items():
        if name != "main":
            yield f"{'#' * level} `tasks_from: {name}`"
        yield markdown(entry["short_description"]).rstrip(".") + "."
        yield from _paragraphs(entry)
        if entry.get("options"):
            yield _table(("variable", "type", "default", "meaning"), list(_rows(entry["options"])))
        if entry.get("examples"):
            yield f"```yaml\n{entry['examples'].strip()}\n```"


def _shared_settings(specs: Mapping[str, Spec]) -> list[str]:
    users: dict[str, list[str]] = {}
    for role, entry_points in specs.items():
        for entry in entry_points.values():
            for name, option in (entry.get("options") or {}).items():
                for shared in re.findall(r"\bgpufleet_\w+", str(option.get("default"))):
                    users.setdefault(shared, []).append(f"[`{name}`](#{role})")
    rows = [(f"`{shared}`", ", ".join(dict.fromkeys(users[shared]))) for shared in sorted(users)]
    return ["## Shared settings", _table(("setting", "is the default of"), rows)] if rows else []


def _rows(options: Spec, prefix: str = "") -> Iterator[Sequence[str]]:
    for name, option in options.items():
        kind = " of ".join(filter(None, (option["type"], option.get("elements"))))
        meaning = list(_paragraphs(option))
        if "choices" in option:
            meaning.append(f"One of {', '.join(map(_literal, option['choices']))}.")
        default = "required" if option.get("required") else _literal(option["default"]) if "default" in option else ""
        yield f"`{prefix}{name}`", kind, default, " ".join(meaning)
        yield from _rows(option.get("options") or {}, f"{prefix}{name}.")


def _paragraphs(entry: Spec) -> Iterator[str]:
    description = entry["description"]
    return map(markdown, [description] if isinstance(description, str) else description)


def _literal(value: object) -> str:
    """As it would be typed in YAML."""
    plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w./:-]*", value) and yaml.safe_load(value) == value
    return f"`{value if plain else json.dumps(value, ensure_ascii=False)}`"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def main(arguments: Sequence[str] | None = None, root: Path = ROOT) -> int:
    parser = argparse.ArgumentParser(prog="scripts/reference", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is out of date")
    check = parser.parse_args(arguments).check
    stale = {path: text for path, text in pages(root).items() if not path.exists() or path.read_text() != text}
    for path, text in stale.items():
        if check:
            print(f"{path.relative_to(root)} is out of date. Run scripts/reference.", file=sys.stderr)
        else:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
            print(f"Wrote {path.relative_to(root)}")
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())

"""docs/reference/roles.md and each role's README.md, from the roles' argument specs."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from .. import sources
from ..sources import Spec
from .markup import NOTICE, markdown, option_rows, paragraphs, table

INTRODUCTION = (
    "Set these variables in an inventory or with `-e`. A default that names a `gpufleet_` variable follows that shared "
    "setting. Put versions and PCI addresses in quotes, since YAML would read some of them as numbers."
)


def pages(root: Path) -> dict[Path, list[str]]:
    specs = sources.roles(root)
    index = [(f"[`{role}`](#{role})", markdown(spec["main"]["short_description"])) for role, spec in specs.items()]
    overview = ["# Roles", NOTICE.format("roles/*/meta/argument_specs.yml"), table(("role", "what it does"), index)]
    overview += [INTRODUCTION, *_shared_settings(specs)]
    found = {}
    for role, spec in specs.items():
        overview += [f"## {role}", *_role(spec, level=3)]
        readme = [f"# gpufleet.core.{role}", NOTICE.format("meta/argument_specs.yml"), *_role(spec, level=2)]
        found[root / "roles" / role / "README.md"] = readme
    found[root / "docs/reference/roles.md"] = overview
    return found


def _role(entry_points: Spec, level: int) -> Iterator[str]:
    for name, entry in entry_points.items():
        if name != "main":
            yield f"{'#' * level} `tasks_from: {name}`"
        yield markdown(entry["short_description"]).rstrip(".") + "."
        yield from paragraphs(entry)
        if entry.get("options"):
            yield table(("variable", "type", "default", "meaning"), list(option_rows(entry["options"])))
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
    return ["## Shared settings", table(("setting", "is the default of"), rows)] if rows else []

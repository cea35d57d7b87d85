"""A record of an interface, one member to a line, and the rules for what may change in it.

A member's name is its path, joined by " > ". Its traits may be:

    type      the types that it takes or has; `any` covers all
    required  an input must be given; an output is always there
    output    the caller reads it
    choices, minimum, maximum, maxLength, position, default
"""

import json
from collections.abc import Iterator, Mapping
from math import inf
from pathlib import Path
from typing import Any

SEPARATOR = " > "
HEADER = "# The public interface, which may only grow. See CONTRIBUTING.md before you edit a line.\n"
ADVICE = (
    "People's inventories and programs depend on these. Keep the old form working beside the new one. If the break is "
    "meant, delete its lines from {} by hand, and say in CHANGELOG.md what users must do."
)

Traits = Mapping[str, Any]
Members = Mapping[str, Traits]


def read(path: Path) -> Members:
    lines = (line.partition("\t") for line in path.read_text().splitlines() if line and not line.startswith("#"))
    return {name: json.loads(traits or "{}") for name, _, traits in lines}


def text(members: Members) -> str:
    lines = (f"{name}\t{json.dumps(traits, sort_keys=True)}" if traits else name for name, traits in members.items())
    return HEADER + "".join(f"{line}\n" for line in sorted(lines))


def breaks(recorded: Members, present: Members) -> list[str]:
    """What would fail a caller who was written for `recorded`. What goes with its parent is not listed again."""
    found = []
    for name in sorted({*recorded, *present}):
        parent = name.rpartition(SEPARATOR)[0]
        if name not in present:
            found += [f"{name}: is gone"] * (parent in present or parent not in recorded)
        elif name in recorded:
            found += [f"{name}: {how}" for how in _narrowings(recorded[name], present[name])]
        elif parent in recorded and present[name].get("required") and not present[name].get("output"):
            found.append(f"{name}: is new and required")
    return found


def unrecorded(recorded: Members, present: Members) -> list[str]:
    return [name for name in sorted(present) if recorded.get(name) != present[name]]


def _narrowings(old: Traits, new: Traits) -> Iterator[str]:
    was, now = (set(traits.get("type", ["any"])) for traits in (old, new))
    if "choices" in old and "choices" in new and (lost := [one for one in old["choices"] if one not in new["choices"]]):
        yield f"has lost the choices {lost}"
    if old.get("output"):
        if now - was and "any" not in was:
            yield f"may now be {', '.join(sorted(now - was))}"
        if old.get("required") and not new.get("required"):
            yield "may now be missing"
        return
    if was - now and "any" not in now:
        yield f"no longer takes {', '.join(sorted(was - now))}"
    if new.get("required") and not old.get("required"):
        yield "is now required"
    if "choices" in new and "choices" not in old:
        yield f"now takes only {new['choices']}"
    if new.get("minimum", -inf) > old.get("minimum", -inf):
        yield f"now has the minimum {new['minimum']}"
    for limit in ("maximum", "maxLength"):
        if new.get(limit, inf) < old.get(limit, inf):
            yield f"now has the {limit} {new[limit]}"
    # A pinned version moves on. A switch that flips, such as a consent, changes what an old inventory does.
    if {repr(old.get("default")), repr(new.get("default"))} == {"True", "False"}:
        yield f"is now {new['default']} by default"
    if "position" in old and new.get("position") != old["position"]:
        yield f"is no longer at position {old['position']}"

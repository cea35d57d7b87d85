"""Slips in an inventory that Ansible would pass over in silence."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence

from ..module_utils.base.errors import Problem

SERVERS, NODES = "gpufleet_servers", "gpufleet_nodes"
# How alike a variable's name must be to one of ours to count as a slip, and not as someone else's variable.
_ALIKE = 0.9


def group_problems(groups: Mapping[str, Sequence[str]], required: str) -> list[Problem]:
    found = []
    listed = {*groups.get(SERVERS, ()), *groups.get(NODES, ())}
    for group, hosts in groups.items():
        meant = _meant(group, (SERVERS, NODES))
        if meant and not set(hosts) <= listed:
            found.append(Problem("bad_inventory", f"The group {group!r} is not used.", f"Name it {meant}."))
    if not groups.get(required) and not found:
        fix = "Put a host in it, and check that the inventory was read: `ansible-inventory -i INVENTORY --graph`."
        found.append(Problem("bad_inventory", f"The inventory has no host in the group {required}.", fix))
    return found


def variable_problems(names: Iterable[str], known: Collection[str]) -> list[Problem]:
    prefixes = tuple({name[:3] for name in known})
    # Each role gives a ROLE_survey, which is no setting.
    others = (name for name in names if name not in known and not name.endswith("_survey"))
    candidates = (name for name in others if name.strip().lower().startswith(prefixes))
    return [
        Problem("unknown_setting", f"The variable {name!r} is not used.", f"Name it {meant}.")
        for name in sorted(candidates)
        if (meant := _meant(name, known))
    ]


def _meant(name: str, known: Collection[str]) -> str | None:
    if name in known:
        return None
    return next(iter(difflib.get_close_matches(name.strip().lower().replace("-", "_"), known, 1, _ALIKE)), None)

"""One line for each card. Nodes and tenants wrote some of the text, so callers pass it through `printable`."""

import pwd
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.geometry import mix


def describe(card: Mapping[str, Any]) -> str:
    details = [card["reason"]] if card["reason"] else []
    if processes := card.get("processes"):
        details.append(f"in use by {', '.join(map(_process, processes))}")
    elif card["state"] == "busy" and card.get("processes", []) is None:
        details.append("sudo shows with which process")
    if card.get("replicas", 1) > 1:
        details.append(f"{card['replicas']} slices")
    if card.get("instances"):
        details.append(f"MIG {mix(Counter(instance['profile'] for instance in card['instances']))}")
    if card.get("reservation"):
        details.append(f"reserved for {card['reservation']}")
    if card["pods"]:
        details.append(f"{'to' if card['state'] == 'lent' else 'still given to'} pod {', '.join(card['pods'])}")
    return f"{card['address']}  {card['uuid'] or '-':<40}  {card['state']:<6}  {'; '.join(details)}".rstrip()


def _process(process: Mapping[str, Any]) -> str:
    try:
        user = f", {pwd.getpwuid(process['uid']).pw_name}"
    except (KeyError, TypeError):
        user = ""
    return f"{process['name']} (pid {process['pid']}{user})"

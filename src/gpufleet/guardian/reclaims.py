"""Cards that the owner has taken back. `gpufleet node reclaim` writes the file, and the guardian reads it."""

import json
from collections.abc import Mapping

from ansible_collections.gpufleet.core.plugins.module_utils.errors import FleetError

FORMAT = 1

Reclaims = Mapping[str, float | None]
"""For a card's UUID or address: when it is lent again, in Unix time. None means when it is given back."""


def parse(data: bytes | None, path: str) -> Reclaims:
    if data is None:
        return {}
    try:
        document = json.loads(data)
        if document["version"] == FORMAT:
            return {name: None if until is None else float(until) for name, until in document["cards"].items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    fix = "Run `gpufleet node reclaim --release`, and reclaim the cards again."
    raise FleetError(f"{path} is damaged, or not of version {FORMAT}. {fix}")


def render(reclaims: Reclaims) -> bytes:
    return (json.dumps({"version": FORMAT, "cards": dict(reclaims)}, indent=1) + "\n").encode()


def in_force(reclaims: Reclaims, unix: float) -> dict[str, float | None]:
    return {name: until for name, until in reclaims.items() if until is None or until > unix}

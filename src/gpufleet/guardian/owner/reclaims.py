"""Cards that the owner has taken back. `gpufleet node reclaim` records them, and the guardian follows the record.

What the disk does not take is kept in /run. That outranks the disk, until the guardian has moved it there.
"""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import take_lock
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import (
    CONFIG,
    RECLAIMS,
    RUN_DIR,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import sealed, stored
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from .. import store

FORMAT = 1
UNSAVED = f"{RUN_DIR}/reclaims.json"
# Past any end that the command allows, and within what a date can show.
LATEST = 2**35
_FIX = "Run `gpufleet node reclaim --release`, and reclaim the cards again."

Reclaims = Mapping[str, float | None]
"""For a card's UUID or address: when it is lent again, in Unix time. None means when it is given back."""


def read(host: Host) -> Reclaims | None:
    """None if there is no record. Raises FleetError if there is one that cannot be read."""
    for path in (UNSAVED, RECLAIMS):
        if (found := sealed.read(host.path(path), FORMAT, _cards, _FIX)) is not None:
            return found
    return None


def record(host: Host, reclaims: Reclaims) -> str:
    """Call it under `lock`. Returns why the record will not outlast a reboot, or nothing if it will."""
    content = sealed.content(FORMAT, {"cards": dict(reclaims)})
    try:
        store.write_twice(host.path(RECLAIMS), content)
    except OSError as error:
        why = f"{RECLAIMS} cannot be written ({error.strerror})"
        try:
            store.write_twice(host.path(UNSAVED), content)
        except OSError as second:
            fix = "Free a little space under /run, and try again."
            raise FleetError(f"{why}, nor can {UNSAVED} ({second.strerror}). {fix}") from None
        return why
    store.remove_both(host.path(UNSAVED))
    return ""


def is_safe(host: Host) -> bool:
    """Whether the record is on the disk, twice."""
    return stored.is_twice(host.path(RECLAIMS)) and not is_unsaved(host)


def is_unsaved(host: Host) -> bool:
    return host.exists(UNSAVED) or host.exists(UNSAVED + stored.COPY)


@contextmanager
def lock(host: Host, seconds: float) -> Iterator[bool]:
    """For one change of the owner's files at a time. Yields whether it was had: any user could hold it for ever."""
    try:
        folder = os.open(host.path(CONFIG).parent, os.O_RDONLY)
    except FileNotFoundError:
        yield False
        return
    try:
        yield take_lock(folder, seconds, 0.02)
    finally:
        os.close(folder)


def in_force(reclaims: Reclaims, unix: float) -> dict[str, float | None]:
    return {name: until for name, until in reclaims.items() if until is None or until > unix}


def _cards(data: dict[str, Any]) -> Reclaims:
    cards: Reclaims = stored.shaped(data["cards"], {str: (None, int, float)})
    if not all(until is None or (math.isfinite(until) and 0 < until < LATEST) for until in cards.values()):
        raise ValueError("a time is out of range")
    return cards

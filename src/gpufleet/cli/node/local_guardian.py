"""What the commands that instruct this machine's guardian have in common."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import (
    CONFIG,
    STATUS,
    USERS,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.status import live_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import service_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import stored
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import find_gpus

from ...guardian.owner import reclaims

Card = Mapping[str, Any]
CHECK = "See `systemctl status gpufleet-guardian`."
ANSWER_SECONDS = 20
LOCK_SECONDS = MENDING_SECONDS = 3


def machine() -> Host:
    host = Host()
    if not any(map(host.exists, (CONFIG, CONFIG + stored.COPY, STATUS))):
        raise FleetError(
            "This machine has no guardian. Run this on a GPU node, or make it one: `gpufleet node install`."
        )
    return host


@contextmanager
def changing(host: Host) -> Iterator[None]:
    """One change at a time, so that neither of two is lost. But no other process can keep the owner waiting."""
    if os.geteuid() and not os.access(host.path(CONFIG).parent, os.W_OK):
        raise FleetError("This needs root. Run it with sudo. Nothing was changed.")
    with reclaims.lock(host, LOCK_SECONDS):
        yield


def status(host: Host) -> dict[str, Any] | None:
    """None unless the guardian runs. One that does has left files here, and mends a damaged status in a moment."""
    if host.exists(STATUS) or host.exists(USERS):
        wait_until(lambda: live_status(host), MENDING_SECONDS, 0.05)
    return live_status(host)


def cards(host: Host) -> list[Card]:
    """While the guardian is down, only their addresses are known. It knows little of those in vfio mode."""
    found, followed = status(host), service_status.cards(host)
    known: list[Card] = list(found["cards"]) if found else []
    known = known or [{"address": gpu.address, "uuid": None, "pods": []} for gpu in find_gpus(host)]
    for place, card in enumerate(known):
        if (lent := followed.get(card["address"])) and lent["for_vms"]:
            reason = lent["withheld"] or card.get("reason", "")
            known[place] = {**card, "uuid": lent["uuid"], "state": "vfio", "reason": reason, "pods": lent["pods"]}
    return known


def select(known: list[Card], names: Iterable[str]) -> list[Card]:
    wanted = set(names)
    for name in sorted(wanted - {card[key] for card in known for key in ("address", "uuid")}):
        listed = ", ".join(f"{card['address']} ({card['uuid'] or 'UUID unknown'})" for card in known) or "none"
        raise FleetError(f"This machine has no card {name}. It has: {listed}. Nothing was changed.")
    return [card for card in known if wanted & {card["address"], card["uuid"]}]

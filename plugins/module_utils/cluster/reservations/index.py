"""The one object that sums up every reservation.

Admission reads it, since a policy cannot look a reservation up. Being one object, it is also the writers' lock.
"""

import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ...base.errors import Denied, FleetError
from ...base.waiting import wait_until
from ...kube.errors import ApiError, NotFound
from ..prerequisites import not_set_up
from ..store import CONFIG_MAPS, Store, retrying
from .reservation import PATH, Reservation, oldest_first

NAME = "gpufleet-reservations"
# Admission refuses a reservation of this name, and tells which revision it has seen.
PROBE = "gpufleet-admission-probe"
# The other keys are a reservation's name, for its namespaces, and UUID.NODE, for that card's reservation.
FORMAT, REVISION, LOCK = "_version", "_revision", "_lock"
# A lock that has stood this long is a dead writer's. Each waiter times it, so that no two clocks are compared.
ABANDONED_SECONDS = 15.0
_PATIENCE = 60


def read(store: Store) -> list[Reservation]:
    """Oldest first."""
    with suppress(NotFound):
        return oldest_first(store.api.list(PATH))
    raise not_set_up("reservations")


def synchronise(store: Store) -> int:
    """Make the index follow the reservations, and return its revision."""
    return _write(store, lambda lock: lock)[0]


def publish(store: Store) -> None:
    """Return once admission goes by the reservations as they are now."""
    revision = synchronise(store)

    def seen() -> bool:
        try:
            store.api.create(Reservation(PROBE).to_object(), dry_run=True)
        except ApiError as error:
            if found := re.search(r"index revision (\d+)", str(error)):
                return int(found[1]) >= revision
            if error.code in (0, 401):
                raise
        return False

    if not wait_until(seen, _PATIENCE, interval=0.05):
        fix = "Run the site playbook on the servers, and try again."
        raise FleetError(f"The API server does not enforce the reservations as they are stored. {fix}")


@contextmanager
def locked(store: Store) -> Iterator[None]:
    """Keeps other writers out between the check that a card is free and its reservation."""
    mine = secrets.token_hex(8)
    first_seen: dict[str, float] = {}

    def take(lock: str) -> str:
        age = time.monotonic() - first_seen.setdefault(lock, time.monotonic())
        return mine if not lock or age >= ABANDONED_SECONDS else lock

    if not wait_until(lambda: _write(store, take)[1] == mine, _PATIENCE, interval=0.1):
        raise Denied(409, "busy", "Too many changes to reservations are under way at once. Try again.")
    try:
        yield
    finally:
        with suppress(FleetError):  # The next writer takes it over.
            _write(store, lambda lock: "" if lock == mine else lock)


def _write(store: Store, next_lock: Callable[[str], str]) -> tuple[int, str]:
    def attempt() -> tuple[int, str]:
        # Read first: whoever changes a reservation after the listing changes the index too, and this write fails.
        found = store.api.get(CONFIG_MAPS, NAME)
        if not found:
            raise not_set_up("reservations")
        before = found.get("data", {})
        if before.get(FORMAT, "1") != "1":
            raise Denied(409, "newer_format", f"The ConfigMap {NAME} is of a later release. Upgrade gpufleet here.")
        entries = _entries(read(store))
        revision = int(before[REVISION]) if before.get(REVISION, "").isdecimal() else 0
        revision += entries != {key: value for key, value in before.items() if not key.startswith("_")}
        lock = next_lock(before.get(LOCK, ""))
        data = {**entries, FORMAT: "1", REVISION: str(revision), **({LOCK: lock} if lock else {})}
        if data != before:
            store.api.replace({**found, "data": data})
        return revision, lock

    return retrying(attempt)


def _entries(reservations: list[Reservation]) -> dict[str, str]:
    cards = {f"{card.uuid}.{card.node}": each.name for each in reversed(reservations) for card in each.cards}
    return {**{each.name: " ".join(each.namespaces) for each in reservations}, **cards}

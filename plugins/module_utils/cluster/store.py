"""The hub's state in the Kubernetes API. Every write is a compare-and-swap, so any number of processes may share it."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TypeVar

from ..base.errors import Denied
from ..kube.client import KubeClient
from ..kube.errors import Conflict
from ..kube.objects import config_map
from ..kube.paths import collection
from ..nodes.access import hub_settings
from ..nodes.names import GROUP, HUB, NAMESPACE, VERSION
from .policy import Object
from .principal import ADMIN
from .records import Owned, Record, User

R = TypeVar("R", bound=Record)
T = TypeVar("T")
CONFIG_MAPS = collection("v1", "ConfigMap", NAMESPACE)
_ATTEMPTS = 40


@dataclass(frozen=True)
class HubSettings:
    """How to reach the hub, and what a machine needs in order to join. None of it is secret.

    `cluster` holds k3s' `url`, `version` and `ca_hash`. `variables` are the operator's, for machines with no inventory.
    """

    addresses: list[str]
    pin: str
    cluster: dict[str, str]
    variables: dict[str, str]
    join_minutes: int

    @classmethod
    def from_object(cls, found: Object) -> HubSettings:
        try:
            return cls(**hub_settings.decode(found))
        except TypeError:
            raise Denied(503, "no_hub", hub_settings.NO_HUB) from None

    def to_object(self) -> Object:
        return config_map(NAMESPACE, HUB, hub_settings.encode(asdict(self)))


class Store:
    def __init__(self, api: KubeClient) -> None:
        self.api = api

    def settings(self) -> HubSettings:
        return HubSettings.from_object(self.api.get(CONFIG_MAPS, HUB) or {})

    def get(self, kind: type[R], name: str) -> R | None:
        found = self.api.get(_collection(kind), name)
        return kind.from_object(found) if found else None

    def list(self, kind: type[R]) -> list[R]:
        return [kind.from_object(found) for found in self.api.list(_collection(kind))]

    def owner_of(self, record: Owned) -> User | None:
        """None once that user is gone, whoever has their name now."""
        user = self.get(User, record.owner)
        return user if record.belongs_to(user) else None

    def first_admin(self) -> str:
        admins = sorted((user.created, user.name) for user in self.list(User) if user.role == ADMIN)
        if not admins:
            raise Denied(409, "no_admin", "The hub has no admin yet. Run the site playbook on the first server.")
        return admins[0][1]

    def save(self, record: R) -> R:
        """Create a new record, or replace one that was read. Raises Conflict if someone else came first."""
        write = self.api.replace if record.stored else self.api.create
        return record.from_object(write(record.to_object()))

    def delete(self, record: Record) -> bool:
        return self.api.delete(_collection(type(record)), record.name)


def retrying(attempt: Callable[[], T]) -> T:
    """Repeat a read, decide and write until nobody comes between."""
    for number in range(_ATTEMPTS):
        try:
            return attempt()
        except Conflict:
            time.sleep(random.uniform(0, min(0.02 * 2**number, 0.5)))
    raise Denied(409, "busy", "Too many changes are under way at once. Try again.")


def _collection(kind: type[Record]) -> str:
    return collection(f"{GROUP}/{VERSION}", kind.KIND, kind.IN_NAMESPACE)

"""What the cluster's admins ask of this node: its labels, the sharing ConfigMap and the reservations."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.reservations import reservation
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import names, settings
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from msgspec import convert, to_builtins

from .link import Watch


@dataclass(frozen=True)
class Reserved:
    name: str
    resource: str
    exclusive: bool = False


@dataclass(frozen=True)
class Desired:
    sharing: settings.Settings = field(default_factory=settings.Settings)
    revision: str = ""
    problem: str = ""
    """Why the ConfigMap cannot be used. `sharing` is then the last that could."""
    slicing_label: str | None = None
    mig_label: str | None = None
    reserved: Mapping[str, Reserved] = field(default_factory=dict)
    """By the card's UUID."""

    def record(self) -> dict[str, Any]:
        return dict(to_builtins(self), sharing=self.sharing.dump())

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return replace(convert(record, cls), sharing=settings.Settings.load(record["sharing"]))


class DesiredWatcher:
    def __init__(self, node: str, kubeconfig: Path, last: Desired, changed: Callable[[], None]) -> None:
        self.desired = self._draft = last
        self._node, self._changed = node, changed
        self._lock = threading.Lock()
        self._unheard = {"node", "sharing", "reservations"}
        self._watches = (
            Watch(kubeconfig, "/api/v1/nodes", f"metadata.name={node}", self._see_node),
            Watch(kubeconfig, settings.COLLECTION, f"metadata.name={names.CONFIG_MAP}", self._see_sharing),
            Watch(kubeconfig, reservation.PATH, "", self._see_reservations),
        )

    def start(self) -> None:
        for watch in self._watches:
            watch.start()

    def stop(self) -> None:
        for watch in self._watches:
            watch.stop()

    def look(self) -> None:
        for watch in self._watches:
            watch.look()

    def _see_node(self, nodes: list[Json] | None) -> None:
        """A Node that has been deleted says nothing, so it does not undo a layout."""
        if not nodes:
            self._update("node")
            return
        labels = nodes[0]["metadata"].get("labels") or {}
        slicing, mig = labels.get(names.SLICING_LABEL) or None, labels.get(names.MIG_LABEL) or None
        self._update("node", slicing_label=slicing, mig_label=mig)

    def _see_sharing(self, found: list[Json] | None) -> None:
        if found is None:
            self._update("sharing")
            return
        revision = found[0]["metadata"]["resourceVersion"] if found else ""
        try:
            sharing = settings.Settings.from_object(found[0] if found else None)
        except names.BadConfig as error:
            self._update("sharing", revision=revision, problem=str(error))
        else:
            self._update("sharing", revision=revision, problem="", sharing=sharing)

    def _see_reservations(self, found: list[Json] | None) -> None:
        if found is None:
            self._update("reservations")
            return
        cards = reservation.by_card(found, self._node)
        reserved = {uuid: Reserved(one.display_name, one.resource, one.exclusive) for uuid, one in cards.items()}
        self._update("reservations", reserved=reserved)

    def _update(self, source: str, **changes: Any) -> None:
        """At first it waits for all three: a label means something else without the ConfigMap that defines it."""
        with self._lock:
            self._unheard.discard(source)
            self._draft = replace(self._draft, **changes)
            if self._unheard or self._draft == self.desired:
                return
            self.desired = self._draft
        self._changed()
        self.look()

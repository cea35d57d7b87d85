"""Reservations of single cards."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import reservations
from fastapi import APIRouter
from pydantic import BaseModel

from ..auth.bearer import TheAdmin, TheStore
from .shapes import Asked

router = APIRouter(tags=["reservations"])


class Card(BaseModel):
    node: str
    uuid: str
    index: int | None
    name: str | None
    state: str
    pods: list[str]


class Reservation(BaseModel):
    name: str
    resource: str
    namespaces: list[str]
    exclusive: bool
    cards: list[Card]


class ReservationChange(Asked):
    gpus: list[str] | None = None
    namespaces: list[str] | None = None
    exclusive: bool | None = None


class Outcome(BaseModel):
    changed: bool
    changes: list[str]
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    warnings: list[str]


@router.get("/reservations", response_model=list[Reservation])
def list_reservations(store: TheStore, caller: TheAdmin) -> Any:
    return reservations.listing(store, caller)


@router.put("/reservations/{name}", response_model=Outcome)
def set_reservation(
    name: str, body: ReservationChange, store: TheStore, caller: TheAdmin, dry_run: bool = False
) -> Any:
    """Each GPU is NODE:INDEX, NODE:UUID or NODE:PCI-ADDRESS. A field that is left out stays as it is."""
    return reservations.put(store, caller, name, body.gpus, body.namespaces, body.exclusive, dry_run=dry_run)


@router.delete("/reservations/{name}", response_model=Outcome)
def delete_reservation(name: str, store: TheStore, caller: TheAdmin, dry_run: bool = False) -> Any:
    """Claimants that run are left to finish."""
    return reservations.delete(store, caller, name, dry_run=dry_run)

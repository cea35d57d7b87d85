"""The Kubernetes API in plain dictionaries, with failures that people can read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2
from lightkube import ApiError, Client
from lightkube.generic_resource import GenericGlobalResource, GenericNamespacedResource, create_api_info
from lightkube.types import PatchType

from ..base.errors import FleetError
from .rest import Json as Object


class ClusterError(FleetError):
    """`status` is the API server's answer, or 0 if there was none."""

    def __init__(self, status: int, message: str) -> None:
        self.status = status
        super().__init__(message)


class Conflict(ClusterError):
    """Someone else created, changed or deleted the object since it was read."""


class Place(NamedTuple):
    """Where objects of one kind are."""

    api_version: str
    kind: str
    namespace: str | None = None

    @classmethod
    def of(cls, found: Object) -> Place:
        return cls(found["apiVersion"], found["kind"], found["metadata"].get("namespace"))


NODES = Place("v1", "Node")
SYSTEM_SECRETS = Place("v1", "Secret", "kube-system")


class Api:
    def __init__(self, client: Client) -> None:
        self._client: Any = client

    def get(self, place: Place, name: str) -> Object | None:
        try:
            with _explained():
                return dict(self._client.get(_resource(place), quote(name, safe=""), namespace=place.namespace))
        except ClusterError as error:
            if error.status != 404:
                raise
        return None

    def list(self, place: Place) -> list[Object]:
        with _explained():
            return [dict(found) for found in self._client.list(_resource(place), namespace=place.namespace)]

    def create(self, wanted: Object, dry_run: bool = False) -> Object:
        with _explained():
            return dict(self._client.create(_resource(Place.of(wanted))(wanted), dry_run=dry_run))

    def replace(self, wanted: Object) -> Object:
        with _explained(conflicts=(404, 409)):
            return dict(self._client.replace(_resource(Place.of(wanted))(wanted)))

    def touch_status(self, place: Place, name: str) -> Object:
        """An empty write to the status, which admission may fill in."""
        status = type(
            "Status", (_resource(place),), {"_api_info": replace(_resource(place)._api_info, action="status")}
        )
        with _explained(conflicts=(404, 409)):
            return dict(self._client.patch(status, name, {}, namespace=place.namespace, patch_type=PatchType.MERGE))

    def apply(self, wanted: Object) -> None:
        with _explained():
            self._client.apply(_resource(Place.of(wanted))(wanted), force=True)

    def delete(self, place: Place, name: str) -> bool:
        """Whether it was there."""
        with suppress(Conflict), _explained(conflicts=(404,)):
            self._client.delete(_resource(place), quote(name, safe=""), namespace=place.namespace)
            return True
        return False


@cache
def _resource(place: Place) -> Any:
    """Not through lightkube's registry, where a core kind would clash with its typed class."""
    group, _, version = place.api_version.rpartition("/")
    singular = place.kind.lower()
    plural = f"{singular[:-1]}ies" if singular.endswith("y") else singular + ("es" if singular.endswith("s") else "s")
    base = GenericNamespacedResource if place.namespace else GenericGlobalResource
    return type(place.kind, (base,), {"_api_info": create_api_info(group, version, place.kind, plural)})


@contextmanager
def _explained(conflicts: tuple[int, ...] = (409,)) -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPStatusError as error:
        status = error.response.status_code
        reason = error.status.message if isinstance(error, ApiError) else error.response.reason_phrase
        failure = Conflict if status in conflicts else ClusterError
        raise failure(status, f"The Kubernetes API answered {status}: {reason}") from None
    except httpx2.HTTPError as error:
        raise ClusterError(0, f"The Kubernetes API does not answer ({error}). Check that k3s runs.") from None

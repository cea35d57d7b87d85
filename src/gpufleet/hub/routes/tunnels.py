"""The tunnel's endpoint, and the list of nodes for an administrator's inventory."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import ADMIN, Registration
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import directory
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import CONFIG_MAPS, Store
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.tunnel_layout import REPORTS
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.tunnels import Reports
from fastapi import APIRouter
from pydantic import BaseModel

from ..callers import TheCaller, TheStore

router = APIRouter(tags=["tunnel"])


class Endpoint(BaseModel):
    """Both keys are public ones. The hub service cannot read their private halves."""

    port: int
    host_key: str
    admin_key: str


class Directory(BaseModel):
    addresses: list[str]
    endpoint: Endpoint
    nodes: list[dict[str, Any]]


@router.get("/tunnel", response_model=Endpoint)
def describe_endpoint(store: TheStore, caller: TheCaller) -> Any:
    """The tunnel endpoint's port and public keys."""
    return _reports(store).endpoint()


@router.get("/directory", response_model=Directory)
def list_directory(store: TheStore, caller: TheCaller) -> Any:
    """Every registered node, with what an admin needs in order to reach it."""
    caller.require(ADMIN)
    registrations = [registration.stored for registration in store.list(Registration)]
    return directory.assemble(store.settings().addresses, registrations, store.api.list(NODES), _reports(store))


def _reports(store: Store) -> Reports:
    return Reports((store.api.get(CONFIG_MAPS, REPORTS) or {}).get("data") or {})

"""Registering a machine, and removing it."""

import time
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import NODE
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import (
    bootstrap,
    enrolment,
    registrations,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from fastapi import APIRouter, Request
from pydantic import BaseModel

from gpufleet import __version__

from ..callers import TheCaller, TheNode, TheStore, TheToken, source
from .shapes import Asked

router = APIRouter(tags=["registrations"])


class Cluster(BaseModel):
    """`nodes` holds the caller's own name if it has a Node, and no other."""

    url: str
    version: str
    ca_hash: str
    nodes: list[str]
    restored: str = ""


class Hub(BaseModel):
    version: str
    time: float
    addresses: list[str]
    pin: str
    cluster: Cluster
    variables: dict[str, str]


class Preview(Hub):
    name: str
    owner: str


class Volume(BaseModel):
    """`size` is what the claim asked for, and `path` is on the node."""

    namespace: str
    claim: str
    size: str
    path: str


class Registration(BaseModel):
    name: str
    owner: str
    lent: bool
    created: str
    variables: dict[str, Any]
    removing: bool
    tunnel_port: int
    tunnel_key: str
    host_key: str
    remote_admin: bool


class Redeemed(Registration):
    bootstrap_token: str


class Removal(BaseModel):
    changed: bool


class Machine(Asked):
    name: str
    machine_key: str = ""


class Joiner(Machine):
    join: bool = True


class Facts(Asked):
    tunnel_key: str | None = None
    host_key: str | None = None
    remote_admin: bool | None = None


@router.get("/hub", response_model=Hub)
def describe_hub(store: TheStore, caller: TheCaller) -> Any:
    """The hub's addresses, version and settings."""
    return _describe(store, caller.name if caller.role == NODE else "")


@router.post("/registrations/preview", response_model=Preview)
def preview(body: Machine, store: TheStore, token: TheToken) -> Any:
    """Check a registration token, given as the bearer, and a name. Nothing is used up."""
    enrolment.preview(store, token, body.name, body.machine_key)
    return {**_describe(store, body.name), "name": body.name, "owner": token.owner}


@router.post("/registrations", status_code=201, response_model=Redeemed)
def redeem(body: Joiner, request: Request, store: TheStore, token: TheToken) -> Any:
    """Bind a registration token, given as the bearer, to this machine. Only that machine may repeat it."""
    registration, join_token = enrolment.redeem(store, token, body.name, body.machine_key, body.join, source(request))
    request.app.state.joins_begun.set()
    return {**registration.public(), "bootstrap_token": join_token}


@router.get("/registrations", response_model=list[Registration])
def list_registrations(store: TheStore, caller: TheCaller) -> Any:
    """The registered machines that the caller may see."""
    return [registration.public() for registration in registrations.listing(store, caller)]


@router.get("/registrations/{name}", response_model=Registration)
def read_registration(node: TheNode) -> Any:
    """A machine's owner, variables and tunnel keys."""
    return node.public()


@router.patch("/registrations/{name}", response_model=Registration)
def update_registration(name: str, body: Facts, store: TheStore, caller: TheCaller) -> Any:
    """Set a machine's public keys, or whether it allows remote administration."""
    return registrations.update(store, caller, name, body.tunnel_key, body.host_key, body.remote_admin).public()


@router.delete("/registrations/{name}/bootstrap-token", status_code=204)
def end_join(node: TheNode, store: TheStore, caller: TheCaller) -> None:
    """End the join by deleting the machine's bootstrap token."""
    bootstrap.end(store, caller, node)


@router.get("/nodes/{name}/volumes", response_model=list[Volume])
def list_volumes(name: str, store: TheStore, caller: TheCaller) -> Any:
    """List the tenants' volumes on a node's own disk. Removing the node deletes none of them."""
    return registrations.volumes_on(store, caller, name)


@router.delete("/nodes/{name}", response_model=Removal)
def remove_node(name: str, store: TheStore, caller: TheCaller, release: bool = False) -> Any:
    """Drop the Node, its password, registration, tunnel key and port. An admin may also release the name."""
    return {"changed": registrations.remove(store, caller, name, release)}


def _describe(store: Store, name: str) -> dict[str, Any]:
    settings = store.settings()
    return {
        "version": __version__,
        "time": time.time(),
        "addresses": settings.addresses,
        "pin": settings.pin,
        "cluster": {**settings.cluster, "nodes": [name] if name and store.api.get(NODES, name) else []},
        "variables": settings.variables,
    }

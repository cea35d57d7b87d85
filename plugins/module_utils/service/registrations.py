"""Registering a machine, and what the hub then knows of it."""

from __future__ import annotations

import base64
import re
import time
from dataclasses import replace
from typing import Any, NotRequired, TypedDict, cast

from ..base.errors import Denied
from ..base.node_names import derive
from ..cluster.principal import NODE
from ..cluster.records import Registration
from ..cluster.registration import bootstrap, directory, enrolment
from ..cluster.registration.admin_ssh import AdminSsh
from ..cluster.store import retrying
from ..kube.paths import NODES
from ..nodes.access.tunnels import Endpoint, Reports
from ..version import VERSION
from .core import Context, no_such_node, use_case

_KEY_TYPES = "ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp(?:256|384|521)"


class HubCluster(TypedDict):
    """`nodes` holds the caller's own name if it has a Node, and no other."""

    url: str
    version: str
    ca_hash: str
    nodes: list[str]
    restored: NotRequired[str]


class Hub(TypedDict):
    version: str
    time: float
    addresses: list[str]
    pin: str
    cluster: HubCluster
    variables: dict[str, str]


class Preview(Hub):
    name: str
    owner: str


class RegistrationInfo(TypedDict):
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


class Redeemed(RegistrationInfo):
    bootstrap_token: str


@use_case("hub.read", "GET /hub")
def describe_hub(ctx: Context) -> Hub:
    """The hub's addresses, version and settings."""
    return _hub(ctx, ctx.principal.name if ctx.principal.role == NODE else "")


@use_case("registrations.create", "POST /registrations/preview")
def preview(ctx: Context, name: str, machine_key: str = "") -> Preview:
    """Check a registration token, given as the bearer, and a name. Nothing is used up."""
    assert ctx.principal.token
    enrolment.preview(ctx.store, ctx.principal.token, name, machine_key)
    return {**_hub(ctx, name), "name": name, "owner": ctx.principal.token.owner}


@use_case("registrations.create", "POST /registrations", status=201)
def redeem(ctx: Context, name: str, machine_key: str = "", join: bool = True) -> Redeemed:
    """Bind a registration token, given as the bearer, to this machine. Only that machine may repeat it."""
    assert ctx.principal.token
    made, join_token = enrolment.redeem(ctx.store, ctx.principal.token, name, machine_key, join, ctx.principal.source)
    return {**_info(made), "bootstrap_token": join_token}


@use_case("nodes.read", "GET /registrations")
def listing(ctx: Context) -> list[RegistrationInfo]:
    """The registered machines that the caller may see."""
    return [_info(each) for each in ctx.store.list(Registration) if ctx.may("nodes.read", each)]


@use_case("nodes.read", "GET /registrations/{name}")
def read(ctx: Context, name: str) -> RegistrationInfo:
    """A machine's owner, variables and tunnel keys."""
    return _info(find(ctx, name))


@use_case("registrations.change", "PATCH /registrations/{name}")
def update(
    ctx: Context,
    name: str,
    tunnel_key: str | None = None,
    host_key: str | None = None,
    remote_admin: bool | None = None,
) -> RegistrationInfo:
    """Set a machine's public keys, or whether it allows remote administration. Its owner does so on the machine."""
    given: dict[str, Any] = {
        "tunnel_key": tunnel_key and _public_key(tunnel_key, "tunnel_key"),
        "host_key": host_key and _public_key(host_key, "host_key"),
        "remote_admin": remote_admin,
    }
    if not ctx.may("registrations.set_keys"):
        raise Denied(403, "forbidden", f"That is set on {name} itself, by `sudo gpufleet node install`.")

    def attempt() -> Registration:
        found = find(ctx, name)
        if found.removing:
            raise no_such_node(name)
        changes = {key: value for key, value in given.items() if value not in (None, getattr(found, key))}
        # Whoever names another node's key could keep that node's tunnel from opening.
        if (key := changes.get("tunnel_key")) and any(each.tunnel_key == key for each in ctx.store.list(Registration)):
            raise Denied(409, "key_in_use", "Another node has that tunnel key. Make a new one on this machine.")
        if changes:
            found = ctx.store.save(replace(found, **changes))
            ctx.audit("node.update", name, **changes)
        return found

    return _info(retrying(attempt))


@use_case("registrations.change", "DELETE /registrations/{name}/bootstrap-token")
def end_join(ctx: Context, name: str) -> None:
    """End the join by deleting the machine's bootstrap token."""
    bootstrap.end(ctx.store, ctx.principal, find(ctx, name))


@use_case("hub.read", "GET /tunnel")
def tunnel_endpoint(ctx: Context) -> Endpoint:
    """The tunnel endpoint's port and public keys. The hub service cannot read their private halves."""
    return Reports.read(ctx.api).endpoint()


@use_case("directory.read", "GET /directory")
def read_directory(ctx: Context) -> directory.Directory:
    """Every registered node, with what an admin needs in order to reach it."""
    return directory.read(ctx.api)


@use_case("directory.read")
def fetch_admin_key(ctx: Context, files: AdminSsh) -> None:
    """The hub service does not hold the administrators' private key."""
    files.fetch_key(ctx.api)


def find(ctx: Context, name: str) -> Registration:
    """Another's node reads as missing."""
    found = ctx.store.get(Registration, name) if name == derive(name) else None
    if not found or not ctx.may("nodes.read", found):
        raise no_such_node(name)
    return found


def _hub(ctx: Context, name: str) -> Hub:
    settings = ctx.store.settings()
    cluster = {key: settings.cluster.get(key, "") for key in ("url", "version", "ca_hash", "restored")}
    nodes = [name] if name and ctx.api.get(NODES, name) else []
    return Hub(
        version=VERSION,
        time=time.time(),
        addresses=settings.addresses,
        pin=settings.pin,
        cluster=cast(HubCluster, {**cluster, "nodes": nodes}),
        variables=settings.variables,
    )


def _info(registration: Registration) -> RegistrationInfo:
    return cast(RegistrationInfo, registration.pick(*RegistrationInfo.__annotations__))


def _public_key(text: str, field: str) -> str:
    """Type and key alone. It ends up in authorized_keys and known_hosts, where anything more would be an order."""
    match = re.fullmatch(
        rf"({_KEY_TYPES}) ((?:[A-Za-z0-9+/]{{4}}){{12,360}}(?:[A-Za-z0-9+/=]{{4}})?)( .*)?", text.strip()
    )
    try:
        blob = base64.b64decode(match[2], validate=True) if match else b""
    except ValueError:
        blob = b""
    if not match or not blob.startswith(len(match[1]).to_bytes(4, "big") + match[1].encode()):
        raise Denied(422, "bad_key", f"{field} is no SSH public key. Give one line, such as `ssh-ed25519 AAAA...`.")
    return f"{match[1]} {base64.b64encode(blob).decode()}"

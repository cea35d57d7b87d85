"""The admins' own SSH keys. Only a kubeconfig can allow one, since the hub must have no way to become root."""

from __future__ import annotations

import base64
from datetime import timedelta
from typing import TypedDict

from ...base.errors import Denied
from ...cluster.identity import ssh_access
from ...cluster.identity.ssh_access import Access, OwnKey
from ...cluster.principal import ADMIN
from ...cluster.records import timestamp
from ...nodes.access import credentials
from ...nodes.access.ssh_keys import is_public
from ...nodes.access.tunnel_layout import KEYS_PATH
from ...nodes.access.tunnels import NO_ENDPOINT, NoEndpoint
from ..core import Context, use_case
from . import users

DEFAULT_TTL, LONGEST = "90d", timedelta(days=365)


class SshKey(TypedDict):
    user: str
    key: str
    expires: str


class SshKeys(TypedDict):
    """`shared` is whether the admins' shared key works from other machines than the servers."""

    shared: bool
    keys: list[SshKey]


@use_case("users.manage", "GET /ssh-keys")
def listing(ctx: Context) -> SshKeys:
    """The SSH keys with which admins can log in to nodes."""
    access, now = ssh_access.read(ctx.api), timestamp()
    return SshKeys(shared=access.shared, keys=[_info(own) for own in access.keys if own.expires > now])


@use_case("users.manage")
def allow(ctx: Context, name: str, key: str, ttl: str = DEFAULT_TTL) -> SshKey:
    """Allowing a key again gives it a new end."""
    user, key = users.find(ctx, name), checked_key(key)
    expires = timestamp(credentials.lifetime(ttl, "key", LONGEST))
    if user.role != ADMIN or user.disabled:
        raise Denied(409, "no_admin", f"{user.name} is no admin, or is disabled. See `gpufleet user set`.")
    if not (secret := ctx.api.get(KEYS_PATH)):
        raise NoEndpoint(NO_ENDPOINT)
    certificate = ssh_access.certify(
        base64.b64decode(secret["data"]["admin_key"]), user.name, key, timestamp(), expires
    )
    new = OwnKey(user.name, user.identity, key, certificate, expires)

    def change(access: Access) -> Access:
        for own in access.keys:
            if own.key == key and own.user != user.name:
                raise Denied(409, "key_in_use", f"That key is {own.user}'s. Each admin needs their own.")
        return access._replace(keys=(*(own for own in access.keys if own.key != key), new))

    ssh_access.edit(ctx.api, change)
    ctx.audit("ssh.allow", user.name, key=key, expires=expires)
    return _info(new)


@use_case("users.manage")
def revoke(ctx: Context, name: str) -> bool:
    """All of that user's. Says whether they had any."""
    name = credentials.user_name(name)
    had = ssh_access.edit(ctx.api, lambda now: now._replace(keys=tuple(own for own in now.keys if own.user != name)))
    if had:
        ctx.audit("ssh.revoke", name)
    return had


@use_case("users.manage")
def share(ctx: Context, shared: bool) -> bool:
    """Says whether that is a change."""
    if changed := ssh_access.edit(ctx.api, lambda access: access._replace(shared=shared)):
        ctx.audit("ssh.share", "admins", shared=shared)
    return changed


def checked_key(typed: str) -> str:
    """Without its comment. What was typed is not repeated, since it may be the private half."""
    if not is_public(key := " ".join(typed.split()[:2])):
        raise Denied(
            422, "bad_key", "That is no public Ed25519 key. Give the line that `gpufleet user ssh key` prints."
        )
    return key


def _info(own: OwnKey) -> SshKey:
    return SshKey(user=own.user, key=own.key, expires=own.expires)

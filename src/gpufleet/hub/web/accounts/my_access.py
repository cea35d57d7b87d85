"""My access: the visitor's pools, how to use kubectl in them, and their keys."""

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import account, invitation, users
from fastapi import APIRouter, Request, Response

from ...auth import PageContext
from ...auth.browser import TheFields
from ..rendering import go, page
from .my_nodes import first_commands

router = APIRouter()


@router.get("/my-access")
def my_access(request: Request, ctx: PageContext) -> Response:
    mine = [pool for pool in pools.listing(ctx) if pool["name"] in ctx.principal.pools]
    return page(
        request,
        "my_access",
        me=account.read(ctx),
        pools=mine,
        kubectl_commands=invitation.KUBECTL_COMMANDS,
        **first_commands(ctx),
    )


@router.get("/people/{name}/keys/{key_id}/revoke")
def revoke_form(name: str, key_id: str, request: Request, ctx: PageContext) -> Response:
    user = users.find(ctx, name, "keys.revoke")
    if key_id not in user.keys:
        raise Denied(404, "not_found", f"{user.name} has no such key. It may have been revoked.")
    last = users.is_last_way_in(ctx.store, user, key_id)
    return page(request, "key_revoke", user=users.info(user), key_id=key_id, last=last)


@router.post("/people/{name}/keys/{key_id}/revoke")
def revoke(name: str, key_id: str, request: Request, ctx: PageContext, fields: TheFields) -> Response:
    try:
        users.revoke_key(ctx, name, key_id, force=bool(fields.one("force")))
    except Denied as refusal:
        if refusal.code != "last_admin_key":
            raise
        user, error = users.info(users.find(ctx, name)), "Tick the box to go ahead. Nothing was changed."
        return page(request, "key_revoke", 409, user=user, key_id=key_id, last=True, error=error)
    if name != ctx.principal.name:
        return go(request, "/people", f"The key {key_id} of {name} is revoked.")
    return go(request, "/sign-in" if key_id == ctx.principal.key_id else "/my-access", f"The key {key_id} is revoked.")

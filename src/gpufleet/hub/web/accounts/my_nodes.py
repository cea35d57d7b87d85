"""My nodes: the machines that the visitor owns, with pause and resume."""

from functools import partial
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.service import nodes, tokens
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import invitation
from fastapi import APIRouter, Request, Response

from ...auth import PageContext
from ...auth.browser import TheFields
from ..paging import Pager
from ..rendering import go, local, page, with_query

router = APIRouter()
# Each node on a page costs four requests to the API server.
_PAGE = 10
_ENDED_TOKENS = 10


@router.get("/my-nodes")
def my_nodes(request: Request, ctx: PageContext) -> Response:
    names = [each.name for each in ctx.store.list(Registration) if ctx.principal.owns(each)]
    pager = Pager.of(request.query_params.get("page"), _PAGE, len(names))
    own = tokens.listing(ctx, ctx.principal.name)[::-1] if ctx.may("tokens.manage") else []
    ended = [token for token in own if token["state"] != "active"]
    return page(
        request,
        "my_nodes",
        nodes=[nodes.read(ctx, name) for name in pager.cut(names)],
        pager=pager,
        opened=request.query_params.get("open"),
        link=partial(with_query, "/my-nodes"),
        holder=holds.ADMIN if ctx.may("nodes.override") else holds.OWNER,
        tokens=[token for token in own if token["state"] == "active"] + ended[:_ENDED_TOKENS],
        older_tokens=len(ended[_ENDED_TOKENS:]),
        **first_commands(ctx),
    )


@router.post("/nodes/{name}/pause")
def pause(name: str, request: Request, ctx: PageContext, fields: TheFields) -> Response:
    """A notice outlasts the state, so it tells only what was done. The page tells how the node is."""
    done = nodes.pause(ctx, name, fields.one("reason"))["changed"]
    return go(
        request, local(fields.one("back"), "/my-nodes"), f"You {'have' if done else 'had already'} paused {name}."
    )


@router.post("/nodes/{name}/resume")
def resume(name: str, request: Request, ctx: PageContext, fields: TheFields) -> Response:
    done = nodes.resume(ctx, name, fields.one("holder") or None)
    what = f"the {done['holder']} hold" if fields.one("holder") else "your pause"
    note = (
        f"You have lifted {what} of {name}."
        if done["changed"]
        else f"Nothing was changed: {what} of {name} did not stand."
    )
    if others := [hold["holder"] for hold in done["node"]["holds"]]:
        note += f" That does not end the hold of {' and '.join(others)}."
    return go(request, local(fields.one("back"), "/my-nodes"), note)


def first_commands(ctx: Context) -> dict[str, Any]:
    """Those that install `gpufleet`, and log in."""
    settings, option = ctx.store.settings(), " --sso" if ctx.principal.user and ctx.principal.user.subject else ""
    hub = credentials.Credential(credentials.KEY, "", "", settings.pin, tuple(settings.addresses))
    return {"install_command": invitation.install_command(hub), "login_command": invitation.login_command(hub) + option}

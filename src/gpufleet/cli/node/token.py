"""`gpufleet node token`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.service import tokens

from ..common.access import KubeconfigOption, checked_id, connect
from ..common.output import Format, FormatOption, emit, say, show, table

app = typer.Typer(help="Make the tokens with which machines join.")


@app.command()
def create(
    ttl: Annotated[
        str, typer.Option(metavar="TIME", help="How long it lasts, such as 90m or 7d.")
    ] = tokens.DEFAULT_TTL,
    description: Annotated[str, typer.Option(metavar="TEXT", help="A note for the list.")] = "",
    owner: Annotated[str, typer.Option(metavar="USER", help="For admins: whose the machine will be.")] = "",
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Make a token with which one machine can join. It is shown only now."""
    token = tokens.create(connect(kubeconfig), owner, ttl, description)
    say(f"Token {token['id']} lets one machine join as {token['owner']}'s, until {token['expires']}.")
    say("It is shown only now. Paste it when `sudo gpufleet node install` asks for it.\n")
    emit(token, output, lambda: show(token["token"]))


@app.command("list")
def list_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List your tokens, or for an admin everyone's: active, used, expired or revoked."""
    found = tokens.listing(connect(kubeconfig))
    emit({"tokens": found}, output, lambda: _show(found))


@app.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="As `gpufleet node token list` shows it.")],
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Revoke a token. A machine that has joined with it stays."""
    token_id = checked_id(token_id, "ID", "gpufleet node token list")
    token = tokens.revoke(connect(kubeconfig), token_id)
    say(f"Token {token_id} is revoked.")
    if node := token["node"]:
        say(f"{node} has already used it, and stays registered. To remove that node: `gpufleet node delete {node}`.")


def _show(found: Sequence[Mapping[str, Any]]) -> None:
    keys = ("id", "owner", "state", "node", "created", "expires", "description")
    if found:
        table([key.upper() for key in keys], ([token[key] or "-" for key in keys] for token in found))
    else:
        say("There are no tokens. Make one with `gpufleet node token create`.")

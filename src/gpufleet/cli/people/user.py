"""`gpufleet user`."""

from enum import StrEnum
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.credentials import parse_key
from ansible_collections.gpufleet.core.plugins.module_utils.service import invitation, users

from ..common.access import KubeconfigOption, checked_id, connect
from ..common.output import Format, FormatOption, emit, say, show, table

app = typer.Typer(help="Invite people to the hub, or remove them.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The user's name.", show_default=False)]


class Role(StrEnum):
    OWNER = "owner"
    ADMIN = "admin"


@app.command()
def add(
    name: Name,
    role: Annotated[Role, typer.Option(case_sensitive=False, help="An owner sees only their own nodes.")] = Role.OWNER,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Add a user, and print their invitation."""
    _invite(users.add(connect(kubeconfig), name, role.value), output)


@app.command()
def invite(name: Name, kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """Print another invitation for a user, with a new access key.

    Their earlier keys stay valid until you revoke them.
    """
    _invite(users.add_key(connect(kubeconfig), name), output)


@app.command("list")
def list_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List the users, with the ids of their access keys."""
    found = users.listing(connect(kubeconfig))
    rows = [[u["name"], u["role"], u["created"], ",".join(key["id"] for key in u["keys"]) or "-"] for u in found]
    emit({"users": found}, output, lambda: table(("NAME", "ROLE", "CREATED", "KEYS"), rows))


@app.command()
def revoke(
    name: Name,
    key_id: Annotated[str, typer.Argument(metavar="KEY_ID", help="As `gpufleet user list` shows it.")],
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Revoke one of a user's access keys. Their nodes stay."""
    key_id = checked_id(key_id, "KEY_ID", "gpufleet user list")
    users.revoke_key(connect(kubeconfig), name, key_id)
    say(f"The key {key_id} is revoked.")


@app.command()
def remove(name: Name, kubeconfig: KubeconfigOption = None) -> None:
    """Remove a user, with their access keys and unused tokens.

    A user who still owns nodes is not removed.
    """
    users.remove(connect(kubeconfig), name)
    say(f"{name} is removed.")


def _invite(user: users.UserWithKey, output: Format) -> None:
    key = parse_key(user["key"])
    commands = {"install_command": invitation.install_command(key), "login_command": invitation.login_command(key)}
    say(f"Send this to {user['name']} privately. It holds their access key, which is never shown again.\n")
    emit({**user, **commands, "invitation": invitation.text(key)}, output, lambda: show(invitation.text(key)))

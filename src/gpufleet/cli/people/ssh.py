"""`gpufleet user ssh`."""

from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration.admin_ssh import AdminSsh
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnels import REPORT_SECONDS
from ansible_collections.gpufleet.core.plugins.module_utils.service import registrations
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import ssh_keys

from ..common.access import KubeconfigOption, connect
from ..common.options import Switch
from ..common.output import Format, FormatOption, emit, say, show, table

app = typer.Typer(
    help="Give each admin an SSH key of their own for the nodes.", no_args_is_help=True, rich_markup_mode=None
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The admin.", show_default=False)]
SOON = f"The servers follow within {REPORT_SECONDS} seconds."


@app.command()
def key(kubeconfig: KubeconfigOption = None) -> None:
    """Print the public half of your key on this machine, which is made if need be."""
    show(AdminSsh(registrations.read_directory(connect(kubeconfig))).own_public_key())
    say("Someone with the cluster's kubeconfig allows it with `gpufleet user ssh allow YOUR_NAME 'THAT LINE'`.")


@app.command()
def allow(
    name: Name,
    public_key: Annotated[
        str | None, typer.Argument(metavar="KEY", help="As `gpufleet user ssh key` prints it. Default: your own here.")
    ] = None,
    ttl: Annotated[str, typer.Option(metavar="TIME", help="How long it works. At most 365d.")] = ssh_keys.DEFAULT_TTL,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Let an admin's key log in as root to the nodes that allow it. This needs a kubeconfig."""
    session = connect(kubeconfig)
    if public_key is None:
        public_key = AdminSsh(registrations.read_directory(session)).own_public_key()
    allowed = ssh_keys.allow(session, name, public_key, ttl)
    say(f"That key of {allowed['user']} works until {allowed['expires']}. {SOON}")


@app.command("list")
def list_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List the keys that are allowed."""
    found = ssh_keys.listing(connect(kubeconfig))
    rows = [[each["user"], each["expires"], each["key"]] for each in found["keys"]]
    rows += [["(all admins)", "never", "the shared key"]] * found["shared"]
    emit(found, output, lambda: table(("USER", "ENDS", "KEY"), rows))


@app.command()
def revoke(name: Name, kubeconfig: KubeconfigOption = None) -> None:
    """End all of an admin's SSH keys. This needs a kubeconfig, and cuts every login that is open."""
    had = ssh_keys.revoke(connect(kubeconfig), name)
    say(f"The SSH keys of {name} are revoked. {SOON}" if had else f"{name} has no SSH key. Nothing was changed.")


@app.command()
def shared(
    choice: Annotated[Switch, typer.Argument(metavar="on|off", case_sensitive=False, show_default=False)],
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Choose whether the admins' shared key works from other machines than the servers.

    This needs a kubeconfig. `off` cuts every login that is open.
    """
    changed = ssh_keys.share(connect(kubeconfig), choice is Switch.ON)
    say(f"The shared key is {choice}. {SOON if changed else 'Nothing was changed.'}")

"""`gpufleet user`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import with_article
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import listed
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import parse_key
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Session
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import (
    invitation,
    shared_credentials,
    ssh_keys,
    users,
)
from ansible_collections.gpufleet.core.plugins.module_utils.service.people.shared_credentials import SharedCredential
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import jobs, vms

from ..common import prompts
from ..common.access import KubeconfigOption, checked_id, connect
from ..common.options import DryRunOption
from ..common.outcomes import split
from ..common.output import Format, FormatOption, emit, say, show, table
from . import ssh

app = typer.Typer(help="Invite people to the hub, put them in pools, or remove them.")
app.add_typer(ssh.app, name="ssh")


class Role(StrEnum):
    OWNER = "owner"
    ADMIN = "admin"
    VIEWER = "viewer"
    MEMBER = "member"


Name = Annotated[str, typer.Argument(metavar="NAME", help="The user's name.", show_default=False)]
RoleOption = Annotated[
    Role | None,
    typer.Option(
        case_sensitive=False,
        help="A member uses their pools. An owner also lends machines. A viewer sees the whole fleet.",
    ),
]
PoolsOption = Annotated[
    list[str] | None, typer.Option("--pool", metavar="POOL", help="A pool in which they may run work. Repeatable.")
]
TtlOption = Annotated[str, typer.Option(metavar="TIME", help="How long the key works, such as 90d. At most 730d.")]


@app.command()
def add(
    name: Name,
    role: RoleOption = None,
    pool: PoolsOption = None,
    ttl: TtlOption = users.DEFAULT_TTL,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Add a user, and print their invitation.

    Without --role, a user with a pool is a member, and any other an owner.
    """
    _invite(users.add(connect(kubeconfig), name, role.value if role else "", split(pool), ttl), output)


@app.command()
def invite(
    name: Name,
    ttl: TtlOption = users.DEFAULT_TTL,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Print another invitation for a user, with a new access key.

    Their earlier keys stay valid until they end or you revoke them.
    """
    _invite(users.add_key(connect(kubeconfig), name, ttl), output)


@app.command("list")
def list_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List the users, with their pools, the ids of their access keys, and the day on which the last one ends."""
    found = users.listing(connect(kubeconfig))
    rows = [
        [
            *(user["name"], user["role"], user["created"], ",".join(key["id"] for key in user["keys"]) or "-"),
            max(
                (key.get("expires", "never")[:10] for key in user["keys"]),
                default="disabled" if user.get("disabled") else "-",
            ),
            ",".join(user.get("pools", ())) or "-",
        ]
        for user in found
    ]
    emit({"users": found}, output, lambda: table(("NAME", "ROLE", "CREATED", "KEYS", "UNTIL", "POOLS"), rows))


@app.command("set")
def set_(
    name: Name,
    role: RoleOption = None,
    pool: PoolsOption = None,
    no_pools: Annotated[bool, typer.Option("--no-pools", help="Take them out of every pool.")] = False,
    disabled: Annotated[
        bool | None,
        typer.Option(
            "--disable/--enable", help="Disabling revokes all their keys. Their nodes stay.", show_default=False
        ),
    ] = None,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Change a user's role or pools, or shut them out. --pool replaces their whole list."""
    if pool and no_pools:
        raise typer.BadParameter("Give only one of them.", param_hint="--pool and --no-pools")
    if not (role or pool or no_pools or disabled is not None):
        raise typer.BadParameter("Give --role, --pool, --no-pools, --disable or --enable.")
    user = users.change(
        connect(kubeconfig), name, role.value if role else None, [] if no_pools else split(pool), disabled
    )
    state = "disabled" if user["disabled"] else with_article(user["role"])
    emit(user, output, lambda: say(f"{user['name']} is {state}, in {', '.join(user['pools']) or 'no pool'}."))
    if not (user["disabled"] or user["keys"] or user["subject"]):
        say(f"They have no access key. Run `gpufleet user invite {user['name']}`.")


@app.command()
def revoke(
    name: Name,
    key_id: Annotated[str, typer.Argument(metavar="KEY_ID", help="As `gpufleet user list` shows it.")],
    force: Annotated[bool, typer.Option("--force", help="Even if no admin can then sign in.")] = False,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Revoke one of a user's access keys, with its sessions and kubectl tokens. Their nodes stay."""
    key_id = checked_id(key_id, "KEY_ID", "gpufleet user list")
    users.revoke_key(connect(kubeconfig), name, key_id, force)
    say(f"The key {key_id} is revoked.")


@app.command()
def remove(
    name: Name,
    rotate: Annotated[
        bool,
        typer.Option(
            "--rotate",
            help="Also retire the shared kubeconfigs that they could hold, and with --kubeconfig the SSH key.",
        ),
    ] = False,
    dry_run: DryRunOption = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Remove a user with all their own credentials, and name the shared ones that they could still hold.

    Their pools' work goes on. A user who still owns nodes is not removed: disable them with `gpufleet user set`.
    """
    session = connect(kubeconfig)
    held = shared_credentials.listing(session, name)
    users.remove(session, name, dry_run)
    say(f"{name} {'would be' if dry_run else 'is'} removed.{' They could still hold:' * bool(held)}")
    for each in held:
        say(f"- {each['description']}. {each['fix']}")
    _name_work(session, name.strip().lower())
    retired = [] if dry_run else [each for each in held if _retire(session, each, rotate)]
    left = [each for each in held if each not in retired]
    emit({"name": name.strip().lower(), "retired": retired, "shared_credentials": left}, output, lambda: None)


def _name_work(session: Session, user: str) -> None:
    running = [job["name"] for job in jobs.listing(session) if job["user"] == user and not job["finished"]]
    if running:
        say(f"Their jobs go on, until `gpufleet job cancel`: {listed(running)}")
    if rented := [vm["name"] for vm in vms.listing(session) if vm["user"] == user]:
        say(f"Their VMs stay, until `gpufleet vm delete`: {listed(rented)}")


def _retire(session: Session, held: SharedCredential, consent: bool) -> bool:
    def agreed(what: str) -> bool:
        question = f"Retire {what} now? It then fails for everyone who uses it."
        return consent or (sys.stdin.isatty() and prompts.agrees(question))

    pool = held["subject"]
    if held["kind"] == "pool-kubeconfig" and agreed(f"the shared kubeconfig of {pool}"):
        pools.retire_kubeconfig(session, pool, False, say)
        say(f"The shared kubeconfig of {pool} is retired. `gpufleet pool kubeconfig {pool}` makes a new one.")
    elif held["kind"] == "ssh-key" and session.direct and agreed("the admins' shared SSH key"):
        ssh_keys.share(session, False)
        say(f"The shared SSH key is off. {ssh.SOON} `gpufleet user ssh allow` gives an admin their own.")
    else:
        return False
    return True


def _invite(user: users.UserWithKey, output: Format) -> None:
    key, text = parse_key(user["key"]), invitation.text(user)
    commands = {"install_command": invitation.install_command(key), "login_command": invitation.login_command(key)}
    say(f"Send this to {user['name']} privately. It holds their access key, which is never shown again.\n")
    emit({**user, **commands, "invitation": text}, output, lambda: show(text))

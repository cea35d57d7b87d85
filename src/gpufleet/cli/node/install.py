"""`gpufleet node install`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s import disk
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.data import REJOIN
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.joining import must_join
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.ownership import is_ours
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.protection import settings as protection
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration import register
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration.membership import HUB_FILE
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import stored
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.names import SETTING, joined_name, node_name
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import parse_token

from ... import __version__
from ...api import Fleet, Result
from ..common import local_plan, prompts, variables
from ..common.options import DiffOption, DryRunOption, ExtraVarsOption, VerboseOption, YesOption
from ..common.output import Format, FormatOption, emit, say, show
from ..common.progress import run_here
from .prepare import REBOOT_SWITCHES
from .terms import Terms

app = typer.Typer()

TOKEN_VARIABLE = "GPUFLEET_TOKEN"
# What `-e` may not set, since the terms that the owner agrees to would then be untrue.
_OWN_OPTIONS = {
    **dict.fromkeys(("gpufleet_token", "node_registration_token"), "Use --token-file."),
    **dict.fromkeys((SETTING, "k3s_node_name"), "Use --name."),
    **dict.fromkeys(("gpufleet_remote_admin", "tunnel_remote_admin"), "Use --allow-remote-admin."),
    **dict.fromkeys(("gpufleet_lent", "node_registration_lent", "tunnel_lent"), "This command always lends."),
    **dict.fromkeys((REJOIN, "k3s_allow_rejoin"), "Use --rejoin."),
    **dict.fromkeys((disk.SETTING, "k3s_data_dir"), "Use --data-dir."),
    **dict.fromkeys(REBOOT_SWITCHES, "Use `gpufleet node prepare --reboot`."),
    **{f"{protection.ROLE}_{share}": f"Use --keep-{share}." for share in ("cpus", "memory", "disk")},
    **{f"{protection.ROLE}_{key}": f"Use `gpufleet node protect --{key}` afterwards." for key in ("allow", "block")},
}
# The roles' messages name variables, for which this command has options.
_AS_OPTIONS = {
    SETTING: "--name",
    f"{disk.SETTING}, or `gpufleet node install --data-dir`": "--data-dir",
    disk.SETTING: "--data-dir",
    f"set {REJOIN}=true": "add --rejoin",
    f"{REJOIN}=true": "--rejoin",
    **{
        wording: f"--keep-{share}"
        for share in ("cpus", "memory", "disk")
        for wording in (f"{protection.ROLE}_{share} or `gpufleet node protect --{share}`", f"--{share}")
    },
}


@dataclass(frozen=True, kw_only=True)
class Choices:
    """None keeps what an earlier install chose, or else the default."""

    name: str | None
    remote_admin: bool | None
    keep: Mapping[str, str | None]
    variables: Mapping[str, object]
    rejoin: bool = False
    data_dir: str = ""


# The usual error for an extra argument would repeat it, and it may be the token.
@app.command(context_settings={"allow_extra_args": True})
def install(
    context: typer.Context,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read the token from FILE, or with - from stdin.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The node's name. Default: from the hostname.")
    ] = None,
    remote_admin: Annotated[
        bool | None,
        typer.Option(
            "--allow-remote-admin/--no-remote-admin",
            help="Whether the cluster's admins may log in as root, through the tunnel. At first they may not.",
            show_default=False,
        ),
    ] = None,
    rejoin: Annotated[
        bool,
        typer.Option(
            "--rejoin", help="Leave an earlier cluster for the token's. Its pods end, and its volumes' data stays."
        ),
    ] = False,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep images and volumes in DIR/gpufleet, on another disk.")
    ] = None,
    keep_cpus: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="How many CPUs no job runs on. Default: a quarter.")
    ] = None,
    keep_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Memory that jobs cannot take, as 8G. Default: a quarter.")
    ] = None,
    keep_disk: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Disk space that stays free. Default: up to a tenth.")
    ] = None,
    extra_vars: ExtraVarsOption = None,
    dry_run: DryRunOption = False,
    diff: DiffOption = False,
    yes: YesOption = False,
    verbose: VerboseOption = 0,
    output: FormatOption = Format.TABLE,
) -> None:
    """Lend this machine to a cluster.

    It needs root, and a token from `gpufleet node token create`: from --token-file, else from GPUFLEET_TOKEN, else
    from a hidden prompt. If it fails, run it again with the same token.
    """
    if context.args:
        raise typer.BadParameter(
            "This command takes no argument. It asks for the token, since other users can see a command line."
        )

    choices = Choices(
        name=name,
        # What an owner allowed one cluster's admins is not handed on to another's.
        remote_admin=bool(remote_admin) if rejoin else remote_admin,
        rejoin=rejoin,
        data_dir=str(data_dir.absolute()) if data_dir else "",
        keep={"cpus": keep_cpus, "memory": keep_memory, "disk": keep_disk},
        variables=variables.parse(extra_vars or []),
    )
    for taken in sorted(choices.variables.keys() & _OWN_OPTIONS.keys()):
        raise typer.BadParameter(f"{taken} cannot be set here. {_OWN_OPTIONS[taken]}", param_hint="-e")
    local_plan.need_root()
    prompts.need_terminal_or_consent(dry_run or yes)
    try:
        terms, token = _agree_with_hub(Host(), choices, token_file)
    except FleetError as error:
        raise FleetError(_in_options(str(error))) from None
    fleet = Fleet.local(variables=_variables(choices, terms.name, token))
    again = "run the same command again" + ", with the same token" * bool(token)
    run = partial(
        run_here, fleet.install, diff=diff, verbose=verbose, doing="Installing.", again=f"To continue, {again}."
    )
    if dry_run or not yes:
        plan = run(check=True)
        machine = plan.hosts["localhost"]
        if dry_run or not plan.ok or machine.reboot_required or not machine.changes:
            _finish(plan, terms, output, again)
            return
        say("\nThe plan:\n" + "".join(f"- {change}\n" for change in machine.changes) + machine.diff)
        say(terms.text())
        prompts.confirm()
    else:
        say(terms.text())
    _finish(run(check=False), terms, output, again)


def _agree_with_hub(host: Host, choices: Choices, token_file: Path | None) -> tuple[Terms, str]:
    """Whatever is wrong with the options or the token is said at once, and before any playbook runs."""
    name = node_name(host, choices.name)
    if not choices.name and not joined_name(host):
        name = name.partition(".")[0]  # In cluster DNS, a dotted name would stand for a host on the internet.
    manifest, data_dir = Manifest(host), disk.as_folder(choices.data_dir)
    if problems := disk.problems(host, manifest, data_dir, joined=is_ours(manifest)):
        raise Refused(problems)
    recorded, machine = manifest.section("settings"), protection.measure(host, disk.place(host, manifest, data_dir))
    shares, problems = protection.choose(recorded.get(protection.ROLE, {}), choices.keep, machine, "owner")
    if problems:
        raise Refused(problems)
    token = ""
    hub = None if token_file or choices.rejoin or os.environ.get(TOKEN_VARIABLE) else _as_member(host, name)
    if not hub:
        token = prompts.secret("registration token", parse_token, token_file, "--token-file", TOKEN_VARIABLE).text
        hub = register.preview(host, {"token": token, "node_name": name, "allow_rejoin": choices.rejoin})
    if not hub["variables"]["gpufleet_lent"]:
        raise FleetError(f"{name} is not lent: its operator's inventory sets it up. Run the site playbook instead.")
    if hub["version"] != __version__:
        raise FleetError(
            f"The hub runs gpufleet {hub['version']}, and this is {__version__}. Nothing was changed. "
            "Paste the first command of your invitation again, which installs the hub's version."
        )
    allowed_before = bool(recorded.get("tunnel", {}).get("remote_admin"))
    terms = Terms(
        name=name,
        owner=hub["owner"],
        hub=hub["cluster"]["hub"]["addresses"][0],
        remote_admin=allowed_before if choices.remote_admin is None else choices.remote_admin,
        machine=machine,
        kept=protection.effective(shares, machine),
    )
    return terms, token


def _as_member(host: Host, name: str) -> dict[str, Any] | None:
    """A machine that has joined needs no token to be repaired, or to change its choices."""
    if not host.exists(HUB_FILE) and not host.exists(HUB_FILE + stored.COPY):
        return None
    try:
        hub = register.preview(host, {"token": "", "node_name": name})
    except FleetError:
        return None
    return None if must_join(host, name, "agent", hub["cluster"]) else hub


def _variables(choices: Choices, name: str, token: str) -> dict[str, object]:
    return {
        **choices.variables,
        **dict.fromkeys(REBOOT_SWITCHES, False),
        **{f"{protection.ROLE}_{share}": value for share, value in choices.keep.items() if value is not None},
        f"{protection.ROLE}_chooser": "owner",
        "gpufleet_token": token,
        "gpufleet_remote_admin": "" if choices.remote_admin is None else choices.remote_admin,
        SETTING: name,
        **({disk.SETTING: choices.data_dir} if choices.data_dir else {}),
        **({REJOIN: True} if choices.rejoin else {}),
    }


def _finish(result: Result, terms: Terms, output: Format, again: str) -> None:
    machine = result.hosts["localhost"]

    def list_changes() -> None:
        # A real run's changes were listed as its plan, and its progress has been shown.
        for change in machine.changes if result.check and result.ok else ():
            show(change)
        if machine.diff:
            show("\n" + machine.diff.rstrip("\n"))

    emit({**result.to_dict(), "node": terms.to_dict()}, output, list_changes)
    if machine.reboot_required:
        raise FleetError(
            "The NVIDIA driver is not ready, and needs a reboot. Run `sudo gpufleet node prepare` until it says that "
            f"this machine is prepared. Then {again}."
        )
    if not result.ok:
        reason = _in_options(result.error or machine.message)
        if not result.check:
            reason += f"\nOnce that is put right, {again}. To undo what was done, run `sudo gpufleet node uninstall`."
        raise FleetError(f'"{machine.task}" failed. {reason}' if machine.task else reason)
    if not machine.changes:
        say(f"{terms.name} is already lent. Nothing changed.")
    elif result.check:
        say(f"\n{terms.text()}\nThis was a dry run. Nothing was changed.")
    else:
        say(f"{terms.name} is now lent to the cluster. See how it does with `sudo gpufleet node status`.")


def _in_options(message: str) -> str:
    for wording, option in _AS_OPTIONS.items():
        message = message.replace(wording, option)
    return message

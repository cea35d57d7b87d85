"""`gpufleet pool`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.report import MAIN
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import listed
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import WHOLE
from ansible_collections.gpufleet.core.plugins.module_utils.service import capacity, pools
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import vms

from ..common.access import KubeconfigOption, connect
from ..common.new_file import deliver
from ..common.options import DryRunOption
from ..common.outcomes import not_there, split, tell
from ..common.output import Format, FormatOption, emit, say, table

app = typer.Typer(help="Give a team a namespace with a GPU quota.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The pool, and its namespace.", show_default=False)]


@app.command("set")
def set_(
    name: Name,
    quota: Annotated[
        list[str] | None,
        typer.Option(metavar="TYPE=COUNT", help="Such as nvidia.com/gpu=2 or mig-1g.5gb=7. Repeatable."),
    ] = None,
    opened: Annotated[
        list[str] | None,
        typer.Option(
            "--open", metavar="TARGET", help="An address, range or pool for it to reach, or none. Repeatable."
        ),
    ] = None,
    limit: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=AMOUNT", help="A ceiling such as memory=512Gi or pods=default, or none. Repeatable."),
    ] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="WHAT", help="borrowing, volumes-on-lent, or none. Repeatable.")
    ] = None,
    dry_run: DryRunOption = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Make a pool, or change it.

    --quota, --open and --allow each replace their whole list, so a type left out is zero. --limit changes only the
    ceilings that it names.
    """
    counts = _pairs(quota or []) if quota or not (opened or limit or allow) else None
    chosen = {"open": opened or None, "limits": limit or None, "allow": allow or None}
    outcome = pools.change(connect(kubeconfig), name, counts, chosen, dry_run, say)
    tell(outcome, dry_run, output, f"{name} is already so.")


@app.command("list")
def list_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List the pools, with a row for each GPU type."""
    found = pools.listing(session := connect(kubeconfig))
    rows = [
        [each["name"], kind, str(each["used"].get(kind, 0)), str(count), each["state"]]
        for each in found
        for kind, count in (each["quota"] or {"-": 0}).items()
    ]
    emit({"pools": found}, output, lambda: table(("NAME", "TYPE", "USED", "QUOTA", "STATE"), rows))
    for each in found if output is Format.TABLE else []:
        words = [f"--open {target}" for target in each.get("open", ())]
        words += [f"--limit {key}={amount}" for key, amount in each.get("limits", {}).items()]
        words += [f"--allow {what}" for what in each.get("allow", ())]
        if words:
            say(f"{each['name']} has {' '.join(words)}")
    given = [(each["name"], kind) for each in found for kind, count in each["quota"].items() if count and kind != WHOLE]
    if given and output is Format.TABLE:
        with suppress(FleetError):  # A member may not read the cluster's capacity.
            offered = {row["type"] for row in capacity.read(session, MAIN)["resources"] if row["total"]}
            for name, kind in (each for each in given if each[1] not in offered):
                say(f"Warning: No node offers {kind}, of which {name} has a quota. See `gpufleet capacity`.")


@app.command()
def delete(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Consent to the loss of its pods, VMs and volumes.")] = False,
    dry_run: DryRunOption = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Delete a pool with all that is in it. One that holds pods, VMs or volumes needs --yes."""
    session = connect(kubeconfig)
    outcome = pools.remove(session, name, yes, dry_run, say)
    # Through the hub the plan cannot name what is in the pool.
    if dry_run and outcome["changed"] and not session.direct and (rented := vms.listing(session, name.strip().lower())):
        say(f"These VMs would go with their disks: {listed([vm['name'] for vm in rented])}")
    others = [] if outcome["changed"] else pools.listing(session)
    tell(outcome, dry_run, output, not_there("pool", name, (each["name"] for each in others)))


@app.command("kubeconfig")
def kubeconfig_(
    name: Name,
    file: Annotated[Path | None, typer.Option(help="Write it to this new file, which only you can read.")] = None,
    server: Annotated[str, typer.Option(metavar="URL", help="Where the tenants reach the Kubernetes API.")] = "",
    rotate: Annotated[bool, typer.Option("--rotate", help="Make every earlier kubeconfig of it invalid.")] = False,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Print a kubeconfig for a pool's tenants to share. It is a secret, and works until you retire it.

    People need none: `gpufleet user add NAME --pool POOL` gives each their own.
    """

    deliver(file, lambda: pools.kubeconfig(connect(kubeconfig), name, server, rotate))
    if file:
        say(f"Send {file} to the tenants of {name} privately.")


@app.command("retire-kubeconfig")
def retire_kubeconfig(
    name: Name, dry_run: DryRunOption = False, kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE
) -> None:
    """End the kubeconfig that a pool's tenants share. Its work, and its members' own kubectl, go on."""
    outcome = pools.retire_kubeconfig(connect(kubeconfig), name, dry_run, say)
    tell(outcome, dry_run, output, f"{name} has no shared kubeconfig.")


def _pairs(typed: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for each in split(typed) or [""]:
        kind, equals, count = (part.strip() for part in each.partition("="))
        if not equals or kind in pairs:
            raise typer.BadParameter("Give each type once, as in nvidia.com/gpu=2.", param_hint="--quota")
        pairs[kind] = count
    return pairs

"""`gpufleet pool`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from ..common.access import KubeconfigOption
from ..common.outcomes import DryRun, admin_access, split, tell, wide_access
from ..common.output import Format, FormatOption, emit, say, show, table

if TYPE_CHECKING:
    from ansible_collections.gpufleet.core.plugins.module_utils.nodes.hub_client import HubClient

    from ..common.access import Access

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
        typer.Option(metavar="KEY=AMOUNT", help="A ceiling such as memory=512Gi or pods=500, or none. Repeatable."),
    ] = None,
    dry_run: DryRun = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Make a pool, or change it. Each option that you give replaces its whole list, so a type left out is zero."""
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pool, pool_settings

    name = pool.checked_name(name)
    settings = pool_settings.given(name, opened or None, limit or None)
    counts = pool.checked(name, _pairs(quota or []))[1] if quota or not settings else None
    way = admin_access(kubeconfig)
    if counts is None and (counts := next((e["quota"] for e in _listing(way) if e["name"] == name), None)) is None:
        raise FleetError(f"There is no pool {name}. To make it, give it a --quota.")
    if way.hub:
        outcome = _through_hub(way.hub, name, {"quota": counts, **settings}, dry_run)
    else:
        from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pools

        opened, limits = settings.get("open"), settings.get("limits")
        outcome = dict(pools.put(*way.store(), name, counts, opened=opened, limits=limits, dry_run=dry_run))
    tell(outcome, dry_run, output, f"{name} is already so.")


@app.command("list")
def list_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List the pools, with a row for each GPU type."""
    found = _listing(admin_access(kubeconfig))
    rows = [
        [each["name"], kind, str(each["used"].get(kind, 0)), str(count), each["state"]]
        for each in found
        for kind, count in (each["quota"] or {"-": 0}).items()
    ]
    emit({"pools": found}, output, lambda: table(("NAME", "TYPE", "USED", "QUOTA", "STATE"), rows))
    for each in found if output is Format.TABLE else []:
        words = [*(f"--open {target}" for target in each.get("open", ()))]
        words += [f"--limit {key}={amount}" for key, amount in each.get("limits", {}).items()]
        if words:
            say(f"{each['name']} has {' '.join(words)}")


@app.command()
def delete(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Consent to the loss of its pods, VMs and volumes.")] = False,
    dry_run: DryRun = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Delete a pool with all that is in it. One that holds pods, VMs or volumes needs --yes."""
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pool

    name, way = pool.checked_name(name), admin_access(kubeconfig)
    if way.hub:
        outcome = _through_hub(way.hub, name, None, dry_run, allow_busy=yes)
    else:
        from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pools

        outcome = dict(pools.delete(*way.store(), name, allow_busy=yes or dry_run, dry_run=dry_run))
    tell(outcome, dry_run, output, f"There is no pool {name}.")


@app.command("kubeconfig")
def kubeconfig_(
    name: Name,
    file: Annotated[Path | None, typer.Option(help="Write it to this new file, which only you can read.")] = None,
    server: Annotated[str, typer.Option(metavar="URL", help="Where the tenants reach the Kubernetes API.")] = "",
    rotate: Annotated[bool, typer.Option("--rotate", help="Make every earlier kubeconfig of it invalid.")] = False,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Print the kubeconfig for a pool's tenants. It is a secret."""
    import os

    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pools

    def fetch() -> str:
        return pools.kubeconfig(*wide_access(kubeconfig), name, server=server, rotate=rotate)

    if not file:
        show(fetch().rstrip())
        return
    if not file.parent.is_dir():
        raise FleetError(f"There is no folder {file.parent}. Make it, or name a file elsewhere.")
    if os.path.lexists(file):
        raise FleetError(f"{file} exists, and is left as it is. Name a new file.")
    with open(file, "x", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        try:
            stream.write(fetch())
        except BaseException:
            file.unlink()
            raise
    say(f"Send {file} to the tenants of {name} privately.")


def _listing(way: "Access") -> list[dict[str, Any]]:
    if way.hub:
        return list(way.hub.request("GET", "/pools"))
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pools

    return pools.listing(*way.store())


def _pairs(typed: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for each in split(typed) or [""]:
        kind, equals, count = (part.strip() for part in each.partition("="))
        if not equals or kind in pairs:
            raise typer.BadParameter("Give each type once, as in nvidia.com/gpu=2.", param_hint="--quota")
        pairs[kind] = count
    return pairs


def _through_hub(
    hub: "HubClient", name: str, asked: dict[str, Any] | None, dry_run: bool, allow_busy: bool = False
) -> dict[str, Any]:
    """The worker carries it out, and its log tells the details."""
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pool

    from ..node.operations import Operations

    listed = (each for each in hub.request("GET", "/pools") if each["name"] == name)
    blank = {"name": name, "quota": {}, "open": [], "limits": {}}
    before = next(({key: each.get(key, blank[key]) for key in blank} for each in listed), None)
    after: dict[str, Any] | None = asked and {**(before or blank), **asked}
    if not dry_run:
        if asked:
            begun = hub.request("PUT", f"/pools/{name}", asked)
        else:
            begun = hub.request("DELETE", f"/pools/{name}" + "?allow_busy=true" * allow_busy)
        say(f"Waiting for the worker to carry out operation {begun['id']}.")
        if (ended := Operations(None).follow(begun))["state"] != "succeeded":
            raise FleetError(ended["message"])
    changes = [f"{'Set' if after else 'Delete'} the pool {name}"] * (before != after)
    warnings = pool.left_out(before["quota"], after["quota"]) if dry_run and before and after else []
    return {"changed": bool(changes), "changes": changes, "before": before, "after": after, "warnings": warnings}

"""`gpufleet reservation`."""

from typing import Annotated, Any

import typer

from ..common.access import KubeconfigOption
from ..common.outcomes import DryRun, admin_access, split, tell
from ..common.output import Format, FormatOption, emit, table

app = typer.Typer(help="Give namespaces first call on single cards.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str, typer.Argument(metavar="NAME", help="What claimants put in their label.", show_default=False)]


@app.command("set")
def set_(
    name: Name,
    gpu: Annotated[
        list[str] | None, typer.Option(metavar="NODE:CARD", help="A card, by index, UUID or PCI address. Repeatable.")
    ] = None,
    namespace: Annotated[
        list[str] | None, typer.Option("--namespace", "-n", metavar="NAME", help="Who may claim it. Repeatable.")
    ] = None,
    exclusive: Annotated[
        bool | None, typer.Option("--exclusive/--no-exclusive", help="Keep other pods off the cards even while idle.")
    ] = None,
    dry_run: DryRun = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Make a reservation, or move, widen or narrow one.

    The cards that you give replace its cards, and so do the namespaces. What you leave out stays as it is.
    """
    way, gpus, namespaces = admin_access(kubeconfig), split(gpu), split(namespace)
    if way.hub:
        body = {"gpus": gpus, "namespaces": namespaces, "exclusive": exclusive}
        outcome = way.hub.request("PUT", _path(name, dry_run), body)
    else:
        from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import reservations

        outcome = reservations.put(*way.store(), name, gpus, namespaces, exclusive, dry_run=dry_run)
    tell(outcome, dry_run, output, f"{name} is already so.")


@app.command("list")
def list_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List the reservations, with a row for each card."""
    way = admin_access(kubeconfig)
    if way.hub:
        found = way.hub.request("GET", "/reservations")
    else:
        from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import reservations

        found = reservations.listing(*way.store())
    rows = [
        [each["name"], ",".join(each["namespaces"]) or "-", "yes" if each["exclusive"] else "no", *cells]
        for each in found
        for cells in [_cells(card) for card in each["cards"]] or [["-", "-", "no cards"]]
    ]
    emit(
        {"reservations": found},
        output,
        lambda: table(("NAME", "NAMESPACES", "EXCLUSIVE", "GPU", "UUID", "STATE"), rows),
    )


@app.command()
def delete(
    name: Name, dry_run: DryRun = False, kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE
) -> None:
    """Delete a reservation. Claimants that run are left to finish."""
    way = admin_access(kubeconfig)
    if way.hub:
        outcome = way.hub.request("DELETE", _path(name, dry_run))
    else:
        from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import reservations

        outcome = reservations.delete(*way.store(), name, dry_run=dry_run)
    tell(outcome, dry_run, output, f"There is no reservation {name}.")


def _path(name: str, dry_run: bool) -> str:
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.reservation import checked_name

    return f"/reservations/{checked_name(name)}" + "?dry_run=true" * dry_run


def _cells(card: dict[str, Any]) -> list[str]:
    return [card["node"] + ("" if card["index"] is None else f":{card['index']}"), card["uuid"], card["state"]]

"""`gpufleet node gpu-mode`. It applies the module's plan itself, so that it can show each step and obey Ctrl-C."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import report
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.options import AUTO, Options
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.switch import ROLE, plan_switch
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest, host_lock
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from ..common import local_plan
from ..common.options import DryRunOption, YesOption, time_option
from ..common.output import Format, FormatOption, emit, say, show, table

LOCK_SECONDS = 15

app = typer.Typer(help="Give this machine's cards to virtual machines or to containers.")

Gpus = Annotated[
    list[str] | None,
    typer.Option(
        "--gpu", metavar="ADDRESS|UUID|INDEX", help="A card, as status shows it. May be repeated. Default: all."
    ),
]


@app.command()
def status(gpus: Gpus = None, output: FormatOption = Format.TABLE) -> None:
    """Show each card's mode, and whether it could go to a virtual machine.

    It only reads files, and needs neither root nor a network.
    """
    found = report.status(Host(), gpus or [])

    def for_people() -> None:
        _show_cards(found)
        reasons = [reason for card in found["cards"] for reason in card["reasons"]]
        for card in found["cards"]:
            if card["auto_obstacle"]:
                reasons.append(f"GPU {card['address']} does not change mode for now: {card['auto_obstacle']}.")
        for line in (*dict.fromkeys(reasons), *([] if found["kvm"] else [report.NO_KVM])):
            show(line)
        if found["unfinished"]:
            show(f"The {found['unfinished']} has not ended. If it was interrupted, run its command again.")

    emit(found, output, for_people)


@app.command("vfio", help="Give cards to virtual machines, now and after a reboot. It needs root.")
@app.command("nvidia", help="Give cards back to the NVIDIA driver, for containers and for you. It needs root.")
def switch(
    context: typer.Context,
    gpus: Gpus = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the cluster's work on these cards.")] = False,
    evict: Annotated[bool, typer.Option("--evict", help="Evict the pods on them, and shut down the VMs.")] = False,
    timeout: Annotated[
        int, time_option("How long that work has. Default: 5m for --evict, 1h for --wait.", show_default=False)
    ] = 0,
    allow_display: Annotated[
        bool, typer.Option("--allow-display", help="Take the card that drives the display, too.")
    ] = False,
    allow_other_devices: Annotated[
        bool, typer.Option("--allow-other-devices", help="Accept the address of a device that is no NVIDIA card.")
    ] = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    output: FormatOption = Format.TABLE,
) -> None:
    if timeout and not (wait or evict):
        raise typer.BadParameter("--timeout needs --wait or --evict.")
    options = Options(
        mode=str(context.info_name),
        gpus=gpus or (),
        allow_display=allow_display,
        allow_other_devices=allow_other_devices,
        wait=wait,
        evict=evict,
        timeout=timeout,
        by_owner=True,
    )
    _choose(options, dry_run, yes, output)


@app.command()
def auto(
    gpus: Gpus = None, dry_run: DryRunOption = False, yes: YesOption = False, output: FormatOption = Format.TABLE
) -> None:
    """Let the cluster give idle cards to virtual machines, and back, as its work needs. It needs root.

    Your own programs cannot see a card while a VM has it, and `gpufleet node reclaim` takes it back.
    Choosing nvidia or vfio ends this. A card that drives a display never changes mode.
    """
    _choose(Options(mode=AUTO, gpus=gpus or (), by_owner=True), dry_run, yes, output)


def _choose(options: Options, dry_run: bool, yes: bool, output: Format) -> None:
    def build(plan: Plan) -> None:
        plan_switch(plan, options, lambda text: say(f"    {text}"))

    plan = local_plan.with_consent(build, lambda: _apply(build), dry_run=dry_run, yes=yes)
    changes = [step.summary for step in plan.steps]
    result = {"check": dry_run, "changes": changes, "warnings": plan.warnings, **plan.result}
    emit(result, output, lambda: show("\n".join(changes)) if dry_run and changes else _show_cards(result))
    local_plan.warn(plan)
    if dry_run or not changes:
        say("Nothing was changed.")


def _apply(build: local_plan.Build) -> Plan:
    host = Host()
    os.umask(0o022)
    with host_lock(host, LOCK_SECONDS):
        return local_plan.carry_out(Plan(host, Manifest(host, ROLE)), build)


def _show_cards(found: Mapping[str, Any]) -> None:
    if found["cards"]:
        table(("INDEX", "ADDRESS", "MODE", "GROUP", "FOR VMS", "UUID", "NAME"), map(_row, found["cards"]))
    else:
        show("This machine has no NVIDIA card.")


def _row(card: Mapping[str, Any]) -> list[str]:
    fit = {True: "with --allow-display" if card["display"] and card["mode"] != "vfio" else "yes", False: "no"}
    due = " (vfio at boot)" if card["at_boot"] and card["mode"] != "vfio" else ""
    own = " (not lent)" if card["mode"] == "vfio" and not card["at_boot"] else ""
    mode = card["mode"] + (own or (" (auto)" if card["auto"] else due))
    cells = (
        *(card["index"], card["address"], mode, card["iommu_group"], fit.get(card["ok"], "unknown")),
        *(card["uuid"], card["name"] or card["pci_id"]),
    )
    return ["-" if cell is None else str(cell) for cell in cells]

"""`gpufleet node gpu-mode`. It applies the module's plan itself, so that it can show each step and obey Ctrl-C."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import report
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.options import Options
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.switch import ROLE, plan_switch
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest, host_lock
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from ..common import local_plan, prompts
from ..common.output import Format, emit, say, show, table

__all__ = ["Options", "run", "status"]

LOCK_SECONDS = 15


def status(gpus: Sequence[str], output: Format) -> None:
    found = report.status(Host(), gpus)

    def for_people() -> None:
        _show_cards(found)
        reasons = (reason for card in found["cards"] for reason in card["reasons"])
        for line in (*dict.fromkeys(reasons), *([] if found["kvm"] else [report.NO_KVM])):
            show(line)
        if found["unfinished"]:
            show(f"The {found['unfinished']} has not ended. If it was interrupted, run its command again.")

    emit(found, output, for_people)


def run(options: Options, *, dry_run: bool, yes: bool, output: Format) -> None:
    local_plan.need_root()
    prompts.need_terminal_or_consent(dry_run or yes)

    def build(plan: Plan) -> None:
        plan_switch(plan, options, lambda text: say(f"    {text}"))

    plan = local_plan.preview(build) if dry_run or not yes else None
    if not dry_run and (plan is None or plan.steps):
        if plan:
            local_plan.ask(plan)
        plan = _apply(build)
    assert plan
    changes = [step.summary for step in plan.steps]
    result = {"check": dry_run, "changes": changes, "warnings": plan.warnings, **plan.result}
    emit(result, output, lambda: show("\n".join(changes)) if dry_run and changes else _show_cards(result))
    local_plan.warn(plan)
    if dry_run or not changes:
        say("Nothing was changed.")


def _apply(build: local_plan.Build) -> Plan:
    host = Host()
    os.umask(0o022)
    try:
        with host_lock(host, LOCK_SECONDS):
            return local_plan.carry_out(Plan(host, Manifest(host, ROLE)), build)
    except KeyboardInterrupt:
        raise FleetError("Interrupted. Run the same command again to continue.") from None


def _show_cards(found: Mapping[str, Any]) -> None:
    if found["cards"]:
        table(("INDEX", "ADDRESS", "MODE", "GROUP", "FOR VMS", "UUID", "NAME"), map(_row, found["cards"]))
    else:
        show("This machine has no NVIDIA card.")


def _row(card: Mapping[str, Any]) -> list[str]:
    fit = {True: "with --allow-display" if card["display"] and card["mode"] != "vfio" else "yes", False: "no"}
    due = " (vfio at boot)" if card["at_boot"] and card["mode"] != "vfio" else ""
    cells = (
        *(card["index"], card["address"], card["mode"] + due, card["iommu_group"], fit.get(card["ok"], "unknown")),
        *(card["uuid"], card["name"] or card["pci_id"]),
    )
    return ["-" if cell is None else str(cell) for cell in cells]

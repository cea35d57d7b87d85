"""`gpufleet node protect`."""

from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.protection.install import plan_owners_choice
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.protection.settings import ROLE
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan

from ..common import local_plan
from ..common.options import DryRunOption
from ..common.output import Format, FormatOption, emit, say, table


def protect(
    cpus: Annotated[str | None, typer.Option(metavar="NUMBER", help="How many CPUs no pod runs on.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Memory that pods cannot take, as 8G.")] = None,
    disk: Annotated[str | None, typer.Option(metavar="SIZE", help="Evict pods when less than this is free.")] = None,
    allow: Annotated[list[str] | None, typer.Option(metavar="RANGE", help="What pods may reach, or none.")] = None,
    block: Annotated[list[str] | None, typer.Option(metavar="RANGE", help="What they may not, or none.")] = None,
    dry_run: DryRunOption = False,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show or choose what this lent machine keeps for you.

    It needs root. Your choices win over the operator's, and the value auto forgets one. A new share restarts k3s.
    --allow and --block can be repeated, and each replaces its whole list.
    """
    choices = {"cpus": cpus, "memory": memory, "disk": disk}
    choices |= {name: ",".join(ranges) for name, ranges in (("allow", allow), ("block", block)) if ranges}

    def build(plan: Plan) -> None:
        plan_owners_choice(plan, choices)

    local_plan.need_root()
    plan = local_plan.preview(build) if dry_run else local_plan.apply(build, ROLE)
    kept, changes = plan.result["kept"], [step.summary for step in plan.steps]
    rows = [
        ("CPUs kept back", str(kept["cpus"])),
        ("Memory kept back", kept["memory"]),
        ("Disk kept free", kept["disk"]),
        ("Pods may reach", ", ".join(["the cluster", "the internet", *kept["allow"]])),
        ("Pods may not reach", ", ".join(["this machine", "its networks", *kept["block"]])),
    ]
    emit({"check": dry_run, "changes": changes, "kept": kept}, output, lambda: table(("", ""), rows))
    local_plan.warn(plan)
    if dry_run:
        say("".join(f"- {change}\n" for change in changes) + "Nothing was changed.")

"""`gpufleet node protect`."""

from collections.abc import Mapping

from ansible_collections.gpufleet.core.plugins.module_utils.host.components.protection.install import plan_owners_choice
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.protection.settings import ROLE
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan

from ..common import local_plan
from ..common.output import Format, emit, say, table


def run(choices: Mapping[str, str | None], *, dry_run: bool, output: Format) -> None:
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

"""`gpufleet node uninstall`. It applies the module's plan itself, since it may remove the Ansible that it would run."""

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.uninstall import (
    Options,
    has_traces,
    plan_uninstall,
)

from ..common import local_plan, prompts
from ..common.output import Format, emit, say, show

__all__ = ["Options", "run"]

STAYS = {
    "nvidia_driver": "The NVIDIA driver stays. --purge-driver removes as much of it as gpufleet installed.",
    "runtime": "The gpufleet command stays. --remove-cli removes it.",
}


def run(options: Options, *, dry_run: bool, yes: bool, output: Format) -> None:
    local_plan.need_root()
    prompts.need_terminal_or_consent(dry_run or yes)
    if output is Format.YAML:
        import yaml  # noqa: F401  It may be gone by the time that the result is printed.

    def build(plan: Plan) -> None:
        plan_uninstall(plan, options, say)

    plan = local_plan.preview(build) if dry_run or not yes else None
    if not dry_run and (plan is None or plan.steps):
        if plan:
            local_plan.ask(plan)
        try:
            plan = local_plan.apply(build, applies=has_traces)
        except KeyboardInterrupt:
            raise FleetError("Interrupted. Run the same command again to continue.") from None
    assert plan
    changes = [step.summary for step in plan.steps]
    result = {"check": dry_run, "changes": changes, "warnings": plan.warnings, **plan.result}
    emit(result, output, lambda: show("\n".join(changes)) if dry_run and changes else None)
    local_plan.warn(plan)
    if not changes:
        say("There is nothing to uninstall.")
    elif dry_run:
        say("Nothing was changed.")
    else:
        but = ", but not everything is as it was: see the warnings" if plan.result["not_restored"] else ""
        say(f"gpufleet is uninstalled{but}.")
    for role in plan.result["stays"]:
        say(STAYS[role] if options.keep_cli else STAYS[role].partition(". ")[0] + ".")

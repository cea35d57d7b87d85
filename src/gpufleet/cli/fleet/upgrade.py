"""`gpufleet fleet upgrade`."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout.progress import WAITING, describe, lines

from ...api import Event, Fleet, Output, Result, TaskFinished, TaskStarted, TaskStatus
from ..common import prompts, variables
from ..common.options import ExtraVarsOption, InventoryOption, LimitOption, VerboseOption, YesOption
from ..common.output import Format, FormatOption, emit, say, show, table

# The steps that take long enough to be announced.
_SLOW = {
    "Hold the nodes, and drain those that need it": "its batch is next",
    "Drain the nodes": "its batch is being drained",
    "Have the versions upgraded": "upgrading",
    "Have the versions reverted": "going back",
    "Pass the gate": "at the gate",
}
_SUMMED_UP = ("gpufleet.core.node_outcome", "gpufleet.core.refuse")


def upgrade(
    inventory: InventoryOption,
    k3s: Annotated[
        str | None, typer.Option("--k3s", metavar="VERSION", help="Such as v1.36.5+k3s1. Default: the inventory's.")
    ] = None,
    driver: Annotated[
        str | None, typer.Option(metavar="BRANCH|VERSION", help="Such as 620 or 595.58.03. Default: the inventory's.")
    ] = None,
    max_unavailable: Annotated[
        str | None, typer.Option(metavar="N|N%", help="How many nodes may be held at once. Default: 1.")
    ] = None,
    max_failures: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="How many nodes may fail before it stops. Default: 0.")
    ] = None,
    job_timeout: Annotated[
        int | None, typer.Option(min=0, metavar="SECONDS", help="How long a node's jobs get to end. Default: 1800.")
    ] = None,
    reboot: Annotated[bool, typer.Option("--reboot", help="Reboot where the driver needs it, unless lent.")] = False,
    stop_vms: Annotated[bool, typer.Option("--stop-vms", help="Shut down VMs that cannot migrate.")] = False,
    limit: LimitOption = None,
    extra_vars: ExtraVarsOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", "--check", help="Show the plan and change nothing.")] = False,
    yes: YesOption = False,
    verbose: VerboseOption = 0,
    output: FormatOption = Format.TABLE,
) -> None:
    """Roll the fleet to new versions, a few nodes at a time.

    It upgrades the driver, k3s and KubeVirt to what the inventory says, and gpufleet to this release. Running it again
    continues a rollout that stopped.
    """
    prompts.need_terminal_or_consent(dry_run or yes)
    fleet = Fleet(inventory, variables=variables.parse(extra_vars or []))

    def tell(event: Event) -> None:
        if not verbose:
            _tell(event)
        elif isinstance(event, Output):
            say(event.text)

    def run(check: bool) -> Result:
        say("Working out the plan." if check else "Upgrading.")
        advice = "Nothing was changed." if check else "Nodes may stay held until the same command continues it."
        with prompts.on_interrupt(advice):
            return fleet.upgrade(
                k3s=k3s,
                driver=driver,
                max_unavailable=max_unavailable,
                max_failures=max_failures,
                job_timeout=job_timeout,
                allow_reboot=reboot or None,
                stop_vms=stop_vms or None,
                limit=limit,
                check=check,
                verbosity=max(verbose - 1, 0),
                on_event=tell if verbose or not check else None,
            )

    if dry_run or not yes:
        plan = run(check=True)
        if dry_run or not (plan.ok and plan.rollout) or not any(host.changes for host in plan.hosts.values()):
            _finish(plan, output)
            return
        planned = lines(plan.rollout["nodes"], plan.rollout["kubevirt"])
        say("\nThe plan:\n" + "".join(f"- {line}\n" for line in planned))
        prompts.confirm()
    _finish(run(check=False), output)


def _tell(event: Event) -> None:
    if isinstance(event, TaskStarted) and event.task in _SLOW:
        say(f"  {event.host}: {_SLOW[event.task]}")
    elif isinstance(event, Output) and WAITING in event.text:
        say(f"  {event.text.strip()}")
    elif isinstance(event, TaskFinished) and event.action.startswith("gpufleet.") and event.action not in _SUMMED_UP:
        for text in [f"failed: {event.message}"] if event.status is TaskStatus.FAILED else event.changes:
            say(f"  {event.host}: {text}")


def _show(rollout: Mapping[str, Any]) -> None:
    def cells(row: Mapping[str, Any]) -> list[str]:
        needs = ", ".join(word for word in ("drain", "reboot") if row[word])
        reason = " ".join(" ".join([row["reason"], *row["notes"]]).split())
        return [row["node"], row["state"].replace("_", " "), describe(row["changes"]) or "-", needs or "-", reason]

    table(("NODE", "STATE", "CHANGE", "NEEDS", "REASON"), map(cells, rollout["nodes"]))
    if rollout["kubevirt"]:
        show(describe({"KubeVirt": rollout["kubevirt"]}))


def _finish(result: Result, output: Format) -> None:
    rollout = result.rollout
    emit(result.to_dict(), output, lambda: _show(rollout) if rollout else None)
    if rollout and rollout["snapshot"]:
        say(f"The cluster's earlier state is in {rollout['snapshot']} on the first server.")
    if rollout and rollout["stopped"]:
        raise FleetError(f"The rollout stopped, because {rollout['stopped']}. Running it again continues it.")
    if not (result.ok and rollout):
        refusals = [host.message for host in result.hosts.values() if host.problems]
        raise FleetError(refusals[0] if refusals else result.summary)
    counts = Counter(row["state"] for row in rollout["nodes"])
    words = {"pending": "to upgrade", "owner": "left to their owners"}
    tally = ", ".join(f"{count} {words.get(state, state)}" for state, count in counts.items())
    say(f"Nodes: {tally}." + " Nothing was changed." * result.check)

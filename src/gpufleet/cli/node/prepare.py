"""`gpufleet node prepare`."""

import os
import signal
from collections.abc import Mapping
from functools import partial
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import BadSetting, as_bool
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime.presets import read_presets
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from ...api import Fleet, HostResult, Result
from ..common import prompts, variables
from ..common.options import DiffOption, DryRunOption, ExtraVarsOption, VerboseOption, YesOption
from ..common.output import Format, FormatOption, emit, say, show
from ..common.progress import run_here

# A playbook cannot reboot the machine that it runs on, so the command does that itself.
REBOOT_SWITCHES = ("gpufleet_allow_reboot", "nvidia_driver_allow_reboot")


def prepare(
    branch: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="The driver branch, such as 580. Default: by the cards.")
    ] = None,
    flavor: Annotated[
        str | None, typer.Option(metavar="NAME", help="The kernel module: open or proprietary. Default: by the cards.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose packages: distribution or nvidia. Default: by the cards.")
    ] = None,
    extra_vars: ExtraVarsOption = None,
    dry_run: DryRunOption = False,
    diff: DiffOption = False,
    yes: YesOption = False,
    reboot: Annotated[bool, typer.Option("--reboot", help="Reboot at once if the driver needs it.")] = False,
    verbose: VerboseOption = 0,
    output: FormatOption = Format.TABLE,
) -> None:
    """Install the NVIDIA driver and container toolkit on this machine.

    It needs root. A working driver is kept, and a second run changes nothing.
    """
    driver = {"nvidia_driver_branch": branch, "nvidia_driver_flavor": flavor, "nvidia_driver_source": source}
    settings = variables.parse(extra_vars or []) | {name: value for name, value in driver.items() if value is not None}
    _check_switches(settings, reboot)
    if os.geteuid() != 0:
        raise FleetError(
            "This command needs root, even for --dry-run. Run it with sudo, "
            "or use `gpufleet node inspect`, which needs none."
        )
    prompts.need_terminal_or_consent(dry_run or yes)
    fleet = Fleet.local(variables={**read_presets(Host()), **settings, **dict.fromkeys(REBOOT_SWITCHES, False)})
    run = partial(
        run_here,
        fleet.prepare,
        diff=diff,
        verbose=verbose,
        doing="Preparing this machine.",
        again="Run the same command again to continue.",
    )
    if dry_run or not yes:
        plan = run(check=True)
        if dry_run or not plan.ok:
            _finish(plan, output, reboot)
            return
        _ask(plan.hosts["localhost"], reboot)
    _finish(run(check=False), output, reboot)


def _check_switches(settings: Mapping[str, object], reboot: bool) -> None:
    for name in REBOOT_SWITCHES:
        try:
            allowed = as_bool(settings.get(name, False), name)
        except BadSetting as error:
            raise typer.BadParameter(str(error), param_hint="-e") from None
        if allowed and not reboot:
            raise typer.BadParameter(f"{name} has no effect here. Use --reboot.", param_hint="-e")


def _ask(plan: HostResult, reboot: bool) -> None:
    if not (plan.changes or plan.reboot_required):
        return
    say("\nThe plan:\n" + "".join(f"- {change}\n" for change in plan.changes) + plan.diff)
    if plan.reboot_required:
        say("This machine will then reboot." if reboot else "This machine will then need a reboot.")
    prompts.confirm()


def _finish(result: Result, output: Format, reboot: bool) -> None:
    machine = result.hosts["localhost"]

    def list_changes() -> None:
        if machine.changes:
            say("The plan:" if result.check else "Changes:")
        for change in machine.changes:
            show(change)
        if machine.diff:
            show("\n" + machine.diff.rstrip("\n"))

    emit(result.to_dict(), output, list_changes)
    if machine.reboot_required and not result.check:
        _reboot(machine, reboot)
    elif not result.ok:
        reason = result.error or machine.message
        raise FleetError(f'"{machine.task}" failed. {reason}' if machine.task else reason)
    elif not result.check:
        say("This machine is prepared." if machine.changes else "This machine was already prepared. Nothing changed.")
    else:
        count = {0: "no change", 1: "1 change"}.get(len(machine.changes), f"{len(machine.changes)} changes")
        then = " The machine would then need a reboot." if machine.reboot_required else ""
        say(f"A real run would make {count}.{then} Nothing was changed.")


def _reboot(machine: HostResult, consent: bool) -> None:
    # The first sentence gives the cause. The rest is advice for people who run the playbook themselves.
    cause = machine.message.partition(". ")[0].rstrip(".") or "A reboot is needed"
    if not consent:
        raise FleetError(
            f"{cause}. Reboot this machine, then run the same command again: a rerun continues from here. "
            "With --reboot, the command reboots for you."
        )
    say(f"{cause}. Rebooting now. Afterwards run the same command again: a rerun continues from here.")
    # The shutdown ends the terminal's session, perhaps before systemctl has returned.
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    Host().must("systemctl", "reboot")

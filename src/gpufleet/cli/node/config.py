"""`gpufleet node config`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import POLICY, site_hours
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.status import live_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import service_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from ...guardian.owner import migration, policy_file
from ...guardian.owner.policy import Policy
from ..common.options import (
    DryRunOption,
)
from ..common.output import Format, FormatOption, emit, printable, say, table
from . import local_guardian


def config(
    scope: Annotated[
        str | None, typer.Option(metavar="card|node", help="Whether your use withdraws that card, or all.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="CARD", help="A UUID or PCI address never to lend, or none.")
    ] = None,
    on_conflict: Annotated[
        str | None, typer.Option(metavar="wait|evict", help="What becomes of a job on a card that you use or keep.")
    ] = None,
    grace: Annotated[str | None, typer.Option(metavar="TIME", help="How long a job has to end, as 30s.")] = None,
    quiet: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long a card must be unused before it is lent again.")
    ] = None,
    hours: Annotated[
        list[str] | None,
        typer.Option(metavar="WINDOW", help="When to lend: 'Mon-Fri 18:00-08:00', always or never."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="PROGRAM", help="A program that does not count as use, or none.")
    ] = None,
    cpu_work: Annotated[
        str | None, typer.Option(metavar="true|false", help="Whether pods that ask for no card may run here too.")
    ] = None,
    busy_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="A program that draws is use above this much memory, as 512MiB.")
    ] = None,
    busy_load: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="A program that draws is use above this load, as 10%.")
    ] = None,
    keep_awake: Annotated[
        str | None, typer.Option(metavar="true|false", help="Whether running work holds off idle sleep.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Start from the defaults, not from the file.")] = False,
    dry_run: DryRunOption = False,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show or change how this machine's cards are lent.

    A change needs root, and applies at once. --keep, --hours and --ignore may be repeated, and replace the whole list.
    """
    single = {"scope": scope, "on_conflict": on_conflict, "grace": grace, "quiet": quiet, "cpu_work": cpu_work}
    single |= {"busy_memory": busy_memory, "busy_load": busy_load, "keep_awake": keep_awake}
    lists = {"keep": keep or None, "hours": hours or None, "ignore": ignore or None}
    changes = {name: value for name, value in (*single.items(), *lists.items()) if value is not None}
    host = local_guardian.machine()
    try:
        given = policy_file.from_values(changes)
    except FleetError as error:
        raise FleetError(f"{error} Nothing was changed.") from None
    writing = bool(changes or reset) and not dry_run
    with local_guardian.changing(host) if writing else nullcontext():
        saved = host.path(POLICY).read_bytes() if host.exists(POLICY) and not reset else None
        text = saved and migration.migrated(saved)
        before = _parse(text, inherited := site_hours(host.root))
        policy = replace(before, **{name: getattr(given, name) for name in changes})
        local_guardian.select(local_guardian.cards(host), set(policy.keep) - set(before.keep))
        content = policy_file.edited(text, before, policy, changes, inherited).encode()
        changed = content != host.read_bytes(POLICY) if reset else policy != before
        changed |= "hours" in changes and not (text and policy_file.names_hours(text))
        ends = _ends(live_status(host) or {}, service_status.cards(host).values(), policy)
        if writing and (changed or text != saved):
            policy_file.write(host, content)
    if writing:
        _confirm(host, policy)
    written = policy.written()
    rows = [(name, _shown(value)) for name, value in written.items()]
    result = {"changed": changed, "dry_run": dry_run, "policy": written, "ends_pods": ends}
    emit(result, output, lambda: table(("", ""), rows))
    for pod in ends:
        say(f"This policy {'would end' if dry_run else 'ends'} pod {printable(pod)}.")
    if dry_run:
        say("Nothing was changed.")


def _ends(status: Mapping[str, Any], lent: Iterable[service_status.CardStatus], policy: Policy) -> list[str]:
    """As the guardian decides it. Only root sees which cards the owner is using."""
    cards, now = status.get("cards", []), datetime.now().astimezone()
    used = {card["address"] for card in cards if any(_still_counts(use, policy) for use in card["processes"] or ())}
    pods = [pod for c in cards if policy.ends_jobs((c["address"], c["uuid"]), now, used) for pod in c["pods"]]
    pods += [pod for c in lent if policy.ends_vms((c["address"], c["uuid"]), now, used) for pod in c["pods"]]
    return sorted({*pods, *(status.get("cpu_work", {}).get("pods", ()) if policy.ends_cpu_work(now, used) else ())})


def _still_counts(use: Mapping[str, Any], policy: Policy) -> bool:
    memory, load = use.get("memory_mib") or 0, use.get("load") or 0
    within = (memory or load) and memory <= policy.busy_memory and load <= policy.busy_load
    return bool(use["certain"]) and not within and not policy.ignored.is_named(use["name"])


def _parse(text: bytes | None, inherited: Sequence[str]) -> Policy:
    try:
        return policy_file.parse(text, POLICY, inherited)
    except FleetError as error:
        raise FleetError(
            f"{error} Until then the last good policy holds. To start again, run `sudo gpufleet node config --reset`."
        ) from None


def _confirm(host: Host, policy: Policy) -> None:
    if live_status(host) is None:
        say("The guardian is not running. The policy applies when it starts.")
    elif not wait_until(
        lambda: (live_status(host) or {}).get("policy") == policy.written(), local_guardian.ANSWER_SECONDS, 0.05
    ):
        raise FleetError(f"{POLICY} is saved, but the guardian has not taken it up. {local_guardian.CHECK}")


def _shown(value: bool | str | list[str]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) else "; ".join(value) or "none"

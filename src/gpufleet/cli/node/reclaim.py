"""`gpufleet node reclaim`. It records the wish, and watches the guardian carry it out."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.durations import UNITS, seconds, span
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import RECLAIMS
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.status import live_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.layout import JOURNAL, resting
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from ...guardian.owner import reclaims
from ...guardian.owner.policy import Policy, card_name
from ..common.options import DryRunOption
from ..common.output import Format, FormatOption, emit, printable, say, show
from . import local_guardian, local_vms
from .card_lines import describe
from .local_guardian import ANSWER_SECONDS, CHECK, Card

LONGEST_DAYS = 365


def reclaim(
    gpu: Annotated[
        list[str] | None, typer.Option(metavar="CARD", help="A UUID or PCI address. May be repeated. Default: all.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Lend them again after 30m, 2h... Default: never.")
    ] = None,
    release: Annotated[bool, typer.Option("--release", help="Give the cards back to the cluster now.")] = False,
    dry_run: DryRunOption = False,
    output: FormatOption = Format.TABLE,
) -> None:
    """Take cards back now, and end the jobs on them. With the last card, work without a card ends too.

    It needs root, and returns once the jobs are gone. They get the policy's grace time, whatever their budgets say.
    A VM gets its own time to shut down, and a card that changes mode on demand returns to the NVIDIA driver.
    """
    if release and duration is not None:
        raise typer.BadParameter("it cannot go with --release.", param_hint="--for")
    try:
        lasting = None if duration is None else seconds(duration)
        if lasting is not None and not 0 < lasting <= LONGEST_DAYS * UNITS["d"]:
            raise ValueError(f"{duration!r} is not from 1s to {LONGEST_DAYS}d.")
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from None
    try:
        names = [card_name(name) for given in gpu or [] for name in given.split(",")]
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--gpu") from None
    host = local_guardian.machine()
    with nullcontext() if dry_run else local_guardian.changing(host):
        known = local_guardian.cards(host)
        status = live_status(host) or {}
        chosen = local_guardian.select(known, names) if names else known
        before = {} if release and not names else _taken(host, known)
        theirs = {card[key] for card in chosen for key in ("address", "uuid")}
        wanted = {name: until for name, until in reclaims.in_force(before, time.time()).items() if name not in theirs}
        if not release:
            until = None if lasting is None else time.time() + lasting
            wanted |= {card["uuid"] or card["address"]: until for card in chosen}
        unsaved = "" if dry_run else reclaims.record(host, wanted)
    if unsaved:
        say(f"{unsaved}, so this will not outlast a reboot. The guardian saves it as soon as it can.")
    everything = all(wanted.keys() & {card["address"], card["uuid"]} for card in known)
    ended = [] if release else sorted(_pods(chosen, status, everything))
    if not dry_run:
        addresses = {card["address"] for card in chosen}
        local_vms.await_cards(host, lambda found: found["reclaims"] == wanted, () if release else addresses)
        if resting(host) and not host.exists(JOURNAL):
            # No guardian runs while every card is in vfio mode.
            chosen = [{"state": "vfio", "reason": "", **card} for card in local_guardian.cards(host)]
            chosen = [card for card in chosen if card["address"] in addresses]
        else:
            chosen = _observe(host, wanted, addresses, release)

    def for_people() -> None:
        for card in chosen:
            planned = f"would {'give back' if release else 'take back'} {card['address']}"
            show(printable(planned if dry_run else describe(card)))

    result = {"dry_run": dry_run, "cards": chosen, "ended_pods": ended, "outlasts_reboot": not unsaved}
    emit(result, output, for_people)
    if dry_run:
        say("".join(f"It would end pod {printable(pod)}.\n" for pod in ended) + "Nothing was changed.")
    elif not release and duration is None:
        say("To lend them again: sudo gpufleet node reclaim --release")


def _pods(cards: Sequence[Card], status: Mapping[str, Any], everything: bool) -> set[str]:
    """With the last card, the pods that ask for none end too."""
    without_card = status.get("cpu_work", {}).get("pods", []) if everything else []
    return {*without_card, *(pod for card in cards for pod in card["pods"])}


def _taken(host: Host, known: Sequence[Card]) -> reclaims.Reclaims:
    try:
        if (found := reclaims.read(host)) is not None:
            return found
        damaged = False
    except FleetError:
        damaged = True
    if (followed := (live_status(host) or {}).get("reclaims")) is not None:
        return dict(followed)
    if damaged:
        say(f"{RECLAIMS} cannot be read, so every card counts as taken back until it is released.")
    return {card["uuid"] or card["address"]: None for card in known if damaged}


def _observe(host: Host, wanted: reclaims.Reclaims, addresses: set[str], release: bool) -> list[Card]:
    status: dict[str, Any] = {}

    def heard() -> bool:
        status.clear()
        status.update(live_status(host) or {})
        return status.get("reclaims") == wanted and all(card["state"] != "starting" for card in chosen())

    def chosen() -> list[Card]:
        return [card for card in status["cards"] if card["address"] in addresses]

    def left() -> list[str]:
        everything = all(card["reclaimed"] for card in status["cards"])
        return sorted(_pods(chosen(), status, everything) - set(status["stopped_pods"]))

    # A switch of another card's mode stops the guardian for a moment.
    if not (live_status(host) or host.exists(JOURNAL)) or not wait_until(heard, ANSWER_SECONDS, 0.05):
        rest = (
            "It lends the cards when it is back."
            if release
            else "No new job starts, and running ones end when it is back."
        )
        raise FleetError(f"The wish is recorded, but the guardian does not answer. {rest} {CHECK}")
    if not release and (pods := left()):
        grace = seconds(status["policy"]["grace"]) if status["policy"] else Policy.grace
        say(printable(f"Ending {', '.join(pods)} within {span(grace)}."))
        if not wait_until(lambda: heard() and not left(), grace + ANSWER_SECONDS, 0.1):
            raise FleetError(f"The cards are withdrawn, but a job on them has not ended within {span(grace)}. {CHECK}")
    # Kubelet goes on listing an ended pod for some seconds.
    return [{**card, "pods": [pod for pod in card["pods"] if pod not in status["stopped_pods"]]} for card in chosen()]

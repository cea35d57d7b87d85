"""The owner's view of the cards that VMs have or may get, from gpufleet-vm-cards.service."""

from collections.abc import Callable, Collection, Sequence

from ansible_collections.gpufleet.core.plugins.module_utils.base.durations import span
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import service_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.layout import SERVICE
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.service_status import (
    CardStatus,
    Status,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.systemd import UNIT_DIR

from ..common.output import printable, say

ANSWER_SECONDS, SWITCH_SECONDS = 20, 300
CHECK = f"See `journalctl -u {SERVICE}`."


def describe(cards: Sequence[CardStatus]) -> list[str]:
    """For `node status`."""
    lines = []
    for card in cards:
        address, withheld, pods = card["address"], card["withheld"], ", ".join(card["pods"])
        if card["for_vms"]:
            user = f"the VM of pod {pods} has it" if pods else "no VM has it"
            lines.append(f"{address}  {'; '.join(filter(None, (user, withheld)))}; your programs cannot see it")
            command = "reclaim" if card["allowed"] else f"gpu-mode nvidia{' --evict' * bool(pods)}"
            lines.append(f"  to take it back: sudo gpufleet node {command} --gpu {address}")
        elif card["allowed"]:
            lines.append(f"{address}  {f'stays with you: {withheld}' if withheld else 'may go to a VM while idle'}")
    return lines


def await_cards(host: Host, heard: Callable[[Status], bool], taken: Collection[str]) -> None:
    """Until the service has `heard`, no VM has a `taken` card, and those on demand are with NVIDIA's driver."""
    if not host.exists(f"{UNIT_DIR}/{SERVICE}"):
        return
    latest: list[Status] = []

    def follows() -> bool:
        latest[:] = [status] if (status := service_status.live(host)) else latest
        return bool(status and heard(status))

    def cards() -> list[CardStatus]:
        return [card for card in latest[0]["cards"] if card["address"] in taken]

    def pods() -> list[str]:
        return [pod for card in cards() for pod in card["pods"]]

    def away() -> list[str]:
        return [card["address"] for card in cards() if card["for_vms"] and card["allowed"]]

    told = {""}

    def is_done() -> bool:
        if (problem := latest[0]["problem"]) not in told:
            told.add(problem)
            say(printable(f"{problem} It is tried again."))
        return follows() and latest[0]["settled"] and not pods() and not away()

    if not wait_until(follows, ANSWER_SECONDS, 0.05):
        raise FleetError(f"The wish is recorded, but {SERVICE} does not answer. It acts when it is back. {CHECK}")
    if not taken:
        return
    wait_until(lambda: follows() and (latest[0]["settled"] or pods()), ANSWER_SECONDS, 0.05)
    if pods():
        seconds = latest[0]["grace"]
        say(printable(f"Shutting down the VM of {', '.join(pods())} within {span(seconds)}."))
        if not wait_until(lambda: follows() and not pods(), seconds + ANSWER_SECONDS, 0.1):
            raise FleetError(f"The cards are withdrawn, but a VM has not ended within {span(seconds)}. {CHECK}")
    if away():
        say(f"Giving {', '.join(away())} back to the NVIDIA driver.")
    if not wait_until(is_done, SWITCH_SECONDS, 0.1):
        why = latest[0]["problem"] or CHECK
        raise FleetError(printable(f"{', '.join(away()) or 'A card'} is not back yet, and this goes on. {why}"))
    for address in (card["address"] for card in cards() if card["for_vms"]):
        say(f"{address} stays in vfio mode. For your own programs: sudo gpufleet node gpu-mode nvidia --gpu {address}")


def await_pause(host: Host) -> None:
    """A paused machine gives its owner the cards on demand, once no VM has them."""

    def heard(status: Status) -> bool:
        return all(card["withheld"] for card in status["cards"])

    await_cards(host, heard, [card["address"] for card in service_status.cards(host).values() if card["allowed"]])

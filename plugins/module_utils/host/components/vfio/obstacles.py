"""Why cards cannot be switched, found without a write."""

from __future__ import annotations

import posixpath
import shutil
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ....base.errors import Problem
from ....nodes import drain
from ....nodes.drain import Work
from ...engine.system import Host
from ...hardware import display_module
from ...hardware.pci import DEVICES
from . import binding, holders, services
from .cards import Bus, Card
from .layout import BOOT_SCRIPT, JOURNAL, RECORD
from .node import Node

IFF_UP = 1
LEAST_FREE = 128 * 1024


class Users(NamedTuple):
    work: list[Work]
    """What can be waited for, or evicted."""
    pods: list[Problem]
    """Those that are no such work, as a DaemonSet's."""
    others: list[Problem]


def full_disks(host: Host) -> list[Problem]:
    """Otherwise a switch would fail only after it has ended people's work."""
    problems = []
    for folder in (host.nearest(posixpath.dirname(file)) for file in (RECORD, BOOT_SCRIPT, JOURNAL)):
        usage = shutil.disk_usage(host.path(folder))
        # Not `free`, which leaves out the blocks that are kept for root. Some file systems give no size.
        if usage.total and usage.total - usage.used < LEAST_FREE:
            problems.append(Problem("disk_full", f"The disk that holds {folder} is full.", "Free some space there."))
    return problems


def against_vfio(bus: Bus, cards: Sequence[Card], allow_display: bool) -> list[Problem]:
    host = bus.host
    company = [*cards, *bus.recorded()]
    problems: list[Problem] = []
    for card in cards:
        problems += bus.verdict(card, company).problems
        if card.device.mode != "vfio" and not allow_display and bus.shows_a_picture(card):
            fix = "If the machine can do without, pass --allow-display, or set vfio_mode_allow_display=true."
            problems.append(Problem("display", f"{card} drives this machine's display, which would go dark.", fix))
        for address in card.ids:
            problems += _carried(bus, address)
    if not binding.can_load(host, binding.VFIO_PCI):
        fix = "Install its modules (on Ubuntu, linux-modules-extra), or reboot if the kernel was upgraded."
        problems.append(Problem("no_vfio", "The running kernel has no vfio-pci.", fix))
    return list(dict.fromkeys(problems))


def against_nvidia(bus: Bus, cards: Sequence[Card]) -> list[Problem]:
    return [
        Problem(
            "iommu_group_shared",
            f"{card} shares its IOMMU group with {other.address}, which no VM could use without it.",
            "Switch both.",
        )
        for card in cards
        for other in bus.recorded()
        if other not in cards and bus.share_a_group(card, other)
    ]


def users(
    bus: Bus, node: Node | None, functions: Sequence[str], stoppable: Collection[str], discreet: bool = False
) -> Users:
    """Who has these functions, but for the services that a switch stops. The cluster gets a `discreet` answer."""
    if functions and services.FABRIC in stoppable:
        # Stopping Fabric Manager ends the jobs on every card.
        functions = [*functions, *(card.address for card in bus.gpus if card.device.mode == "nvidia")]
    cards = {name: card for name in functions if (card := bus.card(name))}
    running = node.work() if node and cards else []
    work = {item["uid"]: item for card in cards.values() for item in (node.given(bus, card, running) if node else ())}
    pods, others = [], []
    for holder in holders.find(bus.host, cards):
        held = f"{cards[holder.function]} is in use by {'a program on this machine' if discreet else holder}"
        if found := next((item for item in running if item["uid"] == holder.pod), None):
            work[holder.pod] = found
        elif holder.pod:
            pod = node.pod_name(holder.pod) if node else holder.pod
            pods.append(Problem("held", f"{held}, in pod {pod}.", "Take that pod off this node."))
        elif holder.service not in stoppable:
            others.append(Problem("held", f"{held}.", "End that program first."))
    if services.display_module_holds(bus.host, functions) and display_module.is_used(bus.host):
        message = f"The module {display_module.NAME} keeps every card open, and a desktop or the console uses it."
        fix = "Stop the display manager. If the console is the user, boot with nvidia_drm.modeset=0."
        others.append(Problem("held", message, fix))
    return Users(list(work.values()), list(dict.fromkeys(pods)), list(dict.fromkeys(others)))


def in_the_way(work: Sequence[Work]) -> list[Problem]:
    fix = "Pass --wait or --evict, or set vfio_mode_wait or vfio_mode_evict."
    return [Problem("work", f"The switch would cut off {drain.describe(item)}.", fix) for item in work]


def unadmitted(node: Node) -> list[Problem]:
    """Kubelet would fail these pods if it met them while the guardian is stopped, or give them the card."""
    message = "A card of this node is about to go to {}."
    return [Problem("work", message.format(drain.title(item)), "Try again.") for item in node.awaiting_cards()]


def _carried(bus: Bus, address: str) -> list[Problem]:
    """What the kernel itself uses, which no process holds. Some cards have a USB port."""
    host = bus.host
    things = [f"the disk {folder.name}" for folder in holders.children(host, address, "block")[:1]]
    for folder in holders.children(host, address, "net"):
        if int((folder / "flags").read_text(), 16) & IFF_UP:
            things.append(f"the network interface {folder.name}")
    if host.read(f"{DEVICES}/{address}/sriov_numvfs") not in (None, "0"):
        things.append("virtual functions")
    return [
        Problem("carries", f"{address} carries {thing}, which this machine would lose.", "Unplug it or turn it off.")
        for thing in things
    ]

"""A node's status. Every surface takes it from `derive`, so that they all agree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import cache, partial
from typing import Any, TypedDict

from ..base import durations, quantities
from ..base.values import printable
from ..kube.client import Json, KubeClient
from ..kube.errors import Forbidden, NotFound
from ..kube.objects import condition, labels_of
from ..kube.paths import NODES
from . import card_states, drain, holds, notices, resources
from .access.tunnels import Reports, TunnelState
from .card_states import CardState
from .drain import Work
from .holds import Hold, NoSuchNode
from .resources import RESERVED_PREFIX
from .vfio import passthrough_states

PROVISIONING, ONLINE, DRAINING, OFFLINE = "provisioning", "online", "draining", "offline"
REGISTRATIONS = "/apis/gpufleet.io/v1/noderegistrations"
# A kubelet may not read registrations, and a cluster without a hub has none.
_UNREADABLE = (Forbidden, NotFound)
# Not a reservation's name, which is a second one for the same card.
OFFERED = ("nvidia.com/", resources.VM_PREFIX)
LEASE_NAMESPACE = "kube-node-lease"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{LEASE_NAMESPACE}/leases"
SILENT = "it has stopped reporting"
UNSERVED = "its guardian is stopped or starting"
# kubelet stamps its first conditions by its own clock, just before the server stamps the Node.
FIRST_REPORT = timedelta(seconds=5)


Judge = Callable[[Mapping[str, Any], int], dict[str, str]]
"""Given a Node and the count of its pods, why its cards cannot be had. A higher layer decides that."""


class Cards(TypedDict):
    product: str | None
    count: int
    allocatable: int
    in_use: int
    each: list[CardState] | None
    vfio: list[str]
    """The addresses of the cards that are set aside for VMs."""
    unavailable: dict[str, str]
    """By a card's address, why nobody can get it now, as one of capacity's reasons."""


class Status(TypedDict):
    name: str
    status: str
    reason: str
    last_heartbeat: str | None
    """Of a node that has fallen silent, if the caller may read its Lease."""
    owner: str | None
    holds: list[Hold]
    cards: Cards
    work: list[Work]
    tunnel: TunnelState | None
    """None when the node has none, or the caller may not read its registration."""
    upgrade: notices.Notice | None
    """What the last rollout has left to the owner."""


def derive(
    node: Mapping[str, Any] | None, work: Sequence[Work] = (), cards: Sequence[CardState] | None = None
) -> tuple[str, str]:
    """The status and its reason. `node` is None for a machine that is registered and has no Node.

    `cards` spares reading the guardian's list again.
    """
    if node is None:
        return PROVISIONING, "it is registered and has not joined yet"
    if any(hold["holder"] == holds.REPROVISION for hold in holds.read(node)):
        return PROVISIONING, "it is being re-provisioned"
    if not (ready := condition(node, "Ready")):
        return PROVISIONING, "it has joined and has not reported yet"
    if ready["status"] != "True":
        message = printable(" ".join(ready.get("message", "").split())[:200]) or "no cause was given"
        if ready["status"] != "False":
            return OFFLINE, SILENT
        if (ready.get("lastTransitionTime") or "") <= _later(node["metadata"]["creationTimestamp"], FIRST_REPORT):
            return PROVISIONING, f"it has joined and is not ready yet: {message}"
        return OFFLINE, f"it is not ready: {message}"
    if held := holds.read(node):
        left = f"{count_work(work)} left" if work else "empty"
        return DRAINING, f"held by {' and '.join(hold['holder'] for hold in held)}; {left}"
    if is_unserved(node, (card_states.read(node) or ()) if cards is None else cards):
        return ONLINE, f"it offers no card, as {UNSERVED}"
    return ONLINE, "it takes new work"


def is_unserved(node: Mapping[str, Any], cards: Sequence[CardState]) -> bool:
    """Whether the guardian is away. Its list of cards outlasts it, and kubelet then offers none of them.

    Kubelet calls them unhealthy at once, and forgets them after five minutes.
    """
    cut = card_states.offered(card for card in cards if card["state"] not in ("starting", "vfio"))
    if not cut or any(name in cut or name.startswith(RESERVED_PREFIX) for name in _listed(node, "allocatable")):
        return False
    if not (listed := _listed(node, "capacity")):
        return True
    # A guardian that runs may also offer nothing: of a card that is claimed, or that pods of an earlier setting fill.
    earlier = any(number > cut.get(name, 0) for name, number in listed.items() if resources.may_be_card(name))
    return any(
        card["state"] == "free" or (card["state"] == "lent" and not earlier and not card["claimants"])
        for card in cards
        if not (card["mig_enabled"] and (card["exclusive"] or all(each["fault"] for each in card["instances"])))
    )


def silence(node: Mapping[str, Any], lease: Mapping[str, Any] | None) -> tuple[str, str | None]:
    """For a silent node, the reason and its last heartbeat.

    The Node's own stamp is renewed only every five minutes. The Lease has it by the node's clock, which may be ahead.
    """
    try:
        stamps = (lease or {})["spec"]["renewTime"], condition(node, "Ready").get("lastTransitionTime") or "9999"
        heard = datetime.fromisoformat(min(stamps)[:19]).replace(tzinfo=timezone.utc)
    except (KeyError, TypeError, ValueError):
        return SILENT, None
    ago = (datetime.now(timezone.utc) - heard).total_seconds()
    return f"it has not reported for {durations.roughly(ago) or 'under a minute'}", f"{heard:%Y-%m-%dT%H:%M:%SZ}"


def read_lease(api: KubeClient, name: str) -> Json | None:
    with suppress(*_UNREADABLE):
        return api.read(LEASES, name)
    return None


def assemble(
    name: str,
    node: Json | None,
    work: list[Work],
    registration: Json | None,
    tunnels: Reports,
    lease: Callable[[], Json | None] = lambda: None,
    judge: Judge | None = None,
) -> Status:
    status, reason = derive(node, work)
    reason, heard = silence(node, lease()) if node and reason == SILENT else (reason, None)
    return Status(
        name=name,
        status=status,
        reason=reason,
        last_heartbeat=heard,
        owner=registration["spec"].get("owner") if registration else None,
        holds=holds.read(node) if node else [],
        cards=cards(node or {}, work, judge),
        work=drain.with_units(work, node),
        tunnel=tunnels.state(registration),
        upgrade=notices.waiting(node or {}),
    )


def of_node(api: KubeClient, name: str, judge: Judge | None = None) -> Status:
    name = holds.as_node_name(name)
    registration = None
    with suppress(*_UNREADABLE):
        registration = api.read(REGISTRATIONS, name)
    try:
        node = holds.get_node(api, name)
    except NoSuchNode:
        if registration is None:
            raise
        node = None
    work, tunnels = drain.list_work(api, name), _tunnels(api, [registration])
    return assemble(name, node, work, registration, tunnels, partial(read_lease, api, name), judge)


def of_all(api: KubeClient, judge: Judge | None = None) -> list[Status]:
    """Five requests at most, however many nodes there are."""

    @cache
    def leases() -> dict[str, Json]:
        with suppress(*_UNREADABLE):
            return api.by_name(LEASES)
        return {}

    def lease(name: str) -> Json | None:
        return leases().get(name)

    nodes, registrations = api.by_name(NODES), {}
    with suppress(*_UNREADABLE):
        registrations = api.by_name(REGISTRATIONS)
    work = defaultdict(list)
    for item in drain.list_work(api):
        work[item["node"]].append(item)
    names = sorted(nodes.keys() | registrations.keys())
    tunnels = _tunnels(api, registrations.values())
    return [
        assemble(name, nodes.get(name), work[name], registrations.get(name), tunnels, partial(lease, name), judge)
        for name in names
    ]


def cards(node: Mapping[str, Any], work: Sequence[Work], judge: Judge | None = None) -> Cards:
    labels, each = labels_of(node), card_states.read(node)
    allocatable = node.get("status", {}).get("allocatable") or {}
    return Cards(
        product=labels.get("nvidia.com/gpu.product"),
        count=_number(labels.get("nvidia.com/gpu.count", "")),
        allocatable=sum(_number(count) for name, count in allocatable.items() if name.startswith(OFFERED)),
        in_use=sum(item["gpus"] for item in work),
        each=each,
        vfio=[card["address"] for card in passthrough_states.in_vfio(node)],
        unavailable=judge(node, len(work)) if judge and each else {},
    )


def summary(status: Status) -> str:
    return f"{status['name']} is {status['status']}: {status['reason']}"


def count_work(work: Sequence[Work]) -> str:
    """Such as `2 pods and 1 VM`."""
    counts = {word: sum(item["kind"] == word.lower() for item in work) for word in ("pod", "VM")}
    return " and ".join(f"{count} {word}{'s' if count > 1 else ''}" for word, count in counts.items() if count)


def _listed(node: Mapping[str, Any], side: str) -> dict[str, int]:
    """What a guardian may have offered."""
    amounts = (node.get("status") or {}).get(side) or {}
    ours = (name for name in amounts if resources.may_be_card(name) or name.startswith(RESERVED_PREFIX))
    return {name: number for name in ours if (number := _number(amounts[name]))}


def _tunnels(api: KubeClient, registrations: Iterable[Json | None]) -> Reports:
    return Reports.read(api) if any(each and each["spec"].get("tunnelKey") for each in registrations) else Reports({})


def _number(quantity: object) -> int:
    try:
        return quantities.count(quantity)
    except ValueError:
        return 0


def _later(stamp: str, delay: timedelta) -> str:
    """Such stamps sort as their times do, so that one which a node made up need not be parsed."""
    return (datetime.fromisoformat(stamp.removesuffix("Z")) + delay).strftime("%Y-%m-%dT%H:%M:%SZ")

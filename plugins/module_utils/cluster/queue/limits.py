"""Whether a job could ever start, so that one that could not is refused when it is submitted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from ...kube.client import KubeClient
from ...kube.objects import listed, name_of
from ...kube.paths import NAMESPACES, NODES
from ...nodes.resources import WHOLE
from ..capacity.supply import Offer
from ..pools.ceilings import CPU, MEMORY, MI
from ..pools.pool import quotas as quotas_path
from ..reservations import reservation
from ..reservations.reservation import Reservation
from . import quotas, reasons
from .demand import Need
from .quotas import Pool, Quota
from .sites import Node, Request, Site

_RAISE = "An admin can raise that with `gpufleet pool set`."
_ALLOW = "An admin, or a lent machine's owner, allows a card for VMs with `gpufleet node gpu-mode auto`."


def why_never(api: KubeClient, pool: str, need: Need, can_move: bool = True) -> str:
    """Empty if some node could meet the need within the pool's quota or by borrowing, whatever it is doing now."""
    namespace = api.get(NAMESPACES, pool)
    if not namespace or (chosen := quotas.settings_of(namespace)) is None:
        return f"There is no pool {pool}. See `gpufleet pool list`."
    reservations = reservation.oldest_first(api.list_if_served(reservation.PATH))
    claims = [each.name for each in reservations if pool in each.namespaces]
    found = Pool(chosen, filter(None, map(Quota.of, api.list(quotas_path(pool)))), claims)
    nodes = {name_of(each): Node.of(each) for each in api.each(NODES)}
    return explain(pool, found, nodes.items(), reservations, need, can_move)


def lending(api: KubeClient, need: Need) -> set[bool]:
    """For the nodes that could meet the need, whether they are lent."""
    sites = (_at_its_best(name_of(each), Node.of(each), ()) for each in api.each(NODES))
    return {site.node.machine.lent for site in sites if not site.obstacle(Request.of(need, need.memory_mib))}


def explain(
    name: str,
    pool: Pool,
    nodes: Iterable[tuple[str, Node]],
    reservations: Iterable[Reservation],
    need: Need,
    can_move: bool = True,
) -> str:
    if need.reservation and not (need.resource == WHOLE and need.count):
        return f"A reservation gives whole cards. Ask for at least one of {WHOLE}, or for no reservation."
    if not pool.may_claim(need):
        known = f"It may claim {listed(sorted(pool.claims))}." if pool.claims else "It may claim none."
        return f"There is no reservation {need.reservation} that the pool {name} may claim. {known}"
    closed = {each.resource for each in reservations if each.exclusive}
    sites = [_at_its_best(key, node, closed) for key, node in nodes]
    by_nodes = _by_nodes(sites, pool.request(need)) or _by_type(name, pool, sites, need)
    return " ".join(filter(None, [by_nodes, _by_quota(name, pool, need, can_move)]))


def _at_its_best(name: str, node: Node, closed: Collection[str]) -> Site:
    """Empty, in service, and with every card on offer but those that are kept for claimants."""
    machine = node.machine
    units = [
        unit._replace(cause="reserved" * (unit.reservation in closed), idle=unit.replicas, claimed=False)
        for unit in machine.units
    ]
    offered: Counter[str] = Counter()
    for unit in units:
        offered[unit.resource] += unit.replicas * (not unit.cause)
        if unit.reservation:
            offered[unit.reservation] += 1
    offers = {resource: offer._replace(allocatable=offer.listed) for resource, offer in machine.offers.items()}
    offers |= {resource: Offer(amount, amount, "") for resource, amount in offered.items()}
    best = machine._replace(units=units, offers=offers, block="", unserved=False, taints=[])
    # One that the guardian does not list yet is on its way back from vfio mode.
    known = {unit.card for unit in units}
    cards = tuple(
        card._replace(
            in_vfio=card.in_vfio or card.address not in known,
            on_demand=card.on_demand or not card.in_vfio,
            withheld=False,
        )
        for card in node.modes.cards
    )
    return Site(name, node._replace(machine=best, modes=node.modes._replace(cards=cards)))


def _by_nodes(sites: Sequence[Site], request: Request) -> str:
    need, obstacles = request.need, {site: site.obstacle(request) for site in sites}
    if "" in obstacles.values() or any(site.for_job(request) for site in sites):
        return ""
    if not sites:
        return "The cluster has no node."
    if not need.lent and any(not site.obstacle(request._replace(need=need._replace(lent=True))) for site in sites):
        return f"Only lent machines have {reasons.cards(need)}, and this {reasons.noun(need)} must stay off those."
    if need.vm:
        return _for_vm(obstacles, request)
    if small := [site for site, obstacle in obstacles.items() if obstacle in (CPU, MEMORY)]:
        sizes = sorted({_most_of(site, request) for site in small}, reverse=True)
        where = f" with {reasons.cards(need)}" * bool(need.count)
        return (
            f"No node{where} can give a job {_size(request.cpu, request.memory // MI)}."
            f" The most that one can give is {', or '.join(_size(*each) for each in sizes[:3])}."
        )
    if not need.count:
        return "Every node that this job may use takes only work with a card."
    notes = {
        "one_slice": "A job gets at most one slice of each card.",
        "vm": "Some cards are set aside for VMs.",
        "reserved": "Some cards are kept for a reservation's claimants.",
    }
    said = [note for obstacle, note in notes.items() if obstacle in obstacles.values()]
    if (need.model or need.gpu_memory_mib) and any(len(e.models) > 1 for s in sites if (e := s.units(request))):
        said.append("On a node with mixed cards a job may get any of them, so each must do.")
    return " ".join([f"No node has {reasons.cards(need).removesuffix(' on one node')}.", *said, _stock(sites, request)])


def _for_vm(obstacles: Mapping[Site, str], request: Request) -> str:
    need, causes = request.need, set(obstacles.values())
    if need.node and not causes - {"elsewhere"}:
        return f"Its disk is on {need.node}, which has left the cluster. It can start once that machine joins again."
    if causes & {CPU, MEMORY}:
        where = f" with {reasons.cards(need)}" * bool(need.count)
        size = f"{_size(need.millicpus, need.memory_mib)}, of which KubeVirt takes a part"
        return f"No node{where} can give a VM {size}. Ask for less with --cpu or --memory."
    if causes <= {"no_vms", "elsewhere", "lent"}:
        which = f"{need.node}, where its disk is, cannot" if need.node else "No node can"
        return f"{which} run VMs now. That takes KubeVirt and /dev/kvm: ask the operator."
    kinds = {f"{len(kind)} of {kind[0].model}" for site in obstacles for kind in site.stock.kinds(lambda _: True)}
    stock = f"One VM can have up to {listed(sorted(kinds), 12)}." if kinds and not need.node else _ALLOW
    which = f"{need.node}, where its disk is, lacks" if need.node else "No node has"
    return f"{which} {reasons.cards(need).removesuffix(' on one node')}. {stock}"


def _most_of(site: Site, request: Request) -> tuple[int, int]:
    """In thousandths of a CPU, and in MiB."""

    def most(field: str, upper: int) -> int:
        least, low = request.need._replace(millicpus=1, memory_mib=1), 0
        while low < upper:
            middle = (low + upper + 1) // 2
            need = least._replace(millicpus=middle) if field == CPU else least._replace(memory_mib=middle)
            low, upper = (low, middle - 1) if site.obstacle(Request.of(need, need.memory_mib)) else (middle, upper)
        return low

    return most(CPU, site.free.cpu), most(MEMORY, site.free.memory // MI)


def _size(millicpus: int, memory_mib: int) -> str:
    return f"{millicpus / 1000:g} CPUs and {memory_mib} MiB of memory"


def _stock(sites: Sequence[Site], request: Request) -> str:
    most: dict[str, int] = {}
    for site in sites:
        offered = site.free.claims if request.need.reservation else site.free.resources
        for resource, units in offered.items():
            if units.at_once and (resource == request.resource or not request.need.reservation):
                size = [f"{units.memory_mib} MiB"] if units.memory_mib else []
                facts = ", ".join([*units.models, *size, *["lent"] * site.node.machine.lent])
                kind = f"{resource} ({facts})" if facts else resource
                most[kind] = max(most.get(kind, 0), units.at_once)
    kinds = [f"{most[kind]} of {kind}" for kind in sorted(most, key=lambda kind: (request.resource not in kind, kind))]
    return f"One job can have up to {listed(kinds, 12)}." if kinds else "No node has a card for it."


def _by_type(name: str, pool: Pool, sites: Sequence[Site], need: Need) -> str:
    need = pool.within(need, pool.cards.quota)
    if not need.barred or not all(site.obstacle(pool.request(need)) for site in sites):
        return ""
    kind = max(site.barred(need) for site in sites)
    return (
        f"The VM needs {need.count} of {kind}, and the quota of the pool {name} is {pool.cards.quota[kind]}. {_RAISE}"
    )


def _by_quota(name: str, pool: Pool, need: Need, can_move: bool) -> str:
    charges, what = pool.charges(need, can_move and pool.may_borrow(need)), reasons.noun(need)
    if not (lacking := quotas.lacking(pool.ceilings | pool.cards.quota, charges)):
        return ""
    if lacking != need.resource:
        most, asked = (_amount(lacking, each[lacking]) for each in (pool.ceilings, charges))
        return f"The {what} takes {asked} of {lacking}, and the ceiling of the pool {name} is {most}. {_RAISE}"
    quota = listed([f"{amount} of {kind}" for kind, amount in pool.cards.quota.items() if amount]) or "no cards"
    fixed = f" A {what} that cannot be interrupted does not borrow." * pool.may_borrow(need)
    return f"The {what} needs {need.count} of {lacking}, and the quota of the pool {name} is {quota}.{fixed} {_RAISE}"


def _amount(name: str, amount: int) -> str:
    if name.endswith(CPU):
        return f"{amount / 1000:g}"
    return f"{amount // MI} MiB" if name.endswith((MEMORY, "storage")) else str(amount)

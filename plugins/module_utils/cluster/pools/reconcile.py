"""What follows from the pools' settings and the Nodes. The worker brings it about whenever they change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ...base.errors import Denied, FleetError
from ...base.waiting import wait_until
from ...kube.errors import ApiError, Conflict, NotFound
from ...kube.objects import is_terminating
from ...kube.paths import NAMESPACES, NODES, path_of
from ...nodes.resources import VM_PREFIX, WHOLE
from ..policy import Object
from ..store import Store
from . import ceilings, network, settings, spare, taint, tenants, units
from .pool import ACCOUNTING, QUOTA, counted, is_pool, quotas, require_format


class Reconciler:
    """Of each pool's NetworkPolicy, ceilings and members' binding. It starts with the pools as the cluster holds them.

    `warnings` name those that this release cannot read, and leaves alone.
    """

    def __init__(
        self, store: Store, nodes: Sequence[Object] | None = None, variables: Mapping[str, str] | None = None
    ) -> None:
        self._store, self._nodes, self._variables = store, nodes, variables
        self._pools: dict[str, tuple[Mapping[str, int], settings.Settings]] = {}
        self._quotas = {(e["metadata"]["namespace"], e["metadata"]["name"]): e for e in store.api.list(quotas())}
        self.warnings: list[str] = []
        self.namespaces = store.api.by_name(NAMESPACES)
        for name, namespace in self.namespaces.items():
            if is_pool(namespace) and not is_terminating(namespace):
                try:
                    require_format(namespace)
                    self.want(name, counted(self._quotas.get((name, QUOTA))).quota, settings.read(namespace))
                except Denied as error:
                    self.warnings.append(str(error))

    def want(self, pool: str, cards: Mapping[str, int], chosen: settings.Settings) -> None:
        self._pools[pool] = cards, chosen

    def guests(self, namespace: str) -> list[str]:
        """The pools to which it is opened."""
        return [pool for pool, (_, chosen) in self._pools.items() if namespace in chosen.open]

    def outdated(self) -> list[Object]:
        if not self._pools:
            return []
        api, present = self._store.api, defaultdict(list)
        for each in api.list(network.POLICIES):
            present[each["metadata"]["namespace"]].append(each)
        nodes = api.list(NODES) if self._nodes is None else self._nodes
        around, small = network.survey(api, nodes, self._hub_variables()), units.of_nodes(nodes)
        opened = {pool: chosen.open for pool, (_, chosen) in self._pools.items()}
        found, bound = [], tenants.bindings(api, tenants.MEMBERS)
        for pool, (cards, chosen) in self._pools.items():
            policy = network.wanted(pool, opened, around, present[pool])
            quota = ceilings.wanted(pool, cards, chosen.limits, small)
            found += [] if network.is_stored(present[pool], policy) else [policy]
            found += [] if ceilings.is_stored(self._quotas.get((pool, ceilings.QUOTA)), quota) else [quota]
            # A rehearsal's listing lacks the one that it has only pretended to make.
            binding = tenants.members_binding(pool)
            found += [] if pool in bound or api.get(path_of(binding)) else [binding]
        return found

    def _hub_variables(self) -> Mapping[str, str]:
        with suppress(Denied):
            return self._store.settings().variables if self._variables is None else self._variables
        return {}


def title(wanted: Object) -> str:
    what = {"NetworkPolicy": "network policy", "RoleBinding": "members' rights"}.get(wanted["kind"], "ceilings")
    return f"Set the {what} of {wanted['metadata']['namespace']}"


def follow_nodes(store: Store) -> list[str]:
    """Says what it changed."""
    nodes = store.api.list(NODES)
    return [*taint.follow(store.api, nodes, taint.is_on(store.api)), *advertise(store, nodes)]


def follow_pools(store: Store, nodes: list[Object] | None = None) -> list[str]:
    """Says what it changed. One pool that fails does not keep the others from following."""
    reconciler, changes = Reconciler(store, nodes), []
    problems = list(reconciler.warnings)
    for each in reconciler.outdated():
        try:
            store.api.apply(each)
            changes.append(title(each))
        except ApiError as error:
            problems.append(f"{title(each)}: {error}")
    if problems:
        raise FleetError(" ".join(problems))
    return changes


def advertise(store: Store, nodes: list[Object]) -> list[str]:
    """Admission adds the pools' resources at any write to a Node's status, but those can be minutes apart."""
    changes = []
    for name in _closed(nodes):
        with suppress(Conflict, NotFound):
            if not _closed([store.api.patch(f"{NODES}/{name}/status", {})]):
                changes.append(f"Open {name} to pools")
    return changes


def await_nodes(store: Store, seconds: float) -> None:
    """For a policy that has just been stored. Until a node has its resources, no new pod of a pool can go there."""

    def opened() -> bool:
        advertise(store, store.api.list(NODES))
        return not _closed(store.api.list(NODES))

    if not wait_until(opened, seconds):
        fix = "Restart k3s on this server, and run again."
        raise FleetError(f"Admission does not open {', '.join(_closed(store.api.list(NODES)))} to pools. {fix}")


def _closed(nodes: list[Object]) -> list[str]:
    def lacks(node: Object) -> bool:
        capacity = node.get("status", {}).get("capacity", {})
        has_cards = any(name == WHOLE or name.startswith(VM_PREFIX) for name in capacity)
        return (has_cards and ACCOUNTING not in capacity) or spare.is_lacking(node)

    return [node["metadata"]["name"] for node in filter(lacks, nodes)]

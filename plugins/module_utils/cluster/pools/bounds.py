"""The objects that bound each pool, which follow from its cards, its settings, the other pools and the Nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ...base.errors import Denied
from ...kube.paths import NODES, collection
from ..policy import Object
from ..store import Store
from . import network, pool_settings, share
from .pool import NAMESPACES, QUOTA, describe, is_going, is_pool, require_format


class Bounds:
    """Starts as what the cluster holds. `warnings` name the pools that this release cannot read, and leaves alone."""

    def __init__(
        self, store: Store, nodes: Sequence[Object] | None = None, variables: Mapping[str, str] | None = None
    ) -> None:
        self._store, self._nodes, self._variables = store, nodes, variables
        self._pools: dict[str, tuple[Mapping[str, int], pool_settings.Settings]] = {}
        self._quotas = {_key(each): each for each in store.api.list(collection("v1", "ResourceQuota"))}
        self.warnings: list[str] = []
        self.namespaces = {each["metadata"]["name"]: each for each in store.api.list(NAMESPACES)}
        for name, namespace in self.namespaces.items():
            if is_pool(namespace) and not is_going(namespace):
                try:
                    require_format(namespace)
                    cards = describe(self._quotas[name, QUOTA])["quota"] if (name, QUOTA) in self._quotas else {}
                    self.want(name, cards, pool_settings.read(namespace))
                except Denied as error:
                    self.warnings.append(str(error))

    def want(self, pool: str, cards: Mapping[str, int], settings: pool_settings.Settings) -> None:
        self._pools[pool] = cards, settings

    def guests(self, namespace: str) -> list[str]:
        """The pools to which it is opened."""
        return [pool for pool, (_, settings) in self._pools.items() if namespace in settings.opened]

    def outdated(self) -> list[Object]:
        if not self._pools:
            return []
        api, present = self._store.api, defaultdict(list)
        for each in api.list(network.POLICIES):
            present[each["metadata"]["namespace"]].append(each)
        around = network.survey(api, api.list(NODES) if self._nodes is None else self._nodes, self._hub_variables())
        opened = {pool: settings.opened for pool, (_, settings) in self._pools.items()}
        found = []
        for pool, (cards, settings) in self._pools.items():
            policy = network.wanted(pool, opened, around, present[pool])
            quota = share.wanted(pool, cards, settings.limits)
            found += [] if network.is_stored(present[pool], policy) else [policy]
            found += [] if share.is_stored(self._quotas.get((pool, share.QUOTA)), quota) else [quota]
        return found

    def _hub_variables(self) -> Mapping[str, str]:
        with suppress(Denied):
            return self._store.settings().variables if self._variables is None else self._variables
        return {}


def title(wanted: Object) -> str:
    what = "network policy" if wanted["kind"] == "NetworkPolicy" else "ceilings"
    return f"Set the {what} of {wanted['metadata']['namespace']}"


def _key(found: Object) -> tuple[str, str]:
    return found["metadata"]["namespace"], found["metadata"]["name"]

"""The operations that change cluster objects alone. Each can be repeated, should it be cut short."""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import pools
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.outcome import Outcome
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import ADMIN, Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import nodes

from .claim import Claim
from .cluster import Cluster

# A layout that waits for work may wait for days, and would keep every other operation off its node.
SHARING_SECONDS = 120


def configure(api: Cluster, claim: Claim, name: str, parameters: Mapping[str, Any]) -> str:
    claim.step("Choosing the configuration")
    for note in nodes.choose(api, name, parameters.get("time_slicing"), parameters.get("mig")).remarks:
        claim.say(f"  {note}")
    claim.step("Waiting for the node")
    return nodes.summary(await_sharing(api, claim, name))


def await_sharing(api: Cluster, claim: Claim, name: str) -> nodes.View:
    return nodes.await_choice(api, name, SHARING_SECONDS, lambda line: claim.say(f"  {line}"))


def set_pool(api: Cluster, claim: Claim, name: str, parameters: Mapping[str, Any]) -> str:
    claim.step("Setting the pool")
    opened, limits = parameters.get("open"), parameters.get("limits")
    outcome = pools.put(api.store, _caller(claim), name, parameters["quota"], opened=opened, limits=limits)
    return _told(claim, outcome, f"The pool {name} is set.")


def delete_pool(api: Cluster, claim: Claim, name: str, parameters: Mapping[str, Any]) -> str:
    claim.step("Deleting the pool")
    outcome = pools.delete(api.store, _caller(claim), name, allow_busy=parameters["allow_busy"])
    return _told(claim, outcome, f"The pool {name} is deleted.")


def _caller(claim: Claim) -> Principal:
    return Principal(ADMIN, claim.spec.get("by", "").removeprefix(f"{ADMIN}:"), f"operation {claim.id}")


def _told(claim: Claim, outcome: Outcome, result: str) -> str:
    for change in outcome["changes"]:
        claim.say(f"  {change}.")
    for warning in outcome["warnings"]:
        claim.say(f"  Warning: {warning}")
    return result if outcome["changed"] else "Nothing was changed."

"""What the owner's wishes mean for a card that a VM has, or could get. Nothing here reads or keeps anything."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ..guardian.owner import reclaims
from ..guardian.owner.policy import Policy
from ..guardian.owner.watcher import Terms


class Claim(NamedTuple):
    withheld: str = ""
    """Why no VM may get it. Anyone in the cluster may read this."""
    ends: bool = False
    """Whether a VM that has it is shut down."""


def claim(names: Collection[str | None], terms: Terms, local: datetime, watched: Sequence[Mapping[str, Any]]) -> Claim:
    """`names` are a card's address and UUID, and `watched` the cards in the guardian's status."""
    if reclaims.in_force(terms.reclaims or {}, local.timestamp()).keys() & set(names):
        return Claim("its owner has taken it back", ends=True)
    policy = terms.policy or Policy()
    if kept := policy.withholds(names, local):
        return Claim(kept, ends=True)
    if terms.policy is None or terms.reclaims is None:
        return Claim("the owner's settings cannot be read")
    if policy.scope == "node" and any(card["state"] == "busy" for card in watched):
        used = [card["address"] for card in watched if any(use.get("certain") for use in card["processes"] or ())]
        return Claim("its owner is using a card of this machine", policy.ends_vms(names, local, used))
    return Claim("its owner has paused it" if terms.paused else "")

"""The decision: each card's state and health, from what is known of it, the owner's terms and the clock.

Nothing here reads or keeps anything. `ledger` does the keeping.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum

from . import reclaims
from .cards import Card
from .cdi import Coverage, device_name
from .plugin import Device
from .policy import Policy
from .reclaims import Reclaims
from .usage import Use

WHOLE_CARDS = "nvidia.com/gpu"


class State(StrEnum):
    STARTING = "starting"
    FREE = "free"
    LENT = "lent"
    BUSY = "busy"
    KEPT = "kept"
    FAILED = "failed"
    VFIO = "vfio"
    MIG = "mig"


WITHHELD = (State.BUSY, State.KEPT, State.FAILED)


@dataclass(frozen=True)
class Clock:
    monotonic: float
    local: datetime
    """With the machine's time zone."""


@dataclass(frozen=True)
class Terms:
    """What the owner has asked for. Either is None when its file cannot be read, and then nothing is lent."""

    policy: Policy | None = field(default_factory=Policy)
    reclaims: Reclaims | None = field(default_factory=dict)


@dataclass(frozen=True, order=True)
class Job:
    """A pod to which kubelet has given a card. While kubelet is down, only its UID may be known."""

    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.name else self.uid


@dataclass(frozen=True)
class Situation:
    card: Card
    surveyed: bool = True
    """Whether the owner's use has been looked for since the guardian started."""
    uses: tuple[Use, ...] = ()
    unused_since: float | None = None
    """When the owner's last use ended."""
    jobs: tuple[Job, ...] = ()
    finishing: bool = False
    """A container of its job has just exited, so the scheduler may be about to count the card as free."""


@dataclass(frozen=True)
class Verdict:
    situation: Situation
    state: State
    reason: str = ""
    """Anyone in the cluster may read it, so it never names the owner's process."""
    end_jobs: bool = False
    reclaimed: bool = False

    @property
    def card(self) -> Card:
        return self.situation.card

    @property
    def healthy(self) -> bool:
        """The scheduler takes what pods hold from the healthy count, so a held card must stay in it."""
        held = bool(self.situation.jobs) and not self.situation.finishing
        return self.state in (State.FREE, State.LENT) or (self.state in WITHHELD and held)


def decide(situations: Sequence[Situation], spec: Coverage, terms: Terms, clock: Clock) -> list[Verdict]:
    policy = terms.policy or Policy()
    taken = reclaims.in_force(terms.reclaims or {}, clock.local.timestamp())
    verdicts = []
    for situation in situations:
        names = {situation.card.address, *([situation.card.facts.uuid] if situation.card.facts else [])}
        in_scope = situations if policy.scope == "node" else [situation]
        ends = [until for name, until in taken.items() if name in names]
        reserved = _reserved(names, policy, clock)
        if ends:
            claim = Verdict(situation, State.KEPT, _reclaimed(ends, clock))
        elif reserved or terms.policy is None or terms.reclaims is None:
            claim = Verdict(situation, State.KEPT, reserved or "the owner's settings cannot be read")
        elif busy := _busy(situation, in_scope, policy, clock):
            claim = Verdict(situation, State.BUSY, busy)
        else:
            claim = Verdict(situation, State.LENT if situation.jobs else State.FREE)
        wanted = bool(reserved) or any(use.certain for other in in_scope for use in other.uses)
        end_jobs = bool(ends) or (wanted and policy.on_conflict == "evict")
        verdicts.append(replace(_unfit(situation, spec) or claim, end_jobs=end_jobs, reclaimed=bool(ends)))
    return verdicts


def devices(verdicts: Sequence[Verdict]) -> dict[str, list[Device]]:
    """A withheld card stays listed, so that the Node's capacity shows it."""
    whole = [
        Device(facts.uuid, device_name(facts.uuid), v.card.numa_node, v.reason, v.healthy, may_start=not v.end_jobs)
        for v in verdicts
        if (facts := v.card.facts) and not facts.mig_enabled and v.state in (State.FREE, State.LENT, *WITHHELD)
    ]
    return {WHOLE_CARDS: whole}


def _unfit(situation: Situation, spec: Coverage) -> Verdict | None:
    """Why the card cannot be lent, whatever the owner does."""
    card = situation.card
    if card.on_vfio:
        return Verdict(situation, State.VFIO, "it is bound to vfio-pci")
    if card.health.fault:
        return Verdict(situation, State.FAILED, card.health.fault)
    if not (card.facts and card.confirmed):
        return Verdict(situation, State.STARTING, "NVML has not answered for it yet")
    if card.facts.mig_enabled:
        return Verdict(situation, State.MIG, "MIG mode is on, so it cannot be used whole")
    if card.facts.uuid in spec.left_out:
        return Verdict(situation, State.FAILED, f"the CDI spec cannot name it: {spec.problem}")
    if spec.minors.get(card.facts.uuid) != card.facts.minor:
        return Verdict(situation, State.STARTING, "the CDI spec does not name it yet")
    if not situation.surveyed:
        return Verdict(situation, State.STARTING, "the search for the owner's use of it has not ended yet")
    return None


def _reserved(names: set[str], policy: Policy, clock: Clock) -> str:
    if names.intersection(policy.keep):
        return "its owner does not lend it"
    return "" if policy.lends_at(clock.local) else "its owner does not lend it at this hour"


def _reclaimed(ends: Sequence[float | None], clock: Clock) -> str:
    if None in ends:
        return "its owner has taken it back"
    until = datetime.fromtimestamp(max(filter(None, ends)), clock.local.tzinfo)
    return f"its owner has taken it back until {until:%Y-%m-%d %H:%M %Z}"


def _busy(situation: Situation, in_scope: Sequence[Situation], policy: Policy, clock: Clock) -> str:
    def in_use(one: Situation) -> bool:
        return bool(one.uses) or (one.unused_since is not None and clock.monotonic - one.unused_since < policy.quiet)

    if in_use(situation):
        return "its owner is using it"
    return "its owner is using another card of this machine" if any(map(in_use, in_scope)) else ""

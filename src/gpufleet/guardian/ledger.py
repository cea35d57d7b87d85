"""All that the guardian knows, and what of it outlasts a restart. It does no input or output, and reads no clock."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import Settings

from . import cpu_work, offers, usage
from .cards import Cards
from .cdi import Coverage
from .cpu_work import CpuWork
from .cuts import Cut, Cutter
from .demands import Demands
from .desk import Key, unit_of
from .nvml import Reading
from .offers import Clock, Situation, State, Terms, Verdict
from .policy import Policy
from .processes import Process
from .reshapes import Reshapes, Task
from .shapes import Shapes
from .tenancy import Holding, Job, Tenancy
from .usage import Holder, Listing

# How long kubelet is given to report a job's end, after one of its containers has exited.
FINISHING_SECONDS = 10
# Short enough that kubelet's call for the claimant's start, which may take 30 seconds, sees the borrower go.
BORROWER_GRACE_SECONDS = 20
# If a waiting claimant and a waiting borrower were sent for one card at once, kubelet could reject the borrower.
CLAIMANTS_FIRST_SECONDS = 2


@dataclass(frozen=True)
class Order:
    """For a job whose devices will not be given out again. Without a reason, it is only watched for its end."""

    reason: str = ""
    deadline: float | None = None
    """When it is killed. Without one, it is only asked to go, within its disruption budget."""


class Ledger:
    def __init__(
        self,
        settings: Settings,
        record: Mapping[str, Any],
        lasting: Mapping[str, Any],
        shapes: Mapping[str, Any] | None = None,
    ) -> None:
        """`record` is of this boot, and `lasting` is the cutter's."""
        self.shapes = Shapes(shapes or {})
        self.cutter, self.cut, self.reshapes = Cutter(lasting, self.shapes), Cut(), Reshapes()
        self.cpu_work = CpuWork()
        self._guests: Sequence[Job] = ()
        self._claimable_since: dict[str, float | None] = {}
        self.cards = Cards(settings, record.get("cards", []))
        self.deadlines: dict[Job, float] = {}
        """The jobs that must end, and by when."""
        self._listings: dict[str, Listing] = {}
        self._in_use: set[str] = set()
        self._unused_since: dict[str, float] = {}
        self._former_deadlines: dict[str, float] = {}
        with suppress(KeyError, TypeError, ValueError):
            self._in_use, self._unused_since = set(record["in_use"]), dict(record["unused_since"])
            self._former_deadlines = dict(record["deadlines"])

    def record(self) -> dict[str, Any]:
        return {
            "cards": [card.record() for card in self.cards.all()],
            "guests": [astuple(job) for job in self._guests],
            "in_use": sorted(self._in_use),
            "unused_since": dict(self._unused_since),
            "deadlines": self._former_deadlines | {job.uid: when for job, when in self.deadlines.items()},
        }

    @property
    def leaving(self) -> Sequence[Job]:
        """The pods without a card that must end."""
        return self._guests if self.cpu_work.end_jobs else ()

    def see_reading(self, reading: Reading, processes: tuple[Process, ...] | None, now: float) -> None:
        """A reading that failed leaves the last list standing: no answer never means idle."""
        if self.reshapes.is_stale(reading.address, reading.asked if reading.facts else now) and not reading.xids:
            return
        self.cards.see_reading(reading, now)
        if reading.facts:
            self._listings[reading.address] = Listing(reading.asked, processes)

    def decide(
        self,
        holders: Sequence[Holder],
        surveyed: frozenset[int],
        tenancy: Tenancy | None,
        spec: Coverage,
        terms: Terms,
        clock: Clock,
        demands: Demands,
        promises: Collection[Key],
        guests: Sequence[Job] = (),
    ) -> list[Verdict]:
        """`tenancy` is None until kubelet has first been asked. `guests` are the pods without a card."""
        now, policy, cards = clock.monotonic, terms.policy or Policy(), self.cards.all()
        # A card that is off the driver has no processes. A lost one may, but nobody will hear of their end.
        self._listings = {
            c.address: self._listings[c.address] for c in cards if c.confirmed and c.address in self._listings
        }
        listed = {process.pid for listing in self._listings.values() for process in listing.processes or ()}
        self.reshapes.follow(demands)
        working = {card.address for card in cards if self._is_in_work(card.address)}
        self.cut = self.cutter.cut(cards, demands, bool(working))
        held = tenancy.holdings if tenancy else ()
        unlisted = set(promises) - {holding.key for holding in held if not holding.lingers}
        held += tuple(Holding(*key) for key in sorted(unlisted))
        exits = tenancy.exits if tenancy else {}
        finishing = frozenset(job for job, exited in exits.items() if now - exited < FINISHING_SECONDS)
        situations = []
        for card in cards:
            facts, address = card.facts, card.address
            uses: tuple[usage.Use, ...] = ()
            if facts and card.confirmed:
                listing = self._listings.get(address)
                uses = usage.uses(facts.minor, listing, holders, listed, policy.ignored)
            looked = bool(facts and card.confirmed and facts.minor in surveyed and tenancy)
            if uses:
                self._in_use.add(address)
            elif looked and address in self._in_use:
                self._in_use.remove(address)
                self._unused_since[address] = now
            uuid, units = facts.uuid if facts else "", card.units if held else ()
            holdings = tuple(holding for holding in held if unit_of(holding.device) in units)
            since = self._claimable_since.get(address)
            reserved = demands.reserved.get(uuid)
            situation = Situation(
                card,
                looked,
                uses,
                self._unused_since.get(address),
                holdings,
                finishing,
                self.cut.offers.get(uuid, ()),
                reserved,
                claimants_first=bool(reserved) and (since is None or now < since + CLAIMANTS_FIRST_SECONDS),
                changing=uuid in self.cut.changes and not self.reshapes.given_up(address),
                working=address in working,
                lost=self.cut.to_remake(uuid),
            )
            situations.append(situation)
        verdicts = offers.decide(situations, spec, terms, clock)
        self.cpu_work = cpu_work.decide(verdicts, terms, clock)
        self._guests = guests
        self._note_claimable(verdicts, now)
        self._set_deadlines(verdicts, now, policy.grace)
        return verdicts

    def orders(self, verdicts: Sequence[Verdict], spent: Collection[Key], evict_for_mig: bool) -> dict[Job, Order]:
        """`spent` holds the devices that will not be given out again."""
        orders = {job: Order("the machine's owner wants it back", self.deadlines[job]) for job in self.leaving}
        for verdict in verdicts:
            situation, gpu = verdict.situation, f"GPU {verdict.card.name}"
            displaced = situation.displaced if situation.claimants else ()
            for holding in situation.holdings:
                if (job := holding.job) is None:
                    continue
                if verdict.end_jobs:
                    orders[job] = Order("the machine's owner wants its GPU back", self.deadlines[job])
                elif holding in displaced:
                    name = next(one.resource for one in situation.holdings if one.is_claim).partition("/")[2]
                    reason = f"it has borrowed {gpu}, which a pod of the reservation {name} has claimed"
                    orders[job] = Order(reason, self.deadlines[job])
                elif evict_for_mig and verdict.state is State.RESHAPING and job not in self.deadlines:
                    orders[job] = Order(f"{gpu} is to get another MIG layout")
                elif holding.key in spent or verdict.state in offers.WITHHELD:
                    orders.setdefault(job, Order())
        return orders

    def begin_reshapes(self, verdicts: Sequence[Verdict], now: float) -> tuple[Task, ...]:
        """Call it once kubelet's requests are answered from these verdicts."""
        asked = {address: listing.asked for address, listing in self._listings.items()}
        tasks = self.reshapes.begin(verdicts, self.cut, asked, now)
        for task in tasks:
            self.cutter.remember(task.facts, task.layout)
        return tasks

    def next_change(self, terms: Terms, now: float) -> float | None:
        """When a quiet time ends, or the claimants' head start."""
        quiet = (terms.policy or Policy()).quiet
        ends = [since + quiet for since in self._unused_since.values()]
        ends += [since + CLAIMANTS_FIRST_SECONDS for since in self._claimable_since.values() if since is not None]
        return min((end for end in ends if end > now), default=None)

    def _is_in_work(self, address: str) -> bool:
        listing = self._listings.get(address)
        return listing is not None and self.reshapes.is_stale(address, listing.asked)

    def _note_claimable(self, verdicts: Sequence[Verdict], now: float) -> None:
        for verdict in verdicts:
            address = verdict.card.address
            if verdict.reason or verdict.situation.claimed:
                self._claimable_since[address] = None
            elif self._claimable_since.get(address) is None:
                self._claimable_since[address] = now

    def _set_deadlines(self, verdicts: Sequence[Verdict], now: float, grace: float) -> None:
        """A deadline is never put off, not by a restart either."""
        known = self._former_deadlines | {job.uid: when for job, when in self.deadlines.items()}
        doomed = [(job, now + grace) for job in self.leaving]
        for verdict in verdicts:
            situation = verdict.situation
            if verdict.end_jobs:
                doomed += [(job, now + grace) for job in situation.jobs]
            if situation.claimed and situation.claimants:
                doomed += [(one.job, now + BORROWER_GRACE_SECONDS) for one in situation.displaced if one.job]
        self.deadlines = {}
        for job, latest in doomed:
            self.deadlines[job] = min(known.get(job.uid, latest), self.deadlines.get(job, latest), latest)
        if verdicts and all(verdict.state is not State.STARTING for verdict in verdicts):
            self._former_deadlines = {}

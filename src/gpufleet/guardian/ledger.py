"""All that the guardian knows, and what of it outlasts a restart. It does no input or output, and reads no clock."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.host.guardian_settings import Settings

from . import offers, usage
from .cards import Cards
from .cdi import Coverage
from .nvml import Reading
from .offers import Clock, Job, Situation, Terms, Verdict
from .policy import Policy
from .processes import Process
from .usage import Holder, Listing

# How long kubelet is given to report a job's end, after one of its containers has exited.
FINISHING_SECONDS = 10


@dataclass(frozen=True)
class Tenancy:
    """Kubelet's account of its jobs."""

    jobs: Mapping[str, tuple[Job, ...]] = field(default_factory=dict)
    """By the card's UUID."""
    exits: Mapping[Job, float] = field(default_factory=dict)
    """When a container of a watched job last exited."""
    stopped: frozenset[Job] = frozenset()
    """Killed on this machine, whether or not the API server knows."""


class Ledger:
    def __init__(self, settings: Settings, record: Mapping[str, Any]) -> None:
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
            "in_use": sorted(self._in_use),
            "unused_since": dict(self._unused_since),
            "deadlines": self._former_deadlines | {job.uid: when for job, when in self.deadlines.items()},
        }

    def see_reading(self, reading: Reading, processes: tuple[Process, ...] | None, now: float) -> None:
        """A reading that failed leaves the last list standing: no answer never means idle."""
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
    ) -> list[Verdict]:
        """`tenancy` is None until kubelet has first been asked."""
        now, policy, cards = clock.monotonic, terms.policy or Policy(), self.cards.all()
        # A card that is off the driver has no processes. A lost one may, but nobody will hear of their end.
        self._listings = {
            c.address: self._listings[c.address] for c in cards if c.confirmed and c.address in self._listings
        }
        listed = {process.pid for listing in self._listings.values() for process in listing.processes or ()}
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
            jobs = tenancy.jobs.get(facts.uuid, ()) if tenancy and facts else ()
            exits = [tenancy.exits[job] for job in jobs if tenancy and job in tenancy.exits]
            finishing = any(now - exited < FINISHING_SECONDS for exited in exits)
            situations.append(Situation(card, looked, uses, self._unused_since.get(address), jobs, finishing))
        verdicts = offers.decide(situations, spec, terms, clock)
        self._set_deadlines(verdicts, now + policy.grace)
        return verdicts

    def next_change(self, terms: Terms, now: float) -> float | None:
        """When a quiet time ends."""
        quiet = (terms.policy or Policy()).quiet
        return min((since + quiet for since in self._unused_since.values() if since + quiet > now), default=None)

    def _set_deadlines(self, verdicts: Sequence[Verdict], latest: float) -> None:
        """A deadline is never put off, not by a restart either."""
        known = self._former_deadlines | {job.uid: when for job, when in self.deadlines.items()}
        doomed = [job for verdict in verdicts if verdict.end_jobs for job in verdict.situation.jobs]
        self.deadlines = {job: min(known.get(job.uid, latest), latest) for job in doomed}
        if verdicts and all(verdict.state is not offers.State.STARTING for verdict in verdicts):
            self._former_deadlines = {}

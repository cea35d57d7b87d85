"""A seeded mix of everything that can happen to a node, against the real ledger and the real decision.

The world here knows the truth, and shares no code with them. A failure names its seed, which repeats it.
"""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.guardian_settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.pci import Gpu

from gpufleet.guardian import offers
from gpufleet.guardian.cdi import Coverage
from gpufleet.guardian.hours import Window
from gpufleet.guardian.ledger import Ledger, Tenancy
from gpufleet.guardian.nvml import Facts, Reading
from gpufleet.guardian.offers import Clock, Job, Terms
from gpufleet.guardian.policy import Policy
from gpufleet.guardian.processes import Process
from gpufleet.guardian.usage import Holder

CARDS = range(3)
ADDRESS = [f"0000:{card + 1:02x}:00.0" for card in CARDS]
UUID = [f"GPU-{card}" for card in CARDS]
SPEC = Coverage({UUID[card]: card for card in CARDS})
SETTINGS = Settings("gpu-1", recovery_seconds=4, xid_recovery_seconds=20)
START = datetime(2026, 1, 5, tzinfo=UTC)
EVEN_HOURS = tuple(Window.parse(f"{hour}:00-{hour + 1}:00") for hour in range(0, 24, 2))


class World:
    def __init__(self, seed):
        self.random, self.seen = random.Random(seed), Counter()
        self.now, self.serial = 0.0, 0
        self.policy, self.reclaims = Policy(), {}
        self.holders, self.contexts, self.jobs = {}, {}, {}
        self.lost, self.hung = set(), set()
        # What has been reported to the guardian, which no restart may excuse it from knowing.
        self.failed_until, self.listed, self.last_use = {}, {}, {}
        self.deadlines = {}
        self.ledger = Ledger(SETTINGS, {})
        self.restart()

    def some(self, items):
        return {item for item in items if self.random.random() < 0.4}

    def new_process(self, name, pod=""):
        self.serial += 1
        return Process(self.serial, name, pod=pod)

    def owner_starts(self):
        process = self.new_process(self.random.choice(["train", "train", "nvidia-smi", "Xorg", "viewer"]))
        used = self.some(CARDS)
        opened = self.random.choice([used, set(CARDS), set()])
        self.holders[process] = Holder(process, dict.fromkeys(opened, self.now))
        self.contexts[process] = used

    def owner_exits(self):
        for process in self.some(list(self.holders)):
            del self.holders[process], self.contexts[process]

    def pod_arrives(self):
        """As the scheduler and kubelet would have it."""
        healthy = [device for device in self.devices if device.healthy]
        unheld = [device for device in healthy if UUID.index(device.id) not in self.jobs]
        if len(healthy) > len(self.jobs) and unheld:
            device = self.random.choice(unheld)
            assert not device.refusal, "a pod that the scheduler placed would be rejected"
            card = UUID.index(device.id)
            assert not self.must_be_withheld(card)
            process = self.new_process("train", pod=f"uid-{self.serial}")
            self.jobs[card], self.contexts[process] = Job("team", process.pod, process.pod), {card}
            self.seen["given"] += 1

    def pod_ends(self, cards=None):
        for card in self.some(sorted(self.jobs)) if cards is None else cards:
            job = self.jobs.pop(card)
            self.contexts = {process: used for process, used in self.contexts.items() if process.pod != job.uid}

    def cards_fail(self):
        self.random.choice([self.lost, self.hung]).add(self.random.choice(CARDS))

    def cards_heal(self):
        self.lost, self.hung = set(), set()

    def xid(self):
        self.nvml_answers(xid_on=self.random.choice(CARDS))

    def policy_changes(self):
        choice = self.random.choice
        self.policy = Policy(
            scope=choice(["card", "card", "node"]),
            keep=tuple(choice([UUID, ADDRESS])[card] for card in self.some(self.some(CARDS))),
            on_conflict=choice(["wait", "evict"]),
            grace=choice([5, 30]),
            quiet=choice([0, 5]),
            hours=choice([None, None, None, EVEN_HOURS]),
            ignore=choice([(), ("viewer",)]),
        )
        self.last_use = {}

    def owner_reclaims(self):
        until = self.random.choice([None, START.timestamp() + self.now + 20])
        self.reclaims = {UUID[card]: until for card in self.some(self.some(CARDS))}

    def restart(self):
        """As kill -9: only the saved record is left."""
        self.ledger = Ledger(SETTINGS, json.loads(json.dumps(self.ledger.record())))
        self.ledger.cards.see_bus(
            [Gpu(a, "10de", "2684", "030000", "nvidia", None, None, False) for a in ADDRESS], self.now, True
        )
        self.scanned, self.heard, self.listed = False, set(), {}

    def scan_ends(self):
        if not self.scanned:
            self.holders = {p: Holder(p, dict.fromkeys(held.since, self.now)) for p, held in self.holders.items()}
        self.scanned = True

    def nvml_answers(self, xid_on=None):
        for card in set(CARDS) - self.hung:
            processes = tuple(process for process, used in self.contexts.items() if card in used)
            if card in self.lost:
                self.ledger.see_reading(Reading(ADDRESS[card], error="lost"), None, self.now)
            else:
                facts = Facts(UUID[card], "synthetic", card, 1, 8, 9, False, False)
                reading = Reading(ADDRESS[card], facts, xids=(48,) * (card == xid_on), asked=self.now)
                self.ledger.see_reading(reading, processes, self.now)
                self.listed[card] = (self.now, processes)
                self.heard.add(card)
            if card in self.lost or card == xid_on:
                wait = SETTINGS.recovery_seconds if card in self.lost else SETTINGS.xid_recovery_seconds
                self.failed_until[card] = max(self.failed_until.get(card, 0), self.now + wait * (card in self.heard))

    def time_passes(self):
        self.now += self.random.choice([0.1, 0.5, 2, 2, 12, 1800])

    def is_owners(self, process):
        return not process.pod and (process.name == "train" or (process.name == "viewer" and not self.policy.ignore))

    def is_used(self, card):
        return any(map(self.is_owners, self.listed.get(card, (0, ()))[1]))

    def is_busy(self, card):
        """Listed by NVML, or opened since NVML last answered."""
        asked = self.listed.get(card, (-1, ()))[0]
        opened = [held.since.get(card, -2) for process, held in self.holders.items() if self.is_owners(process)]
        return self.is_used(card) or (self.scanned and card in self.heard and any(since >= asked for since in opened))

    def is_reclaimed(self, card):
        until = self.reclaims.get(UUID[card], 0)
        return until is None or until > START.timestamp() + self.now

    def is_kept(self, card):
        return bool({UUID[card], ADDRESS[card]} & set(self.policy.keep) or (self.policy.hours and self.now // 3600 % 2))

    def scope(self, card):
        return CARDS if self.policy.scope == "node" else [card]

    def must_be_withheld(self, card):
        unknown = not self.scanned or card not in self.heard
        resting = self.now - self.last_use.get(card, -99) < self.policy.quiet
        failed = self.now < self.failed_until.get(card, 0)
        return (
            unknown
            or resting
            or failed
            or self.is_kept(card)
            or self.is_reclaimed(card)
            or any(map(self.is_busy, self.scope(card)))
        )

    def decide(self):
        holders = list(self.holders.values()) if self.scanned else []
        tenancy = Tenancy({UUID[card]: (job,) for card, job in self.jobs.items()})
        terms, clock = Terms(self.policy, self.reclaims), Clock(self.now, START + timedelta(seconds=self.now))
        verdicts = self.ledger.decide(holders, frozenset(CARDS if self.scanned else ()), tenancy, SPEC, terms, clock)
        (self.devices,) = offers.devices(verdicts).values()
        self.seen.update(verdict.state.value for verdict in verdicts)
        self.last_use |= {card: self.now for card in CARDS if self.is_busy(card)}
        for device in self.devices:
            card = UUID.index(device.id)
            assert device.refusal or not self.must_be_withheld(card)
            # The scheduler counts healthy cards less held ones: exactly those that can be given must be left.
            assert device.healthy == (card in self.jobs or not device.refusal)
        for card, job in self.jobs.items():
            wanted = self.is_kept(card) or any(map(self.is_used, self.scope(card)))
            doomed = self.is_reclaimed(card) or (wanted and self.policy.on_conflict == "evict")
            assert (job in self.ledger.deadlines) == bool(doomed)
        for job, deadline in self.ledger.deadlines.items():
            assert deadline <= min(self.now + self.policy.grace, self.deadlines.get(job, deadline))
            self.seen["ending"] += 1
        self.deadlines = dict(self.ledger.deadlines)

    def step(self):
        rare = [self.cards_fail, self.xid, self.owner_reclaims, self.restart, self.policy_changes, self.pod_ends]
        usual = [self.owner_starts, self.owner_exits, self.owner_exits, self.cards_heal, self.scan_ends]
        self.random.choice(rare + usual * 2 + [self.pod_arrives, self.nvml_answers, self.time_passes] * 5)()
        self.decide()

    def calm_down(self):
        """Every cause ends. Holders that use nothing stay, and so do the jobs."""
        self.cards_heal()
        self.scan_ends()
        self.policy, self.reclaims, self.last_use = Policy(), {}, {}
        self.contexts = {process: used if process.pod else set() for process, used in self.contexts.items()}
        for _ in range(4):
            self.nvml_answers()
            self.decide()
            self.now += SETTINGS.xid_recovery_seconds * 2**6
        assert [(device.healthy, device.refusal) for device in self.devices] == [(True, "")] * len(CARDS)


@pytest.mark.parametrize("seed", range(12))
def test_no_withheld_card_is_given_out_and_every_free_card_comes_back(seed):
    world = World(seed)
    world.decide()
    for _ in range(8):
        for _ in range(100):
            world.step()
        world.calm_down()
    assert all(world.seen[what] for what in ("given", "ending", "free", "lent", "busy", "kept", "failed", "starting"))

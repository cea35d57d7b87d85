"""The guardian's main loop: gather what is new, decide, and tell kubelet, the scheduler and the status files.

Only this loop changes what is known about the cards, and it never blocks. Whatever may block has a thread or a
process of its own, which wakes the loop when it has news.
"""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from ansible_collections.gpufleet.core.plugins.module_utils.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.guardian_settings import (
    RUN_DIR,
    STATUS,
    STATUS_FORMAT,
    USERS,
    Settings,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.system import Host

from . import labels, metrics, offers, reports
from .allocatable import Allocatable, Count
from .bus import Bus
from .cdi import SpecFile
from .cdi_spec import Entry
from .evictions import Evictions
from .holders import Holders
from .jobs import Jobs
from .ledger import Ledger
from .metrics import Metric
from .node import NodeKeeper, Wish
from .nvml import Nvml
from .offers import Clock, State, Verdict
from .plugin import Plugin
from .policy import Policy
from .processes import Proc, Roll
from .service import WATCHDOG_SECONDS, Notifier
from .store import Store
from .usage import Holder
from .wishes import Wishes

log = logging.getLogger(__name__)

CHECKS_PER_SCAN = 5
# Kubelet's start waits for ours, and a sick driver must not hold it up for long.
LONGEST_START_SECONDS = 30
# NVML's answers come in bursts, one for each card. One pass serves them all.
GATHER_SECONDS = 0.05
# NVML is asked this soon after a process has opened or closed a card.
RECHECK_SECONDS = 0.2


class Guardian:
    def __init__(self, settings: Settings, host: Host, notifier: Notifier) -> None:
        self._settings = settings
        self._host = host
        self._notifier = notifier
        self._bell, self._urgent = threading.Event(), threading.Event()
        self._stopping = False
        kubeconfig, proc = host.path(settings.kubeconfig), Proc(str(host.path("/proc")))
        self._status = Store(host.path(STATUS), STATUS_FORMAT)
        self._users = Store(host.path(USERS), STATUS_FORMAT, private=True)
        self._memory = Store(host.path(f"{RUN_DIR}/cards.json"), 1)
        self._ledger = Ledger(settings, self._memory.load())
        self._cards = self._ledger.cards
        self._nvml = Nvml(settings.nvml_timeout_seconds, self._bell.set)
        self._bus = Bus(host)
        self._roll = Roll(proc)
        self._spec = SpecFile(host, settings.cdi_dir, self._bell.set)
        self._wishes = Wishes(host, self._hurry)
        self._holders = Holders(host.path("/dev"), proc, self._hurry)
        self._allocatable = Allocatable(settings.node_name, kubeconfig)
        self._node = NodeKeeper(settings.node_name, kubeconfig, self._bell.set)
        self._evictions = Evictions(settings.node_name, kubeconfig, self._node.announce)
        self._jobs = Jobs(host.path(settings.plugin_dir), proc, self._evictions, self._hurry)
        self._metrics = metrics.Server(settings.metrics_address, self._measure)
        self._workers = (self._wishes, self._holders, self._allocatable, self._evictions, self._jobs, self._metrics)
        self._changes = reports.Changes(self._cards.all(), self._node.announce)
        self._plugins: dict[str, Plugin] = {}
        self._machine = host.read("/sys/class/dmi/id/product_name") or ""
        self._verdicts: Sequence[Verdict] = ()
        self._held: Sequence[Holder] = ()
        self._bound: list[str] = []
        self._watching: object = None
        self._serving = False
        self._next_check = self._next_scan = 0.0

    def run(self) -> None:
        self._host.path(RUN_DIR).mkdir(parents=True, exist_ok=True)
        with self._host.path(f"{RUN_DIR}/lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FleetError("Another guardian is running on this machine. Stop it first.") from None
            try:
                for worker in self._workers:
                    worker.start()
                self._loop()
            finally:
                self._shut_down()

    def stop(self) -> None:
        self._stopping = True
        self._hurry()

    def look(self) -> None:
        """Read the Node now, and not at the next interval."""
        self._allocatable.look()
        self._node.look()

    def _hurry(self) -> None:
        self._urgent.set()
        self._bell.set()

    def _loop(self) -> None:
        for card in self._cards.all():
            if card.health.fault:
                log.warning("GPU %s failed before this start: %s", card.name, card.health.fault)
        started = time.monotonic()
        while not self._stopping:
            self._bell.clear()
            self._urgent.clear()
            now = time.monotonic()
            self._hear_nvml(now)
            verdicts = self._decide(now)
            settled = bool(self._next_check) and all(verdict.state is not State.STARTING for verdict in verdicts)
            self._serving = self._serving or settled or now > started + LONGEST_START_SECONDS
            if self._serving:
                self._offer(verdicts)
            self._follow_up(verdicts, settled)
            if self._serving:
                self._notifier.alive()
            self._check(now)
            self._sleep(now)

    def _sleep(self, decided: float) -> None:
        quiet_ends = self._ledger.next_change(self._wishes.terms, decided)
        until = min(self._next_check, quiet_ends or self._next_check, decided + WATCHDOG_SECONDS)
        if not self._bell.wait(until - time.monotonic()):
            if time.monotonic() < self._next_check:
                return
            self._check(time.monotonic())  # The next pass then serves both the timer and NVML's answers.
        self._urgent.wait(min(GATHER_SECONDS, self._settings.check_seconds))

    def _hear_nvml(self, now: float) -> None:
        tried = self._nvml.tried
        for reading in self._nvml.collect(now):
            processes = None if reading.pids is None else self._roll.call(reading.address, reading.pids)
            self._ledger.see_reading(reading, processes, now)
        if self._nvml.tried and not tried:  # Starting NVML may have loaded the driver.
            self._scan_bus(now)
            self._next_check = now

    def _check(self, now: float) -> None:
        if now < self._next_check:
            return
        self._next_check = now + self._settings.check_seconds
        if now >= self._next_scan or any(card.health.fault for card in self._cards.all()):
            self._scan_bus(now)
            self._bell.set()
        cards = self._cards.all()
        bound = [card.address for card in cards if card.on_nvidia]
        if self._nvml.tried and not set(bound) <= set(self._bound):
            self._nvml.release()
        self._bound = bound
        if bound or any(card.gpu and not card.gpu.driver for card in cards):
            self._nvml.ask(bound, now)
        else:
            self._nvml.release()

    def _scan_bus(self, now: float) -> None:
        self._next_scan = now + self._settings.check_seconds * CHECKS_PER_SCAN
        self._cards.see_bus(self._bus.gpus(), now, driver_had_its_chance=self._nvml.tried)
        self._spec.inspect()
        self._watching = None
        time.tzset()  # The machine's time zone may have been changed.

    def _decide(self, now: float) -> list[Verdict]:
        cards, terms = self._cards.all(), self._wishes.terms
        # Wait for every card's first answer or deadline: it decides whether nvidia-ctk can be used.
        heard = self._next_check and all(card.confirmed or card.health.fault for card in cards if card.on_nvidia)
        entries = [
            Entry(card.facts.uuid, card.address, card.facts.minor)
            for card in cards
            if card.facts and card.confirmed and not card.facts.mig_enabled
        ]
        if heard or self._spec.coverage.minors:
            driver = self._nvml.driver.version if self._nvml.driver else ""
            self._spec.update(driver, entries, all(card.answering for card in cards if card.on_nvidia), now)
        # The spec is part of it because making one may create the device nodes.
        ignored = (terms.policy or Policy()).ignored
        if heard and self._watching != (watching := (entries, ignored, self._spec.coverage)):
            self._watching = watching
            self._holders.watch([entry.minor for entry in entries], ignored)
        held, surveyed = self._holders.snapshot()
        if held != self._held:
            self._held, self._next_check = held, min(self._next_check, now + RECHECK_SECONDS)
        clock = Clock(now, datetime.now().astimezone())
        return self._ledger.decide(held, surveyed, self._jobs.tenancy, self._spec.coverage, terms, clock)

    def _offer(self, verdicts: Sequence[Verdict]) -> None:
        for resource, devices in offers.devices(verdicts).items():
            if resource not in self._plugins:
                folder = self._host.path(self._settings.plugin_dir)
                self._plugins[resource] = Plugin(resource, folder, self._registered, self._jobs.expect)
            self._plugins[resource].offer(devices)
        self._allocatable.want({name: Count(p.listed, p.healthy) for name, p in self._plugins.items() if p.registered})

    def _registered(self) -> None:
        self._jobs.expect()
        self._bell.set()

    def _follow_up(self, verdicts: Sequence[Verdict], settled: bool) -> None:
        """All that can wait until the scheduler has been told."""
        deadlines = self._ledger.deadlines
        withheld = [verdict for verdict in verdicts if verdict.state in offers.WITHHELD or verdict.end_jobs]
        self._jobs.order({job: deadlines.get(job) for verdict in withheld for job in verdict.situation.jobs})
        self._changes.note(verdicts)
        self._verdicts = verdicts
        self._memory.save(self._ledger.record())
        # Labels made from some of the cards would be rewritten a moment later.
        if settled:
            wish = Wish(
                labels.describe(self._cards.all(), self._nvml.driver, self._machine),
                {resource: plugin.healthy for resource, plugin in self._plugins.items()},
                all(plugin.registered for plugin in self._plugins.values()),
                reports.node_labels(verdicts),
                reports.node_annotations(verdicts),
            )
            self._node.want(wish)
        self._write_status(verdicts)

    def _write_status(self, verdicts: Sequence[Verdict]) -> None:
        terms, tenancy = self._wishes.terms, self._jobs.tenancy
        resources = {
            resource: {"registered": plugin.registered, "problem": plugin.problem, "healthy": plugin.healthy}
            for resource, plugin in self._plugins.items()
        }
        names = {name for card in self._cards.all() for name in (card.address, card.facts and card.facts.uuid)}
        absent = [name for name in (terms.policy or Policy()).keep if name not in names] if self._serving else []
        problems = [*self._wishes.problems.values(), *filter(None, [self._metrics.problem])]
        problems += [f"The policy keeps {name}, and this machine has no such card now." for name in absent]
        self._users.save({"cards": reports.users(verdicts)})
        self._status.save(
            {
                "pid": os.getpid(),
                "driver_version": self._nvml.driver.version if self._nvml.driver else None,
                "detection": self._holders.source,
                "cards": [reports.local(verdict) for verdict in verdicts],
                "stopped_pods": sorted(map(str, tenancy.stopped)) if tenancy else [],
                "policy": terms.policy and terms.policy.written(),
                "reclaims": terms.reclaims,
                "problems": problems,
                "resources": resources,
                "node": {"name": self._settings.node_name, **vars(self._node.sighting)},
            }
        )

    def _measure(self) -> Iterator[Metric]:
        plugins = list(self._plugins.items())
        states = (
            ({"address": v.card.address, "uuid": v.card.facts.uuid if v.card.facts else "", "state": s}, v.state is s)
            for v in self._verdicts
            for s in State
        )
        entered = (({"state": state}, self._changes.counts.get(state, 0)) for state in State)
        yield Metric("card_state", "1 for the state that the card is in.", states)
        yield Metric("card_changes_total", "How often a card has entered the state.", entered)
        yield Metric(
            "healthy_devices", "What the Node should list.", [({"resource": n}, p.healthy) for n, p in plugins]
        )
        yield Metric(
            "registered", "Whether kubelet is connected.", [({"resource": n}, p.registered) for n, p in plugins]
        )
        yield Metric("detection", "How opens are seen.", [({"source": self._holders.source}, 1)])
        for name, text, value in (
            ("policy_ok", "Whether the owner's files are in force as written.", not self._wishes.problems),
            ("api_reachable", "Whether the Node could last be read.", not self._node.sighting.problem),
            ("allocatable_patches_total", "Writes of the Node's allocatable count.", self._allocatable.patches),
            ("allocatable_failures_total", "Failed reads and writes of that count.", self._allocatable.failures),
            ("refused_allocations_total", "Cards refused to kubelet.", sum(plugin.refused for _, plugin in plugins)),
            ("evictions_total", "Pods ended for the owner through the API server.", self._evictions.count),
            ("event_overflows_total", "Times that lost events were made up for by a scan.", self._holders.overflows),
        ):
            yield Metric(name, text, [({}, value)])

    def _shut_down(self) -> None:
        """The CDI spec stays: a container that restarts meanwhile needs it."""
        self._status.remove()
        self._users.remove()
        for plugin in self._plugins.values():
            plugin.stop()
        for worker in (*self._workers, self._node):
            worker.stop()
        self._nvml.release()

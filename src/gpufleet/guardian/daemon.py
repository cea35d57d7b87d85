"""The guardian's main loop: gather what is new, decide, and tell kubelet, the scheduler and the status files.

Only this loop changes what is known about the cards, and it never blocks. Whatever may block has a thread or a
process of its own, which wakes the loop when it has news. While all is at rest, a check that finds nothing new is not
followed by a decision.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import take_lock
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.prometheus import Metric
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import mig_shapes
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import (
    RUN_DIR,
    SHARING,
    SHARING_FORMAT,
    STATUS,
    STATUS_FORMAT,
    USERS,
    Settings,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle import local_pause
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnel_layout import METRICS_SOCKET

from ..systemd import WATCHDOG_SECONDS, Notifier
from .cluster.allocatable import Allocatable
from .cluster.cpu_pods import CpuPods
from .cluster.desired import Desired, DesiredWatcher
from .cluster.evictions import Evictions
from .cluster.node import DesiredNode, NodeController
from .decide import records
from .decide.decider import Decider
from .decide.states import Clock, State
from .detect.holders import Holders
from .detect.processes import PidResolver, Proc
from .detect.usage import Holder
from .hardware.bus import Bus
from .hardware.cdi import SpecFile
from .hardware.cdi_spec import Entry
from .hardware.cuda import CudaCheck
from .hardware.nvml import Facts, Nvml
from .hardware.power import RuntimePower
from .hardware.xids import action_for
from .kubelet.allocator import Allocator, Key
from .kubelet.job_monitor import JobMonitor
from .kubelet.manager import PluginManager
from .mig.reshaper import Outcome, Reshaper
from .mps import control
from .mps.supervisor import Supervisor
from .owner import logind
from .owner.policy import Policy
from .owner.watcher import OwnerWatcher
from .report import metrics, status
from .report.card_metrics import CardMetrics
from .report.view import View
from .store import Store

log = logging.getLogger(__name__)

CHECKS_PER_SCAN = 5
# Kubelet's start waits for ours, and a sick driver must not hold it up for long.
LONGEST_START_SECONDS = 30
# How long a decision waits for the answers of a check, so that one serves both.
ANSWER_SECONDS = 0.05
# How long all else waits while the scheduler is told. It would hold up that thread, and take the API server's core.
HEAD_START_SECONDS = 0.05
# A decision is made at least this often, for whatever nothing announces.
LONGEST_REST_SECONDS = 60
# NVML is asked this soon after a process has opened or closed a card.
RECHECK_SECONDS = 0.2
# Checks and scans of the bus are this much rarer while nothing is on any card, and an open would raise an event.
EMPTY_FACTOR = 2
# Kubelet stops listing a pod a moment before it reports its end.
REPORT_SECONDS = 0.5


class Guardian:
    def __init__(self, settings: Settings, host: Host, notifier: Notifier) -> None:
        self._settings = settings
        self._host = host
        self._notifier = notifier
        self._wakeup, self._news = threading.Event(), threading.Event()
        self._stopping = False
        kubeconfig, proc = host.path(settings.kubeconfig), Proc(str(host.path("/proc")))
        self._status = Store(host.path(STATUS), STATUS_FORMAT)
        self._users = Store(host.path(USERS), STATUS_FORMAT, private=True)
        self._memory = Store(host.path(f"{RUN_DIR}/cards.json"), 1)
        self._lasting = Store(host.path(SHARING), SHARING_FORMAT, lasting=True)
        lasting = self._lasting.load(records.sharing) or {}
        self._shapes = Store(host.path(mig_shapes.SHAPES), mig_shapes.FORMAT, lasting=True)
        of_this_boot, shapes = self._memory.load(records.of_this_boot) or {}, self._shapes.load(mig_shapes.cards_in)
        self._mps, self._has_mps = Supervisor(host, self._hurry), bool(host.which(control.PROGRAM))
        self._decider = Decider(settings, of_this_boot, lasting.get("cuts", {}), shapes, self._mps.found)
        asked = Desired.from_record(lasting["asked"]) if lasting else Desired()
        self._cluster = DesiredWatcher(settings.node_name, kubeconfig, asked, self._hurry)
        self._cpu_pods = CpuPods(settings.node_name, kubeconfig, of_this_boot.get("guests", ()), self._hurry)
        self._cards = self._decider.cards
        self._nvml = Nvml(settings.nvml_timeout_seconds, self._wakeup.set)
        self._bus = Bus(host)
        self._resolver = PidResolver(proc)
        self._proc = proc
        self._spec = SpecFile(host, settings.cdi_dir, self._hurry)
        self._cuda = CudaCheck(host, self._spec, self._hurry)
        self._power = RuntimePower(host)
        self._owner = OwnerWatcher(host, self._hurry, settings.hours)
        self._logind = logind.Logind(host.path(logind.BUS), self._hurry)
        self._holders = Holders(host.path("/dev"), proc, self._hurry)
        self._allocatable = Allocatable(settings.node_name, kubeconfig, self._hurry)
        self._node = NodeController(settings.node_name, kubeconfig, self._hurry)
        self._evictions = Evictions(settings.node_name, kubeconfig, self._node.announce, self._allocatable.wait)
        self._allocator: Allocator = Allocator(self._hurry, lambda: self._jobs.expect())
        self._jobs: JobMonitor = JobMonitor(
            host.path(settings.plugin_dir), proc, self._allocator, self._evictions, self._hurry
        )
        self._manager = PluginManager(
            host.path(settings.plugin_dir), self._allocator, self._allocatable, self._registered
        )
        self._plugins = self._manager.plugins
        self._reshaper = Reshaper(host, self._nvml, self._holders.programs, self._hurry)
        self._meters = CardMetrics(settings.node_name, self._nvml, self._hurry)
        self._metrics = metrics.Server(
            settings.metrics_address, host.path(METRICS_SOCKET), self._measure, self._meters.collect
        )
        self._workers = (
            self._owner,
            self._logind,
            self._cluster,
            self._holders,
            self._allocatable,
            self._evictions,
            self._jobs,
            self._metrics,
        )
        self._changes = status.EventRecorder(self._cards.all(), self._node.announce)
        self._machine = host.read("/sys/class/dmi/id/product_name") or ""
        self._view: View | None = None
        self._recorded: object = None
        self._on_disk = set(lasting.get("cuts", {}).get("found", ()))
        self._held: Sequence[Holder] = ()
        self._bound: list[str] = []
        self._watching: object = None
        self._polled: object = None
        self._scanned: object = None
        self._serving = self._paused = self._at_rest = self._sleeping = self._unused = self._had_work = False
        self._wakes, self._asleep = 0, logind.time_asleep()
        self._next_check = self._next_scan = self._next_change = 0.0
        self._interval = settings.check_seconds

    def run(self) -> None:
        self._host.path(RUN_DIR).mkdir(parents=True, exist_ok=True)
        with self._host.path(f"{RUN_DIR}/lock").open("w") as lock:
            if not take_lock(lock.fileno()):
                raise FleetError("Another guardian is running on this machine. Stop it first.")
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
        self._cluster.look()
        self._hurry()

    def _hurry(self) -> None:
        self._news.set()
        self._wakeup.set()

    def _loop(self) -> None:
        for card in self._cards.all():
            if card.health.fault:
                log.warning("GPU %s failed before this start: %s", card.name, card.health.fault)
        started = time.monotonic()
        while not self._stopping:
            self._wakeup.clear()
            if news := self._news.is_set():
                self._news.clear()
            now = time.monotonic()
            if self._hear_nvml(now) or news or not self._at_rest or now >= self._next_change:
                self._act(now, started)
            if self._serving:
                self._notifier.alive()
            self._check(now)
            self._sleep(now)

    def _act(self, now: float, started: float) -> None:
        serial, promises = self._allocator.promises()
        before, view = self._view, self._decide(promises, now)
        settled = bool(self._next_check) and all(verdict.state is not State.STARTING for verdict in view.verdicts)
        if not self._serving:
            # Kubelet rejects a pod whose MIG instance is not back yet.
            restored = settled and not self._decider.reshapes.is_near(view.verdicts)
            self._serving = restored or now > started + LONGEST_START_SECONDS
        owed = self._allocatable.is_owed
        if self._serving:
            self._manager.offer(view.devices, serial, now)
        self._reshape(view, now)
        if self._allocatable.is_owed and not owed:
            self._news.wait(HEAD_START_SECONDS)
        self._follow_up(view, settled)
        self._allow_sleep(view)
        # One decision can change what the next is made from, so rest begins with two that agree.
        waiting = not self._serving or self._manager.is_retiring or self._spec.coverage.problem
        self._at_rest = view is before and not waiting and self._decider.is_at_rest(view.verdicts)
        self._nvml.eager = not self._at_rest
        held = any(verdict.situation.uses or verdict.situation.allocations for verdict in view.verdicts)
        self._unused = not held and not waiting and self._decider.is_at_rest(view.verdicts)
        latest = now + LONGEST_REST_SECONDS
        self._next_change = min(self._decider.next_change(self._owner.terms, now) or latest, latest)

    def _sleep(self, woke: float) -> None:
        until = min(self._next_check, self._next_change, woke + WATCHDOG_SECONDS)
        if self._wakeup.wait(until - time.monotonic()):
            return
        if time.monotonic() < self._next_check:
            self._news.set()  # Its time has come, or the checks are so far apart that the files must not wait for them.
        elif not self._at_rest:
            self._check(time.monotonic())
            self._wakeup.wait(min(ANSWER_SECONDS, self._settings.check_seconds))

    def _hear_nvml(self, now: float) -> bool:
        """Whether there is news."""
        tried, driver = self._nvml.tried, self._nvml.driver
        if (outcomes := self._reshaper.collect()) is not None:
            self._decider.reshapes.end(outcomes, now)
        news = outcomes is not None
        for reading in self._nvml.collect(now):
            for xid in dict.fromkeys(reading.all_xids):
                log.info("GPU %s reported Xid %d, which calls for %s", reading.address, xid, action_for(xid))
            processes = None if reading.pids is None else self._resolver.resolve(reading.address, reading.pids)
            news |= self._decider.see_reading(reading, processes, now)
        if self._nvml.tried and not tried:  # Starting NVML may have loaded the driver.
            self._scan_bus(now)
            self._next_check = now
        return news or (tried, driver) != (self._nvml.tried, self._nvml.driver)

    def _poll(self) -> object:
        """What decisions depend on, and no thread watches."""
        return local_pause.stands(self._host), self._owner.terms.at(datetime.now().astimezone())

    def _check(self, now: float) -> None:
        if now < self._next_check:
            return
        empty = self._at_rest and self._unused and not self._decider.has_processes and self._holders.source != "none"
        self._interval = self._settings.check_seconds * (EMPTY_FACTOR if empty else 1)
        self._next_check = now + self._interval
        due = now >= self._next_scan or any(card.health.fault for card in self._cards.all())
        if (due and self._scan_bus(now)) or self._polled != self._poll() or self._spec.is_edited or self._has_slept():
            self._hurry()
        cards = self._cards.all()
        bound = [card.address for card in cards if card.on_nvidia]
        if self._nvml.tried and not set(bound) <= set(self._bound):
            self._nvml.release()
        self._bound = bound
        if self._sleeping or self._power.may_sleep([card for card in cards if card.on_nvidia], self._unused, now):
            self._nvml.close()
        elif bound or any(card.gpu and not card.gpu.driver for card in cards):
            self._nvml.ask(bound, now)
        else:
            self._nvml.release()

    def _scan_bus(self, now: float) -> bool:
        """Whether there is news."""
        self._next_scan = now + self._interval * CHECKS_PER_SCAN
        self._cards.see_bus(self._bus.gpus(), now, driver_had_its_chance=self._nvml.tried)
        cards, stores = self._cards.all(), (self._status, self._users, self._memory, self._lasting, self._shapes)
        for card in cards:
            card.subsystem_id, card.binding = self._bus.subsystem_id(card.address), self._bus.binding(card.address)
        for store in stores:
            store.mend()
        self._holders.check_nodes()
        time.tzset()  # The machine's time zone may have been changed.
        self._has_mps = bool(self._host.which(control.PROGRAM))
        looks = [(card.gpu, card.binding, card.health.fault) for card in cards]
        found = looks, [store.problem for store in stores], self._has_mps
        before, self._scanned = self._scanned, found
        return any([self._spec.inspect(), self._cuda.inspect(), found != before])

    def _has_slept(self) -> bool:
        return self._logind.wakes != self._wakes or logind.time_asleep() > self._asleep + 1

    def _follow_sleep(self, now: float) -> None:
        """A call to the driver would block over the sleep, and its handles are of no use after it."""
        before, self._sleeping = self._sleeping, self._logind.sleeping
        if self._sleeping and not before:
            log.info("the machine is going to sleep")
            self._nvml.close()
        if not self._sleeping and self._has_slept():
            log.info("the machine has woken")
            self._wakes, self._asleep = self._logind.wakes, logind.time_asleep()
            self._nvml.close()
            self._cuda.after_sleep()
            self._next_check = self._next_scan = now

    def _allow_sleep(self, view: View) -> None:
        work = bool(self._cpu_pods.jobs) or any(verdict.situation.allocations for verdict in view.verdicts)
        self._logind.keep_awake(work and (self._owner.terms.policy or Policy()).keep_awake)
        self._had_work = work or (self._had_work and self._sleeping)
        if self._sleeping and not work and not self._allocatable.is_owed:
            self._logind.let_sleep(time.monotonic() + REPORT_SECONDS * self._had_work)

    def _decide(self, promises: frozenset[Key], now: float) -> View:
        self._paused = local_pause.stands(self._host)
        self._follow_sleep(now)
        cards, terms = self._cards.all(), replace(self._owner.terms, paused=self._paused, sleeping=self._sleeping)
        # Wait for every card's first answer or deadline: it decides whether nvidia-ctk can be used.
        heard = self._next_check and all(card.confirmed or card.health.fault for card in cards if card.on_nvidia)
        known = [(card.address, card.facts) for card in cards if card.facts and card.confirmed]
        # nvidia-ctk and CUDA would see a card halfway, and hold it against a change of mode.
        steady = not self._decider.reshapes.tasks and not self._sleeping
        self._cuda.collect(now)
        if (heard or self._spec.coverage.minors) and steady:
            entries = [entry for address, facts in known for entry in _entries(address, facts)]
            driver = self._nvml.driver.version if self._nvml.driver else ""
            self._spec.update(driver, entries, all(card.answering for card in cards if card.on_nvidia), now)
        lent = not (pod_resources := self._jobs.pod_resources) or bool(pod_resources.allocations or promises)
        self._cuda.tend(cards, steady, lent, now)
        # The spec is part of it because making one may create the device nodes.
        ignored, minors = (terms.policy or Policy()).ignored, [facts.minor for _, facts in known]
        if heard and self._watching != (watching := (minors, ignored, self._spec.coverage)):
            self._watching = watching
            self._holders.watch(minors, ignored)
        held, surveyed = self._holders.snapshot()
        if held != self._held:
            self._held, self._next_check = held, min(self._next_check, now + RECHECK_SECONDS)
        clock = Clock(now, datetime.now().astimezone())
        self._polled = (self._paused, terms.at(clock.local))
        desired, decider = self._cluster.desired, self._decider
        for card in cards:
            card.mps_obstacle = control.obstacle(card.facts, self._nvml.driver, self._has_mps) if card.facts else ""
        verdicts = decider.decide(
            held,
            surveyed,
            pod_resources,
            self._spec.coverage,
            terms,
            clock,
            desired,
            promises,
            self._cpu_pods.jobs,
            self._mps.observed,
        )
        self._spec.extend({uuid: control.container_edits(run.daemon) for uuid, run in decider.mps.runs.items()})
        self._mps.want(decider.mps.runs.values(), decider.mps.in_use)
        self._holders.listed_by_nvml = decider.has_lists
        looks = [
            (card.facts, card.gpu, card.confirmed, card.index, card.proof, [*card.sick_instances]) for card in cards
        ]
        progress = decider.reshapes.progress(verdicts, decider.plan)
        evicted = self._evictions.for_layout((desired.mig_label, desired.revision))
        view = View(
            verdicts,
            looks,
            desired,
            decider.plan,
            progress,
            self._nvml.driver,
            self._machine,
            decider.cpu_work,
            evicted,
        )
        self._view = self._view if self._view is not None and view == self._view else view
        return self._view

    def _reshape(self, view: View, now: float) -> None:
        reshapes = self._decider.reshapes
        new = () if self._cuda.is_busy else self._decider.begin_reshapes(view.verdicts, now)
        # Before any card is touched, so that a boot or an uninstall finds what it was and what it is to be.
        if new or self._recorded is not self._decider.plan:
            self._recorded = self._decider.plan
            self._lasting.save({"asked": view.desired.record(), "cuts": self._decider.planner.record()})
            if not self._lasting.problem:
                self._on_disk = self._decider.planner.reshaped
        # A card whose former shape is not on the disk could never be given it back.
        if unsaved := [task for task in new if task.facts.uuid in self._decider.planner.reshaped - self._on_disk]:
            waits = Outcome(f"keeps its shape until that can be saved. {self._lasting.problem}", again=True)
            reshapes.end({task.address: waits for task in unsaved}, now)
            new = ()
        self._reshaper.tend(new, reshapes.allowed(view.verdicts, view.plan), now)
        if not reshapes.tasks and reshapes.is_near(view.verdicts):
            self._next_check = min(self._next_check, now + RECHECK_SECONDS)

    def _registered(self) -> None:
        self._jobs.expect()
        self._hurry()

    def _follow_up(self, view: View, settled: bool) -> None:
        """All that can wait until the scheduler has been told."""
        self._jobs.want(self._decider.terminations(view.verdicts, view.spent, view.desired.sharing.mig_evict))
        self._changes.note(view.verdicts)
        self._meters.follow(view.verdicts, private=self._node.observed.lent or not self._node.observed.checked)
        self._memory.save(self._decider.record())
        self._shapes.save({"cards": self._decider.shapes.record()})
        # Labels made from some of the cards would be rewritten a moment later.
        if settled:
            self._changes.note_sharing(view.sharing)
            desired = DesiredNode(
                view.labels,
                {resource: plugin.healthy for resource, plugin in self._plugins.items()},
                all(plugin.registered for plugin in self._plugins.values()),
                status.node_labels(view.verdicts, view.progress, view.cpu_work),
                {**view.annotations, **self._meters.annotations},
            )
            self._node.want(desired)
        if self._node.observed.lent:
            self._cpu_pods.follow()
        self._write_status(view)

    def _write_status(self, view: View) -> None:
        terms, pod_resources = self._owner.terms, self._jobs.pod_resources
        resources = {
            resource: {"registered": plugin.registered, "problem": plugin.problem, "healthy": plugin.healthy}
            for resource, plugin in self._plugins.items()
        }
        names = {name for card in self._cards.all() for name in (card.address, card.facts and card.facts.uuid)}
        absent = [name for name in (terms.policy or Policy()).keep if name not in names] if self._serving else []
        problems = [*self._owner.problems.values()]
        problems += filter(None, [self._metrics.problem, self._lasting.problem, self._shapes.problem])
        problems += status.sick_instances(self._cards.all())
        problems += [f"The policy keeps {name}, and this machine has no such card now." for name in absent]
        problems += [problem["message"] for problem in view.sharing["problems"]] if self._serving else []
        problems += [f"{SHARING} is a later release's, so sharing does not outlast a restart."] * self._lasting.is_newer
        cpu_pods = [str(job) for job in self._cpu_pods.jobs]
        self._users.save({"cards": status.users(view.verdicts)})
        self._status.save(
            {
                "pid": os.getpid(),
                "driver_version": self._nvml.driver.version if self._nvml.driver else None,
                "detection": self._holders.source,
                "cards": view.local,
                "sharing": view.sharing,
                "stopped_pods": sorted(map(str, pod_resources.stopped)) if pod_resources else [],
                "policy": terms.policy and terms.policy.written(),
                "cpu_work": {"allowed": not view.cpu_work.refusal, "reason": view.cpu_work.refusal, "pods": cpu_pods},
                "paused": self._paused,
                "keeps_awake": self._logind.holds_off_idle_sleep,
                "reclaims": terms.reclaims,
                "problems": problems,
                "resources": resources,
                "node": {"name": self._settings.node_name, **vars(self._node.observed)},
            }
        )

    def _measure(self) -> Iterator[Metric]:
        plugins = list(self._plugins.items())
        states = (
            ({"address": v.card.address, "uuid": v.card.facts.uuid if v.card.facts else "", "state": s}, v.state is s)
            for v in (self._view.verdicts if self._view else ())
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
            ("policy_ok", "Whether the owner's files are in force as written.", not self._owner.problems),
            ("api_reachable", "Whether the Node could last be read.", not self._node.observed.problem),
            ("allocatable_patches_total", "Writes of the Node's allocatable count.", self._allocatable.patches),
            ("allocatable_failures_total", "Failed reads and writes of that count.", self._allocatable.failures),
            ("refused_allocations_total", "Cards refused to kubelet.", sum(plugin.refused for _, plugin in plugins)),
            ("evictions_total", "Pods ended through the API server.", self._evictions.count),
            ("event_overflows_total", "Times that lost events were made up for by a scan.", self._holders.overflows),
        ):
            yield Metric(name, text, [({}, value)])

    def _shut_down(self) -> None:
        """The CDI spec stays: a container that restarts meanwhile needs it."""
        self._status.remove()
        self._users.remove()
        self._manager.stop()
        for worker in (*self._workers, self._node, self._cpu_pods, self._meters):
            worker.stop()
        self._nvml.release()
        self._mps.finish(self._shared_now())

    def _shared_now(self) -> set[str]:
        """The cards on which a pod may be running under MPS. Kubelet's last account can be seconds old."""
        in_use = set(self._decider.mps.in_use)
        pods = {self._proc.pod(pid) for pid in self._proc.pids()} if in_use else set()
        for verdict in self._view.verdicts if self._view else ():
            held, facts = verdict.situation.allocations, verdict.card.facts
            if facts and held and all(one.job and one.job.uid and one.job.uid not in pods for one in held):
                in_use.discard(facts.uuid)
        return in_use


def _entries(address: str, facts: Facts) -> list[Entry]:
    if not facts.mig_enabled:
        return [Entry(facts.uuid, address, facts.minor)]
    return [Entry(one.uuid, address, facts.minor, (one.gpu_instance, one.compute_instance)) for one in facts.instances]

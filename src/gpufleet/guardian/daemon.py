"""The guardian's main loop: read the cards, decide, and tell kubelet, the Node and the status file.

Only this loop changes what is known about the cards, and it never blocks. Whatever may block has a thread or a
process of its own, which wakes the loop when it has news.
"""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict

from ansible_collections.gpufleet.core.plugins.module_utils.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.guardian_settings import (
    RUN_DIR,
    STATUS,
    STATUS_FORMAT,
    Settings,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.pci import find_gpus
from ansible_collections.gpufleet.core.plugins.module_utils.host.system import Host

from . import labels, offers
from .cards import Cards
from .cdi import SpecFile
from .cdi_spec import Entry
from .node import NodeKeeper, Wish
from .nvml import Nvml
from .offers import State, Verdict
from .plugin import Plugin
from .service import WATCHDOG_SECONDS, Notifier
from .store import Store

log = logging.getLogger(__name__)

CHECKS_PER_SCAN = 5
# Kubelet's start waits for ours, and a sick driver must not hold it up for long.
LONGEST_START_SECONDS = 30
# Answers come in bursts, one for each card. One pass serves them all.
GATHER_SECONDS = 0.01


class Guardian:
    def __init__(self, settings: Settings, host: Host, notifier: Notifier) -> None:
        self._settings = settings
        self._host = host
        self._notifier = notifier
        self._bell = threading.Event()
        self._stopping = False
        self._status = Store(host.path(STATUS), STATUS_FORMAT)
        self._memory = Store(host.path(f"{RUN_DIR}/cards.json"), 1)
        self._cards = Cards(settings, self._memory.load().get("cards", []))
        self._nvml = Nvml(settings.nvml_timeout_seconds, self._bell.set)
        self._spec = SpecFile(host, settings.cdi_dir, self._bell.set)
        self._node = NodeKeeper(settings.node_name, host.path(settings.kubeconfig), self._bell.set)
        self._plugins: dict[str, Plugin] = {}
        self._machine = host.read("/sys/class/dmi/id/product_name") or ""
        self._shown = {
            card.address: (State.FAILED, card.health.fault) for card in self._cards.all() if card.health.fault
        }
        self._bound: list[str] = []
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
                self._loop()
            finally:
                self._shut_down()

    def stop(self) -> None:
        self._stopping = True
        self._bell.set()

    def look(self) -> None:
        """Read the Node now, and not at the next interval."""
        self._node.look()

    def _loop(self) -> None:
        for card in self._cards.all():
            if card.health.fault:
                log.warning("GPU %s failed before this start: %s", card.name, card.health.fault)
        started = time.monotonic()
        while not self._stopping:
            self._bell.clear()
            now = time.monotonic()
            self._read_cards(now)
            verdicts = self._decide(now)
            settled = all(verdict.state is not State.STARTING for verdict in verdicts)
            self._serving = self._serving or settled or now > started + LONGEST_START_SECONDS
            if self._serving:
                self._publish(verdicts, settled)
            self._show_changes(verdicts)
            self._write_status(verdicts)
            if self._serving:
                self._notifier.alive()
            if self._bell.wait(min(self._next_check - time.monotonic(), WATCHDOG_SECONDS)):
                time.sleep(GATHER_SECONDS)

    def _read_cards(self, now: float) -> None:
        tried = self._nvml.tried
        for reading in self._nvml.collect(now):
            self._cards.see_reading(reading, now)
        # Starting NVML may have loaded the driver.
        first_look = self._nvml.tried and not tried
        if now < self._next_check and not first_look:
            return
        self._next_check = now + self._settings.check_seconds
        if now >= self._next_scan or first_look or any(card.health.fault for card in self._cards.all()):
            self._next_scan = now + self._settings.check_seconds * CHECKS_PER_SCAN
            self._cards.see_bus(find_gpus(self._host), now, driver_had_its_chance=self._nvml.tried)
            self._spec.inspect()
        cards = self._cards.all()
        bound = [card.address for card in cards if card.on_nvidia]
        if self._nvml.tried and not set(bound) <= set(self._bound):
            self._nvml.release()
        self._bound = bound
        if bound or any(card.gpu and not card.gpu.driver for card in cards):
            self._nvml.ask(bound, now)
        else:
            self._nvml.release()

    def _decide(self, now: float) -> list[Verdict]:
        cards = self._cards.all()
        # Wait for every card's first answer or deadline: it decides whether nvidia-ctk can be used.
        heard = all(card.confirmed or card.health.fault for card in cards if card.on_nvidia)
        if heard or self._spec.coverage.minors:
            entries = [
                Entry(card.facts.uuid, card.address, card.facts.minor)
                for card in cards
                if card.facts and card.confirmed and not card.facts.mig_enabled
            ]
            driver = self._nvml.driver.version if self._nvml.driver else ""
            self._spec.update(driver, entries, all(card.answering for card in cards if card.on_nvidia), now)
        self._memory.save({"cards": [card.record() for card in cards]})
        return [offers.judge(card, self._spec.coverage) for card in cards]

    def _publish(self, verdicts: Sequence[Verdict], settled: bool) -> None:
        for resource, devices in offers.devices(verdicts).items():
            if resource not in self._plugins:
                self._plugins[resource] = Plugin(resource, self._host.path(self._settings.plugin_dir), self._bell.set)
            self._plugins[resource].offer(devices)
        # Labels made from some of the cards would be rewritten a moment later.
        if settled:
            wish = Wish(
                labels.describe(self._cards.all(), self._nvml.driver, self._machine),
                {resource: plugin.healthy for resource, plugin in self._plugins.items()},
                all(plugin.registered for plugin in self._plugins.values()),
            )
            self._node.want(wish)

    def _show_changes(self, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            card, state = verdict.card, verdict.state
            before = self._shown.get(card.address, (State.STARTING, ""))
            if state is State.STARTING or before == (state, verdict.reason):
                continue
            self._shown[card.address] = (state, verdict.reason)
            if state is State.FAILED:
                message = f"GPU {card.name} has failed: {verdict.reason}"
                log.warning("%s", message)
                self._node.announce("Warning", "GpuFailed", message)
            elif state is State.READY and before[0] is State.FAILED:
                message = f"GPU {card.name} has recovered"
                log.info("%s", message)
                self._node.announce("Normal", "GpuRecovered", message)
            elif state is State.READY:
                log.info("GPU %s is ready", card.name)
            else:
                log.info("GPU %s is not offered: %s", card.name, verdict.reason)

    def _write_status(self, verdicts: Sequence[Verdict]) -> None:
        resources = {
            resource: {"registered": plugin.registered, "problem": plugin.problem, "healthy": plugin.healthy}
            for resource, plugin in self._plugins.items()
        }
        self._status.save(
            {
                "pid": os.getpid(),
                "driver_version": self._nvml.driver.version if self._nvml.driver else None,
                "cards": [verdict.status() for verdict in verdicts],
                "resources": resources,
                "node": {"name": self._settings.node_name, **asdict(self._node.sighting)},
            }
        )

    def _shut_down(self) -> None:
        """The CDI spec stays: a container that restarts meanwhile needs it."""
        self._status.remove()
        for plugin in self._plugins.values():
            plugin.stop()
        self._node.stop()
        self._nvml.release()

"""The service's loop. It reads the machine and the owner's wishes, and tells the threads what follows."""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from os import getpid
from pathlib import PurePosixPath

from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import settings as guardian
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.status import live_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import (
    layout,
    on_demand,
    report,
    service_status,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.cards import Bus, Card
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.node import BY
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.record import load_record
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.service_status import (
    CardStatus,
    Status,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle import local_pause
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.kubevirt_names import LONGEST_POD_GRACE
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.resources import for_vms
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests, permitted

from ..guardian.cluster.allocatable import Allocatable
from ..guardian.cluster.evictions import Evictions, Job, Termination
from ..guardian.detect.processes import Proc
from ..guardian.inotify import FolderWatch, stamp
from ..guardian.kubelet.allocator import Allocator, Key
from ..guardian.kubelet.job_monitor import JobMonitor
from ..guardian.kubelet.manager import PluginManager
from ..guardian.owner.logind import BUS
from ..guardian.owner.policy import Policy
from ..guardian.owner.watcher import OwnerWatcher
from ..guardian.store import Store
from ..systemd import Notifier
from . import offers
from .claims import Claim, claim
from .cluster import Cluster
from .sleep import Sleep
from .switcher import Switcher, Wish

# For the clock, and for what happens on the bus.
IDLE_SECONDS = 10
_TAKEN, _SLEPT = "the machine's owner wants its GPU back", "the machine is going to sleep"
_FILES = (layout.RECORD, layout.JOURNAL, guardian.POLICY, guardian.RECLAIMS, guardian.STATUS)


class Daemon:
    def __init__(self, settings: guardian.Settings, host: Host, notifier: Notifier) -> None:
        self._host, self._notifier, self._stopping = host, notifier, False
        self._folder = folder = host.path(settings.plugin_dir)
        kubeconfig, name = host.path(settings.kubeconfig), settings.node_name
        folders = (host.path(str(PurePosixPath(file).parent)) for file in _FILES)
        self._watch = FolderWatch(folder, *folders, poll=IDLE_SECONDS)
        wake = self._watch.interrupt
        self._status = Store(host.path(layout.STATUS), service_status.FORMAT)
        self._settings_stamp = stamp(host.path(guardian.CONFIG))
        self._owner = OwnerWatcher(host, lambda: None, settings.hours, writes=False)
        self._hours = settings.hours
        self._cluster, self._switcher = Cluster(host, settings, wake), Switcher(host, settings, wake)
        self._allocatable = Allocatable(name, kubeconfig, lambda: None)
        self._evictions = Evictions(name, kubeconfig, self._cluster.announce, self._allocatable.wait)
        self._allocator: Allocator = Allocator(wake, lambda: self._jobs.expect())
        proc = Proc(str(host.path("/proc")))
        self._jobs: JobMonitor = JobMonitor(folder, proc, self._allocator, self._evictions, wake, _may_be_group)
        self._manager = PluginManager(folder, self._allocator, self._allocatable, wake, partial(offers.VmPlugin, host))
        self._sleep = Sleep(host.path(BUS), wake)
        self._deadlines: dict[str, float] = {}
        self._checkpoint: object = None
        self._told: list[CardStatus] = []

    def run(self) -> None:
        try:
            self._round()
            workers = (self._cluster, self._allocatable, self._evictions, self._jobs, self._switcher)
            for worker in (*workers, self._sleep.logind):
                worker.start()
            while not self._stopping:
                self._notifier.alive()
                self._watch.wait(IDLE_SECONDS)
                self._round()
        finally:
            self._status.remove()
            self._manager.stop()

    def stop(self) -> None:
        """A switch under way is cut off, and the next start finishes it."""
        self._stopping = True
        self._watch.interrupt()

    def _round(self) -> None:
        host, node = self._host, self._cluster.node
        self._follow_files()
        held = {hold["holder"]: hold for hold in holds.read(node)} if node else {}
        terms = replace(self._owner.terms, paused=holds.OWNER in held or local_pause.stands(host))
        serial, promises = self._allocator.promises()
        # Before the cards are read, which a switch that ends meanwhile may have moved.
        was_working = self._switcher.working
        bus, now = Bus(host, load_record(host)), datetime.now().astimezone()
        watched = (live_status(host) or {}).get("cards", [])
        claims = {card.address: claim((card.address, card.uuid), terms, now, watched) for card in bus.gpus}
        self._offer(bus, claims, serial)

        lent = [card for card in bus.gpus if card.entry]
        vms = {card.address: self._vms(card) for card in lent}
        # A VM gets its own grace period to shut down, up to this.
        grace = max(terms.policy.grace if terms.policy else 0, LONGEST_POD_GRACE)
        slept = self._sleep.follow(
            {job for jobs in vms.values() for job in jobs}, (terms.policy or Policy()).keep_awake
        )
        taken = {job for address, jobs in vms.items() if claims[address].ends for job in jobs}
        self._end(dict.fromkeys(slept, _SLEPT) | dict.fromkeys(taken, _TAKEN), grace)
        stopped = self._jobs.pod_resources.stopped if self._jobs.pod_resources else frozenset()
        pods = {address: [str(job) for job in jobs if job not in stopped] for address, jobs in vms.items()}
        cards = [
            CardStatus(
                address=card.address,
                uuid=card.uuid,
                for_vms=card in lent,
                allowed=on_demand.is_allowed(bus, card),
                withheld=claims[card.address].withheld,
                pods=pods.get(card.address, []),
            )
            for card in bus.gpus
        ]
        reclaims, problem = None if terms.reclaims is None else dict(terms.reclaims), self._switcher.problem
        status = Status(pid=getpid(), cards=cards, reclaims=reclaims, grace=grace, settled=False, problem=problem)
        self._tell(status, serial, was_working)

        idle = [card for card in lent if not (pods[card.address] or _is_promised(card, promises))]
        due = [card.address for card in idle if _must_return(bus, card, claims[card.address])]
        hold = held.get(holds.MODE_SWITCH)
        self._switcher.want(
            Wish(
                tuple(due) if self._jobs.pod_resources and holds.REPROVISION not in held else (),
                bool(hold and hold["by"] == BY),
                mode_requests.pending(node) if node else None,
            )
        )
        sockets = sorted(path.name for path in self._folder.glob("kubevirt-*.sock"))
        self._cluster.want(report.published(bus), host.exists(layout.JOURNAL), sockets)

    def _follow_files(self) -> None:
        host = self._host
        if (found := stamp(host.path(guardian.CONFIG))) != self._settings_stamp:
            self._settings_stamp = found
            # The inventory's hours have changed, and systemd starts the service again with them.
            self._stopping |= guardian.site_hours(host.root) != self._hours
        self._owner.refresh()
        # Another plugin may have given a card to a VM.
        if (found := stamp(self._folder / "kubelet_internal_checkpoint")) != self._checkpoint:
            self._checkpoint = found
            self._jobs.expect()

    def _offer(self, bus: Bus, claims: Mapping[str, Claim], serial: int) -> None:
        def is_ours(pci_id: str) -> bool:
            taken_over = for_vms(pci_id) in self._manager.plugins
            return permitted.is_ours_to_offer(self._cluster.entries, pci_id) and (
                taken_over or not offers.handler_serves(self._folder, for_vms(pci_id))
            )

        allocations = found.allocations if (found := self._jobs.pod_resources) else ()
        self._manager.offer(offers.devices(bus, claims, is_ours, allocations), serial, time.monotonic())

    def _vms(self, card: Card) -> list[Job]:
        pci_id, found = card.ids[card.address], self._jobs.pod_resources
        others = (each.get("resourceName") for each in permitted.selecting(self._cluster.entries, pci_id))
        keys = {(resource, str(card.device.iommu_group)) for resource in (for_vms(pci_id), *others)}
        return sorted({one.job for one in (found.allocations if found else ()) if one.job and one.key in keys})

    def _end(self, vms: Mapping[Job, str], grace: float) -> None:
        """A deadline is never put off."""
        latest = time.monotonic() + grace
        self._deadlines = {job.uid: self._deadlines.get(job.uid, latest) for job in vms}
        self._jobs.want({job: Termination(reason, self._deadlines[job.uid]) for job, reason in vms.items()})

    def _tell(self, status: Status, serial: int, was_working: bool) -> None:
        """Requests are judged by this file. So it says what is withheld before it says that none is under way."""
        if status["cards"] != self._told:
            self._told = status["cards"]
            self._status.save(status)
        known = self._jobs.pod_resources is not None and self._allocator.promises() == (serial, frozenset())
        self._status.save({**status, "settled": known and not (was_working or self._switcher.working)})


def _may_be_group(resource: str, device: str) -> bool:
    """Whoever offers a card to VMs names it by its IOMMU group."""
    return device.isdigit()


def _is_promised(card: Card, promises: Collection[Key]) -> bool:
    return (for_vms(card.ids[card.address]), str(card.device.iommu_group)) in promises


def _must_return(bus: Bus, card: Card, claim: Claim) -> bool:
    """A card that no VM may get must not stay out of its owner's reach."""
    useless = claim.withheld or on_demand.unfit(bus, card) or not bus.is_wholly_in_vfio(card)
    return bool(useless) and on_demand.is_allowed(bus, card)

"""The leader's round for VMs: from the queue to a running guest, and from a rental's end to a kept disk.

Each step follows from the record and the cluster alone, so another worker can go on after any of them.
"""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.limits import keep_seconds
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.demand import Plan, Running, Start, Waiting
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import endings, objects, record, streams
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.endings import Ending
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.record import Attempt, Status, Vm
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import Conflict
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import is_terminating, name_of
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import path_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests

from .board import Board
from .boots import Boots

log = logging.getLogger(__name__)
# In seconds.
_BUSY, _WAITING, _BETWEEN_WARNINGS, _AVOIDED, _UNWATCHED = 1, 5, 20, 120, 900


class Rentals:
    """A round calls `attend`, gives the queue `waiting` and `running`, and calls `follow` with its plan."""

    def __init__(self, board: Board, leads: Callable[[], bool]) -> None:
        self._board, self._api, self._leads, self._boots = board, board.api, leads, Boots(board)
        self.waiting: list[Waiting] = []
        self.running: list[Running] = []
        self.pause = math.inf
        self._vms: dict[str, tuple[Vm, list[Json]]] = {}
        self._warned: dict[str, float] = {}

    def attend(self, pods: Mapping[str, Json]) -> None:
        of_vm, now = defaultdict(list), time.time()
        for pod in pods.values():
            of_vm[pod["metadata"]["namespace"], objects.owner(pod)].append(pod)
        self.waiting, self.running, self._vms, self.pause = [], [], {}, math.inf
        for seen in self._board.vms():
            own = [pod for pod in of_vm[seen.pool, seen.uid] if objects.is_pod_of(seen, pod)]
            with self._trying(seen.key):
                self._attend(seen, own, now)
            with self._trying(seen.key):
                if (vm := self._board.job(seen)) and not vm.is_deleted:
                    self._enter(vm, own, now)
        self._warned = {uid: at for uid, at in self._warned.items() if now < at + _BETWEEN_WARNINGS}

    def follow(self, plan: Plan) -> None:
        for switch in plan.switches if self._leads() else ():
            with self._trying(switch.node):
                log.info("%s is asked for %s of its cards in %s mode.", switch.node, switch.cards, switch.mode)
                mode_requests.ask(self._api, switch.node, switch.mode, switch.addresses, time.time(), switch.cards)
        starts = {start.key: start for start in plan.starts}
        for key, (vm, pods) in self._vms.items() if self._leads() else ():
            with self._trying(vm.key):
                if key in starts:
                    self._begin(vm, starts[key])
                elif vm.state == record.STARTING:
                    self._rest(_BUSY)
                    if ending := self._boots.advance(vm, pods, plan.for_vms.get(key)):
                        self._stop(vm, lambda _: ending)

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        """One VM's trouble holds up no other work."""
        try:
            yield
        except Conflict:
            self._rest(_BUSY)
        except FleetError as error:
            log.warning("%s: %s", what, error)
            self._rest(_WAITING)

    def _rest(self, seconds: float) -> None:
        self.pause = min(self.pause, max(seconds, 0))

    def _attend(self, vm: Vm, pods: list[Json], now: float) -> None:
        for pod in filter(is_terminating, pods):
            self._rest(_WAITING)
            if endings.is_overdue(pod, now) and self._board.silence(pod["spec"].get("nodeName", "")):
                self._board.remove_pod(pod)
        if vm.is_deleted:
            # A guest that no longer belongs to the record would keep its disk, and so the record, from going.
            if any(map(endings.is_live, pods)):
                self._boots.clear(vm, pods)
        elif not vm.attempt:
            self._keep(vm, pods, now)
        elif "stopping" in vm.attempt:
            self._wind_down(vm, pods, now)
        else:
            launcher = self._board.pod(vm.pool, vm.attempt["pod"]) if "pod" in vm.attempt else None
            if endings.of(vm, launcher, now):
                self._stop(vm, lambda current: endings.of(current, launcher, now))
            elif vm.ends:
                self._warn(vm, now)

    def _enter(self, vm: Vm, pods: list[Json], now: float) -> None:
        """A rental can be extended, so the queue is promised no end."""
        key, user, attempt = vm.queue_key, vm.spec.get("user", ""), vm.attempt
        self._vms[key] = vm, pods
        if attempt and "stopping" not in attempt:
            pod = attempt.get("pod") or next((name_of(each) for each in pods if endings.is_live(each)), "")
            need, node = vm.options.need(attempt["node"]), attempt["node"]
            self.running.append(Running(key, vm.pool, user, need, None, pod, node, attempt["since"], False, False))
        elif not attempt and vm.state == record.WAITING:
            avoid = frozenset(node for node, at in vm.status.get("avoid", {}).items() if now < at + _AVOIDED)
            need = vm.options.need(vm.status.get("disk", ""))
            self.waiting.append(Waiting(key, vm.pool, user, vm.rental["asked"], need, None, avoid, False))
            self._rest(_WAITING)

    def _begin(self, vm: Vm, start: Start) -> None:
        def begun(current: Vm) -> Status | None:
            if current.attempt or current.state != record.WAITING:
                return None
            attempt = Attempt(rental=current.rental["number"], node=start.node, lent=start.on_lent, since=time.time())
            return {**current.status, "state": record.STARTING, "message": "", "attempt": attempt}

        self._board.write(vm, begun)
        self._rest(0)

    def _stop(self, vm: Vm, why: Callable[[Vm], Ending | None]) -> None:
        """`why` is asked of the record as it is written, since the rental may just have been extended."""

        def stopping(current: Vm) -> Status | None:
            ending = why(current) if current.attempt and current.attempt == vm.attempt else None
            return endings.stopping(current, ending, time.time()) if ending else None

        self._board.write(vm, stopping)
        self._rest(0)

    def _wind_down(self, vm: Vm, pods: list[Json], now: float) -> None:
        self._rest(_BUSY)
        if self._boots.clear(vm, pods):
            self._end(vm, now)

    def _end(self, vm: Vm, now: float) -> None:
        kept = now + keep_seconds(self._board.pool(vm.pool) or {})
        self._board.write(vm, lambda current: endings.ended(current, kept) if current.attempt == vm.attempt else None)
        self._rest(0)

    def _keep(self, vm: Vm, pods: list[Json], now: float) -> None:
        # One that was started past the queue would be deleted under its user.
        if any(map(endings.is_live, pods)):
            self._boots.clear(vm, pods)
        if vm.state == record.STOPPING:
            self._end(vm, now)
        elif vm.is_over and now < vm.status["keptUntil"]:
            self._rest(vm.status["keptUntil"] - now)
        elif vm.is_over and now > vm.status["keptUntil"] + _UNWATCHED:
            # After a restore the disk may have been used since, and after an outage nobody could start the VM.
            kept = now + keep_seconds(self._board.pool(vm.pool) or {})
            self._board.write(vm, lambda current: {**current.status, "keptUntil": kept})
        elif vm.is_over and self._leads():
            log.info("%s: its disk has been kept for its time, and is deleted.", vm.key)
            options = {"preconditions": {"resourceVersion": str(vm.revision)}, "propagationPolicy": "Foreground"}
            self._api.delete(path_of(vm.stored), options=options)

    def _warn(self, vm: Vm, now: float) -> None:
        due, following = endings.warnings(vm, now)
        self._rest(min(following - now, _BETWEEN_WARNINGS if due else math.inf))
        if due and vm.uid not in self._warned:
            self._warned[vm.uid] = now
            threading.Thread(target=self._tell, args=(vm, due), daemon=True).start()

    def _tell(self, vm: Vm, due: float) -> None:
        """A guest that is still booting, or does not listen, is tried again."""

        def told(current: Vm) -> Status | None:
            return current.with_attempt(warned=due) if current.ends == vm.ends else None

        with suppress(FleetError, TimeoutError):
            if vm.ends and streams.warn(self._api, vm.pool, vm.name, vm.ends - time.time()):
                self._board.write(vm, told)

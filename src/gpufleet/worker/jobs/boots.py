"""The steps from a started attempt to a running guest, and back: its cards, its disk, and its VirtualMachine."""

import time
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.values import printable
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.modes import Modes
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import lost_volumes
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import endings, objects, record
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.endings import Ending
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.record import Vm
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused, Conflict
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import (
    annotations_of,
    condition,
    dig,
    is_terminating,
    name_of,
)
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES, collection, path_of

from .board import Board

# In seconds: how long a step may take. The first pull of KubeVirt's image, and an image's download, can be slow.
_NO_CARDS, _REFUSED, _CARDS, _UNPLACED, _POD, _DISK = 20, 30, 300, 600, 1800, 4 * 3600
_NO_ROOM = Ending("Its node had no room for it after all.", True, False)


class Boots:
    def __init__(self, board: Board) -> None:
        self._board, self._api = board, board.api
        self._steps: dict[str, dict[tuple[str, int], float]] = {}
        """By VM, when it came to each step."""

    def advance(self, vm: Vm, pods: list[Json], resource: str | None) -> Ending | None:
        """`resource` is the queue's word on its cards, while it has no pod. It returns why the attempt is over."""
        if any(map(objects.is_launcher, pods)):
            return self._await_guest(vm, pods)
        if pod := self._board.pod(vm.pool, objects.disk_name(vm)):
            return self._await_disk(vm, pod)
        machine = self._api.get(objects.machines(vm.pool), vm.name)
        if machine and not objects.is_of(vm, machine):
            return Ending(f"The pool has a VirtualMachine {vm.name} that kubectl has made. Delete that.")
        if machine and machine["spec"].get("runStrategy") != objects.HALTED:
            return self._await_guest(vm, pods)
        if resource is None:
            return self._within(vm, "", _NO_CARDS, _NO_ROOM)
        if not resource:
            late = Ending("Its node did not change its cards' mode.", True)
            return self._within(vm, "Its cards are being switched to VM mode.", _CARDS, late)
        try:
            return self._boot(vm, machine, resource) if "disk" in vm.status else self._make_disk(vm, resource)
        except ApiRefused as refusal:
            if isinstance(refusal, Conflict) or refusal.code == 429 or refusal.code >= 500:
                raise
            said = f"Kubernetes refuses it: {refusal.message.partition('forbidden: ')[2] or refusal.message}"
            # Kubernetes begins to count a pool's VMs some minutes after KubeVirt's install.
            if "status unknown for quota" in said:
                return self._within(vm, "It waits for Kubernetes to count its pool's VMs.", _UNPLACED, Ending(said))
            return self._within(vm, "", _REFUSED, Ending(said))

    def clear(self, vm: Vm, pods: list[Json]) -> bool:
        """Shuts the guest down, and says whether nothing of it runs any more. A disk that was never made goes too."""
        self._steps.pop(vm.uid, None)
        machine = self._api.get(objects.machines(vm.pool), vm.name)
        is_ours = bool(machine and objects.is_of(vm, machine))
        try:
            if machine and is_ours and machine["spec"].get("runStrategy") != objects.HALTED:
                self._api.patch(path_of(machine), {"spec": {"runStrategy": objects.HALTED, "running": None}})
        finally:
            # This shuts it down too, and needs neither KubeVirt's servers nor a VirtualMachine.
            for launcher in filter(endings.is_live, filter(objects.is_launcher, pods)):
                self._board.remove_pod(launcher, at_once=False)
        if (pod := self._board.pod(vm.pool, objects.disk_name(vm))) and not is_terminating(pod):
            self._board.remove_pod(pod)
        if pod or pods or (is_ours and self._api.get(objects.instances(vm.pool), vm.name)):
            return False
        return "disk" in vm.status or not self._api.delete(objects.claims(vm.pool), objects.disk_name(vm))

    def _make_disk(self, vm: Vm, resource: str) -> Ending | None:
        try:
            image = objects.launcher_image(self._api)
        except objects.NoKubeVirt as error:
            return Ending(str(error))
        if not self._has_secret(vm):
            return Ending("The Secret for its first boot has been deleted. Delete the VM, and create another.")
        if not self._api.get(objects.claims(vm.pool), objects.disk_name(vm)):
            self._api.create(objects.claim(vm))
        self._api.create(objects.disk_pod(vm, vm.status["attempt"]["node"], resource, image))
        return None

    def _await_disk(self, vm: Vm, pod: Json) -> Ending | None:
        phase, node = dig(pod, "status", "phase"), vm.status["attempt"]["node"]
        if phase == "Succeeded":
            if self._write(vm, disk=node) and not is_terminating(pod):
                self._board.remove_pod(pod)
            return None
        if phase == "Failed" or is_terminating(pod):
            return endings.of_disk_pod(pod)
        if phase == "Running":
            return self._within(vm, "Its disk is being made.", _DISK, Ending("Its image took too long to fetch."))
        return self._await_pod(vm, pod, "Its disk is being made.")

    def _boot(self, vm: Vm, machine: Json | None, resource: str) -> Ending | None:
        claim = self._api.get(objects.claims(vm.pool), objects.disk_name(vm))
        if not claim or is_terminating(claim):
            return Ending("Its disk has been deleted. Delete the VM, and create another.")
        wanted = objects.machine(vm, vm.status["disk"], resource, self._has_secret(vm))
        if machine:
            self._api.replace({**wanted, "metadata": machine["metadata"] | wanted["metadata"]})
        else:
            self._api.create(wanted)
        return None

    def _has_secret(self, vm: Vm) -> bool:
        return bool(self._api.get(collection("v1", "Secret", vm.pool), vm.spec["secret"]))

    def _await_guest(self, vm: Vm, pods: list[Json]) -> Ending | None:
        instance = self._api.get(objects.instances(vm.pool), vm.name)
        launcher = next(filter(objects.is_launcher, pods), None)
        if (launcher and not endings.is_live(launcher)) or dig(instance, "status", "phase") in ("Succeeded", "Failed"):
            said = f"Its guest did not start. {endings.said_by(launcher or {})}".strip()
            return Ending(said, True, not endings.was_turned_away(launcher or {}))
        if launcher and dig(instance, "status", "phase") == "Running":
            self._steps.pop(vm.uid, None)
            begun = vm.with_attempt(started=time.time(), pod=name_of(launcher))["attempt"]
            self._write(vm, attempt=begun, state=record.RUNNING, message="")
            return None
        if launcher and dig(launcher, "status", "phase") != "Running":
            return self._await_pod(vm, launcher, "Its guest is being started.")
        said = printable(str(condition(instance, "Synchronized").get("message", "")))[:400]
        late = Ending(f"KubeVirt did not start its guest. {said}".strip(), True)
        return self._within(vm, f"Its guest is being started. {said}".strip(), _UNPLACED, late)

    def _await_pod(self, vm: Vm, pod: Json, doing: str) -> Ending | None:
        is_placed = bool(pod["spec"].get("nodeName"))
        late = Ending(f"Its pod did not start. {endings.said_by(pod)}".strip(), True)
        if self._board.silence(vm.status["attempt"]["node"]) > _REFUSED:
            return Ending("Its machine went away.", True, False)
        claim = self._api.get(objects.claims(vm.pool), objects.disk_name(vm))
        if claim and not (claim["spec"].get("storageClassName") or claim["spec"].get("volumeName")):
            return self._within(vm, "", _REFUSED, Ending("The cluster has no default StorageClass. Ask the operator."))
        if self._has_lost_its_place(vm, pod):
            return self._within(vm, "", _REFUSED, _NO_ROOM)
        if claim and lost_volumes.MARK in annotations_of(claim):
            doing = "Its machine has left the cluster and joined again. It starts only if its disk is still there."
            late = Ending(f"Its pod did not start. {doing}")
        return self._within(vm, doing, _POD if is_placed else _UNPLACED, late)

    def _has_lost_its_place(self, vm: Vm, pod: Json) -> bool:
        """As to a pause or a reclaim. A launcher also waits for KubeVirt's handler, which a lent node may just get."""
        if condition(pod, "PodScheduled").get("reason") != "Unschedulable":
            return False
        node = self._api.get(NODES, vm.status["attempt"]["node"])
        return not (node and objects.is_launcher(pod)) or Modes.of(node).runs_vms

    def _within(self, vm: Vm, doing: str, seconds: int, late: Ending) -> Ending | None:
        """Tells the user what is being done, unless that has taken too long."""
        step, now = (doing.partition(".")[0], seconds), time.monotonic()
        # A hitch, of which the user is not told, counts only while it lasts.
        steps = {each: at for each, at in self._steps.get(vm.uid, {}).items() if each[0] or each == step}
        self._steps[vm.uid] = {step: now, **steps}
        if doing:
            self._write(vm, message=doing)
        return late if now > self._steps[vm.uid][step] + seconds else None

    def _write(self, vm: Vm, **changes: Any) -> Vm | None:
        def changed(current: Vm) -> Any:
            return {**current.status, **changes} if current.attempt == vm.attempt else None

        return self._board.write(vm, changed)

"""Re-provisioning a node: hold, drain, restore, verify."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import long_operations as ops
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations.operation_kinds import NODE, REPROVISION
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.nodes import gpus_of
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json, KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import is_ready
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import drain, holds, status
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.drain import Work
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.holds import NoSuchNode
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.maintenance import Maintenance

from . import changes
from .claim import Claim
from .cluster import Cluster

READY_SECONDS = 120
# Each is an Ansible of its own, on a server that has other things to do.
_TURNS = threading.Semaphore(4)


def run(api: Cluster, claim: Claim, name: str, parameters: Mapping[str, Any]) -> str:
    """Every step can be repeated, so one that was cut short starts again from the top."""
    if not _TURNS.acquire(blocking=False):
        claim.step("Waiting for its turn")
        while not _TURNS.acquire(timeout=1):
            claim.check()
    try:
        _Reprovision(api, claim, name, parameters).carry_out()
    finally:
        _TURNS.release()
    return f"{name} is re-provisioned. {status.summary(status.of_node(api, name))}."


class _Reprovision(Maintenance):
    """A hold that stays is marked by `after_failure`, as is that of a worker which was killed."""

    reversible = False

    def __init__(self, api: Cluster, claim: Claim, name: str, parameters: Mapping[str, Any]) -> None:
        from .machine import Machine

        claim.step("Reaching the machine")
        self._api, self._claim, self._name, self._parameters = api, claim, name, parameters
        self._machine = Machine(api, claim, name)
        self._refusal = ""
        self.resumed = claim.attempt > 1

    def carry_out(self) -> None:
        self._machine.look()
        self._claim.step("Draining")
        self.run()
        if self.error:
            raise self.error
        if self._refusal:
            raise FleetError(f"The machine is restored, but its cards are not shared as was asked. {self._refusal}")

    def hold(self) -> None:
        by = self._claim.spec.get("by", "")
        holds.place(self._api, self._name, holds.REPROVISION, by, f"operation {self._claim.id}")

    def drain(self) -> None:
        claim, name, seconds = self._claim, self._name, self._parameters["timeout"]

        def tell(action: str, node: str, pod: str) -> None:
            claim.say(f"  Shutting down the VM of {pod}." if action == "vm.stop" else f"  Evicted {pod}.")

        def evict() -> list[Work]:
            claim.check()
            left = drain.evict(self._api, name, holds.REPROVISION, tell, stop_vms=self._parameters["stop_vms"])
            if left and not self._is_ready():
                claim.say(f"  {name} is not Ready, so its {status.count_work(left)} cannot end before the repair.")
                return []
            return left

        try:
            drain.wait_until_empty(evict, seconds, lambda left: claim.say(f"  Waiting for {status.count_work(left)}."))
        except drain.NotHeld:
            raise FleetError("Its hold was lifted during the drain, which calls it off.") from None
        except drain.NotEmpty as error:
            lines = "".join(f"\n- {drain.describe(work)}" for work in error.left)
            fix = "Allow more time, or ask whoever runs this work to end it."
            raise FleetError(f"Work is left after {seconds} seconds:{lines}\n{fix}") from None

    def change(self) -> None:
        self._claim.step("Applying the recorded settings")
        self._machine.restore(self._is_ready(), self._parameters["allow_reboot"])

    def verify(self) -> None:
        self._claim.step("Verifying")
        if not wait_until(self._is_ready, READY_SECONDS, interval=1):
            raise FleetError(f"{self._name} says that k3s runs, but its Node is not Ready.")
        # A layout that has waited for work gets its chance before new work comes. A refused one harms no work.
        try:
            if gpus_of(holds.get_node(self._api, self._name)):
                changes.await_sharing(self._api, self._claim, self._name)
        except FleetError as error:
            self._refusal = str(error)
        self._claim.check()

    def release(self) -> None:
        if not self.error:
            for holder in (holds.REPROVISION_FAILED, holds.REPROVISION):
                holds.lift(self._api, self._name, holder)
        elif not self._claim.taken_over:
            holds.lift(self._api, self._name, holds.REPROVISION)
            self._claim.say("Lifted the hold, since the machine has not been changed.")

    def _is_ready(self) -> bool:
        return is_ready(holds.get_node(self._api, self._name))


def after_failure(api: Cluster, claim: Claim) -> None:
    if claim.spec["kind"] == REPROVISION and claim.id.rpartition(".")[0] == f"{NODE}.{claim.spec['subject']}":
        with suppress(NoSuchNode):
            if _mark_failed(api, name := claim.spec["subject"], claim.id):
                lift = f"gpufleet node resume {name} --hold {holds.REPROVISION_FAILED}"
                claim.say(f"{name} takes no work until it is re-provisioned, or an admin runs `{lift}`.")


def settle_orphans(api: KubeClient, nodes: list[Json]) -> list[str]:
    """A hold whose operation was deleted while no worker ran would show its node as provisioning for ever."""
    settled = []
    for name, hold in ((node["metadata"]["name"], _hold(node)) for node in nodes):
        if hold and not any(ops.subject_of(op) == (NODE, name) and not ops.is_finished(op) for op in ops.stored(api)):
            with suppress(NoSuchNode):
                if _hold(holds.get_node(api, name)) == hold and _mark_failed(api, name, "that is gone"):
                    settled.append(f"The re-provisioning of {name} has no operation, and counts as failed.")
    return settled


def _mark_failed(api: KubeClient, name: str, operation: str) -> bool:
    if hold := _hold(holds.get_node(api, name)):
        holds.place(api, name, holds.REPROVISION_FAILED, hold["by"], f"operation {operation}")
        holds.lift(api, name, holds.REPROVISION)
    return hold is not None


def _hold(node: Json) -> holds.Hold | None:
    return holds.of(node, holds.REPROVISION)

"""The planner's watches, and its starts under the real admission, quota controller and scheduler."""

import threading
import time

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.demand import (
    BORROWED_CLASS,
    Need,
    Running,
    Waiting,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.limits import why_never
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.planner import Planner
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage import days
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import collection

from .conftest import GPU, PATIENCE, eventually, pod

ONE = Need(GPU, 1)


class Counting(KubeClient):
    requests = 0

    def request(self, *arguments, **more):
        self.requests += 1
        return super().request(*arguments, **more)


class Controller:
    """It plans only when it is woken, so a change that wakes nobody fails the test."""

    def __init__(self, world):
        self.world, self.woken, self.waiting, self.running = world, threading.Event(), {}, {}
        self.api = Counting(world.plane.kubeconfig)
        self.planner = Planner(self.api, self.woken.set)

    def submit(self, pool, name, user="sam"):
        key = f"{pool}/{name}"
        self.waiting[key] = Waiting(key, pool, user, time.time(), ONE, None)
        self.woken.set()
        return key

    def plan(self):
        return self.planner.plan(list(self.waiting.values()), list(self.running.values()), time.time())

    def until(self, condition):
        self.woken.set()
        while self.woken.wait(PATIENCE):
            self.woken.clear()
            if (plan := self.plan()) and condition(plan):
                return plan
        pytest.fail(f"It was not woken, and plans {self.plan()}.")

    def run_next(self):
        """Kubernetes must accept the pod at once, and bind it where the plan says."""
        start = self.until(lambda plan: plan.starts).starts[0]
        job = self.waiting.pop(start.key)
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [start.node]}]}]
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
        wanted = pod(job.pool, affinity=affinity, **({"priorityClassName": BORROWED_CLASS} if start.borrowed else {}))
        made = self.world.api.create(wanted)
        facts = job.key, job.pool, job.user, job.need, None, made["metadata"]["name"]
        self.running[job.key] = Running(*facts, start.node, time.time(), start.borrowed, True)
        assert self.world.placement(made) == start.node
        return start

    def finish(self, key):
        run = self.running.pop(key)
        path = f"{collection('v1', 'Pod', run.pool)}/{run.pod}/status"
        self.world.api.patch(path, {"status": {"phase": "Succeeded"}})


@pytest.fixture
def controller(world):
    made = Controller(world)
    yield made
    made.planner.stop()


def machine(world, cards):
    return world.node(cards, capacity={"ephemeral-storage": "100Gi"})


def test_jobs_pass_through_a_quota_without_a_refusal_and_by_the_ledger(world, controller):
    node, pool = machine(world, 3), world.pool({GPU: 1})
    yesterday = days.day_of(time.time() - days.DAY)
    start, used = days.start_of(yesterday), {(("ann", pool), (node, "A100", days.Lender())): 36_000}
    days.save(world.api, days.Part(yesterday).extended(start, start + 36_000, used, ""))
    keys = [controller.submit(pool, f"job-{n}", user) for n, user in enumerate(("ann", "bo", "bo"))]
    assert controller.plan() is None
    controller.planner.start()

    order = [controller.run_next().key]
    requests, plan = controller.api.requests, controller.plan()
    assert (plan.starts, plan.waits[keys[0]].place) == ([], 2) and "quota of 1" in plan.waits[keys[0]].reason
    for _ in keys[1:]:
        controller.finish(order[-1])
        order.append(controller.run_next().key)
    assert order == [keys[1], keys[2], keys[0]]
    assert controller.api.requests == requests


def test_a_job_waits_out_a_pause_and_a_borrower_gives_way_to_a_pool_with_quota(world, controller):
    node, guest, other = machine(world, 1), world.pool({GPU: 0}, allow=["borrowing"]), world.pool({GPU: 1})
    world.patch(node, {"spec": {"unschedulable": True}})
    controller.planner.start()
    borrower = controller.submit(guest, "job")
    assert not controller.until(lambda plan: plan).starts
    world.patch(node, {"spec": {"unschedulable": False}})
    assert controller.run_next().borrowed

    wanting = controller.submit(other, "job")
    assert controller.until(lambda plan: plan.preempt).preempt == [borrower]
    name = controller.running[borrower].pod
    world.api.evict(guest, name, {})
    assert not controller.until(lambda plan: not plan.preempt).starts
    world.api.delete(collection("v1", "Pod", guest), name, {"gracePeriodSeconds": 0})
    assert controller.run_next() == (wanting, node, (), False, False)


def test_the_hub_has_the_rights_to_tell_what_could_never_start(world):
    pool = world.pool({GPU: 2})
    world.patch(machine(world, 3), {"spec": {"unschedulable": True}})
    eventually(lambda: why_never(world.hub.api, pool, Need(GPU, 2, "a100")) == "")
    assert f"is 2 of {GPU}" in why_never(world.hub.api, pool, Need(GPU, 3))
    assert f"up to 3 of {GPU} (A100)" in why_never(world.hub.api, pool, Need(GPU, 1, "h100"))
    assert "There is no pool default" in why_never(world.hub.api, "default", ONE)

"""Where a rollout's evicted work goes, and what it waits for, with a real scheduler and Nodes that the tests write."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout import lock, marks, progress, steps
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import NAMESPACE

from lab.playbook import started
from lab.system import wait_until
from tests.unit.cluster.rollout.test_plan import Fleet, driver

GPU, PODS, SETS = "nvidia.com/gpu", "/api/v1/namespaces/default/pods", "/apis/apps/v1/namespaces/default/replicasets"
LEASE = f"{lock.LEASES}/{lock.NAME}"
OWN_TAINT = {"key": "example.com/theirs", "effect": "PreferNoSchedule"}


@pytest.fixture(scope="module")
def plane_options():
    return {"scheduler": True, "controllers": ("serviceaccount", "replicaset")}


@pytest.fixture
def api(plane):
    """The nodes a, b and c have two cards each. With less CPU, a is the one that the scheduler likes least."""
    plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    api = KubeClient(plane.kubeconfig, 120)
    for path in (SETS, PODS, NODES, lock.LEASES):
        api.request("DELETE", path)
    for name, cpus in zip("abc", (4, 64, 64), strict=True):
        amounts = {"cpu": cpus, "memory": "8Gi", "pods": 100, GPU: 2}
        status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
        api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status})
        api.patch(f"{NODES}/{name}", {"spec": {"taints": None}})
    return api


def spec(**more):
    container = {"name": "main", "image": "none", "resources": {"limits": {GPU: 1, "cpu": 1}}}
    # With no kubelet, only such a pod goes when it is evicted.
    return {"containers": [container], "terminationGracePeriodSeconds": 0, **more}


def add_pod(api, name, node, policy, **metadata):
    api.request(
        "POST", PODS, {"metadata": {"name": name, **metadata}, "spec": spec(nodeName=node, restartPolicy=policy)}
    )


def add_service(api, node):
    """A ReplicaSet adopts a pod on that node, and replaces it once it is evicted."""
    labels = {"app": "service"}
    add_pod(api, "service", node, "Always", labels=labels)
    template = {"metadata": {"labels": labels}, "spec": spec()}
    body = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    api.request("POST", SETS, {"metadata": {"name": "service"}, "spec": body})
    wait_until(lambda: api.read(PODS, "service")["metadata"].get("ownerReferences"), 60, "the adoption")


def place_of_service(api):
    def placed():
        return [pod["spec"]["nodeName"] for pod in api.list(PODS, labelSelector="app") if "nodeName" in pod["spec"]]

    wait_until(placed, 60, "the service's pod to be placed")
    return placed()[0]


def marked(api):
    nodes = api.by_name(NODES)
    return [name for name in nodes if marks.is_tainted(nodes[name])], [
        name for name in nodes if holds.read(nodes[name])
    ]


class Rollout:
    """A new driver for a, b and c, in that order."""

    def __init__(self, api, **settings):
        self.api, self.fleet, self.outcomes = api, Fleet("a", "b", "c", driver=driver()), {}
        self.plan = self.fleet.plan(max_unavailable=1, **settings)

    def turn(self, host):
        return progress.turn(self.plan, self.outcomes, {host: self.fleet.survey(host)})

    def drain(self, host):
        turn = self.turn(host)
        held = steps.admit(self.api, turn["going"], self.plan, print_nothing, turn["later"])
        assert steps.empty(self.api, turn["going"], held, self.plan, print_nothing)[host]["step"] == "change"

    def take(self, host):
        self.drain(host)
        steps.release(self.api, host, "", print_nothing)
        self.outcomes[host] = {"state": "upgraded", "reason": ""}


def print_nothing(*_, **__):
    pass


def test_evicted_work_goes_to_a_node_that_is_done_and_is_evicted_once(api):
    add_service(api, "b")
    rollout, places = Rollout(api), []
    for host in "abc":
        rollout.take(host)
        places.append(place_of_service(api))
    assert (places, marked(api)) == (["b", "a", "a"], ([], []))


def test_work_finds_a_place_while_no_node_is_done(api):
    add_service(api, "a")
    Rollout(api).drain("a")
    assert (place_of_service(api) in "bc", marked(api)) == (True, (["b", "c"], ["a"]))


def test_work_finds_a_place_when_the_nodes_that_are_done_are_full(api):
    add_service(api, "b")
    (rollout := Rollout(api)).take("a")
    for name in ("one", "two"):
        add_pod(api, name, "a", "Always")
    rollout.drain("b")
    assert place_of_service(api) == "c"


@pytest.fixture
def playbook(plane, api, tmp_path):
    """The tasks of a batch with the node a, as the role has them. Yields once the run has said what it waits for."""
    (inventory := tmp_path / "hosts").write_text(
        f"hub ansible_connection=local ansible_python_interpreter={sys.executable}"
    )
    env = {**os.environ, "PATH": f"{Path(plane.kubectl_command()[0]).parent}:{os.environ['PATH']}"}
    add_pod(api, "train", "a", "OnFailure")
    add_pod(api, "web", "a", "Always")
    add_pod(api, "virt-launcher-desk", "a", "Never", labels={"kubevirt.io": "virt-launcher"})

    @contextmanager
    def start(seconds):
        rollout = Rollout(api, job_timeout=seconds)
        turn, access = rollout.turn("a"), {"kubeconfig": str(plane.kubeconfig)}
        held = {**access, "holder": "{{ lock.holder }}"}
        batch = {**held, "going": turn["going"], "limits": rollout.plan}
        tasks = [
            {"gpufleet.core.rollout_lock": access, "register": "lock"},
            {"gpufleet.core.rollout": {**batch, "step": "admit", "later": turn["later"]}, "register": "held"},
            {"gpufleet.core.rollout_wait": {**held, "names": "{{ held.waiting }}", "timeout": seconds}},
            {"gpufleet.core.rollout": {**batch, "step": "drain", "outcomes": "{{ held.outcomes }}"}},
        ]
        (file := tmp_path / "play.yml").write_text(
            json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}])
        )
        with started(file, inventory, env=env) as (process, run):
            for line in process.stdout:
                run.output += line
                if line.startswith(progress.WAITING):
                    break
            yield process, run

    return start


def test_a_node_waits_for_its_job_and_says_so_and_waits_for_no_service_or_vm(api, playbook):
    with playbook(1800) as (_, run):
        said = run.output.splitlines()[-1]
        untouched = sorted(api.by_name(PODS))
        api.patch(f"{PODS}/train/status", {"status": {"phase": "Succeeded"}})
    assert said == "Waiting for jobs to end, for up to 30 more min: a: pod default/train (starting, 1 GPU)"
    assert untouched == ["train", "virt-launcher-desk", "web"]
    assert (run.code, list(api.by_name(PODS))) == (0, ["train"]), run.output


def test_a_job_that_outlasts_its_time_is_named_and_evicted(api, playbook):
    with playbook(1) as (_, run):
        pass
    assert "did not end within 1 seconds: a: pod default/train" in run.output
    assert (run.code, api.list(PODS)) == (0, []), run.output


def test_a_run_that_is_killed_takes_its_taints_with_it_even_with_no_worker(api, playbook):
    api.patch(f"{NODES}/c", {"spec": {"taints": [OWN_TAINT]}})
    with playbook(1800) as (process, _):
        before = marked(api)
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not api.read(LEASE)["spec"], 60, "the lock to be given back")
    assert (before, marked(api)[0]) == ((["b", "c"], ["a"]), [])
    assert (api.read(NODES, "c")["spec"]["taints"], len(api.list(PODS))) == ([OWN_TAINT], 3)


@pytest.mark.parametrize("ending", ["given back", "left to go stale"])
def test_the_worker_clears_what_a_dead_run_left_on_the_nodes_that_it_had_not_changed(plane, api, ending, tmp_path):
    lock.take(api, "lost its power", seconds=1 if ending == "left to go stale" else 450)
    rollout = Rollout(api)
    rollout.drain("a")
    steps.admit(api, rollout.turn("b")["going"], {"max_unavailable": 2}, print_nothing, ["c"])
    assert marked(api) == (["c"], ["a", "b"])
    argv = [sys.executable, "-m", "gpufleet.worker", f"--kubeconfig={plane.kubeconfig}", "--name=hub"]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, env={"XDG_CONFIG_HOME": str(tmp_path)}) as worker:
        try:
            if ending == "given back":
                plane.kubectl(*lock.surrender("lost its power"))
            wait_until(lambda: marked(api) == ([], ["a"]), 120, "the worker")
        finally:
            worker.kill()


def test_a_lock_that_is_renewed_counts_as_alive_however_long(plane, api):
    lock.take(api, "alive", seconds=2)
    vigil = lock.Vigil(pause=1)
    for _ in range(3):
        assert vigil.finds_life(api) and vigil.finds_life(api)
        plane.kubectl(*lock.renewal("alive"))
    assert [vigil.finds_life(api) for _ in range(3)] == [True, True, False]


def test_the_end_of_a_rollout_clears_the_nodes(api):
    lock.take(api, "stopped by its canary")
    Rollout(api).take("a")
    lock.give_back(api, "another")
    assert marked(api)[0] == ["b", "c"]
    lock.give_back(api, "stopped by its canary")
    assert marked(api) == ([], [])

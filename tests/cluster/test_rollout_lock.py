"""The rollout's lock, taken by real runs of ansible-playbook from a real API server."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Refused
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout import lock
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import NAMESPACE

from lab.playbook import started
from lab.system import wait_until

LEASE = f"{lock.LEASES}/{lock.NAME}"


@pytest.fixture
def api(plane):
    plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    plane.kubectl("delete", "lease", lock.NAME, "-n", NAMESPACE, "--ignore-not-found")
    return KubeClient(plane.kubeconfig)


@pytest.fixture
def rollout(plane, tmp_path):
    """A run that takes the lock, and then stays in one task until the file `go` is there."""
    (inventory := tmp_path / "hosts").write_text(
        f"server ansible_connection=local ansible_python_interpreter={sys.executable}"
    )
    env = {**os.environ, "PATH": f"{Path(plane.kubectl_command()[0]).parent}:{os.environ['PATH']}"}

    @contextmanager
    def start(*args, seconds=6):
        access = {"kubeconfig": str(plane.kubeconfig)}
        tasks = [
            {"gpufleet.core.rollout_lock": {"seconds": seconds, **access}, "register": "lock"},
            {"ansible.builtin.wait_for": {"path": str(tmp_path / "go"), "timeout": 300}},
            {"gpufleet.core.rollout": {"step": "announce", "notices": {}, "holder": "{{ lock.holder }}", **access}},
        ]
        (playbook := tmp_path / "play.yml").write_text(
            json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}])
        )
        with started(playbook, inventory, *args, env=env) as (process, run):
            try:
                yield process, run
            finally:
                (tmp_path / "go").touch()

    return start


def spec(api):
    return (api.get(LEASE) or {}).get("spec", {})


def await_renewals(api, count):
    seen = set()
    wait_until(lambda: seen.add(spec(api).get("renewTime")) or len(seen - {None}) > count, 120, "renewals")


def test_a_live_run_keeps_the_lock_through_a_long_task_and_a_restart_and_gives_it_back(plane, api, rollout):
    with rollout(seconds=12) as (process, run):
        await_renewals(api, 1)
        plane.stop_api()
        plane.start_api()
        with pytest.raises(Refused, match=rf"Another rollout is under way: \S+@\S+ \(process {process.pid},"):
            lock.take(KubeClient(plane.kubeconfig), "another")
    assert run.code == 0, run.output
    wait_until(lambda: not spec(KubeClient(plane.kubeconfig)), 60, "the lock to be given back")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_interrupted_or_killed_frees_the_lock_unasked(api, rollout, number):
    with rollout() as (process, _):
        await_renewals(api, 1)
        os.killpg(process.pid, number)
        wait_until(lambda: not spec(api), 60, "the lock to be given back")


def test_a_run_whose_lock_was_taken_over_takes_no_further_step_and_leaves_the_lock_alone(api, rollout):
    with rollout() as (_, run):
        await_renewals(api, 1)
        api.request("PATCH", LEASE, {"spec": {"holderIdentity": "another"}})
        taken = spec(api)
    assert [problem["code"] for problem in run.problems("server")] == ["lock_lost"]
    assert spec(api) == taken


def test_check_mode_takes_no_lock(api, rollout):
    with rollout("--check") as (_, run):
        pass
    assert (run.code, api.get(LEASE)) == (0, None), run.output


def test_a_lease_that_nobody_renews_is_taken_over_whatever_its_times_say(api):
    lock.take(api, "lost its power", seconds=1)
    api.request("PATCH", LEASE, {"spec": {"renewTime": "2999-01-01T00:00:00.000000Z"}})
    lock.take(api, "next")
    lock.give_back(api, "lost its power")
    lock.confirm(api, "next")
    lock.give_back(api, "next")
    assert not spec(api)


def test_of_several_that_come_at_once_one_gets_the_lock(plane, api):
    def attempt(holder):
        with suppress(Refused):
            lock.take(api, holder)
            return holder

    with ThreadPoolExecutor(5) as pool:
        attempts = [pool.submit(attempt, f"run {number}") for number in range(5)]
        wait_until(lambda: spec(api), 60, "a holder")
        winner = spec(api)["holderIdentity"]
        wait_until(lambda: plane.kubectl(*lock.renewal(winner)) and all(each.done() for each in attempts), 60, "all")
    assert [each.result() for each in attempts if each.result()] == [winner]

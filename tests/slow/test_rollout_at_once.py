"""Two rollouts for two drivers, started together. Each test builds on those before it."""

import os
import signal

import pytest

from lab.playbook import started
from tests.lab.rollouts import NEW_DRIVER, NEW_K3S, OLD_K3S, PATCHED_DRIVER, PROBE, Site


@pytest.fixture(scope="module")
def site():
    with Site(os.environ.get("LAB_PREFIX", "t"), 1).running(OLD_K3S) as made:
        yield made


def rollout(site, driver):
    return started("upgrade", site.lab.inventory(site.hosts), extra_vars=PROBE | {"nvidia_driver_version": driver})


def follow(process, run, task):
    for line in process.stdout:
        run.output += line
        if task in line:
            return
    pytest.fail(run.output)


def test_the_second_is_refused_unchanged_and_names_the_first_and_a_killed_first_keeps_no_lock(site):
    with rollout(site, PATCHED_DRIVER) as (process, first):
        follow(process, first, "Check that no other rollout")
        # Stopped, it stands for a run in the middle of a long task.
        os.kill(process.pid, signal.SIGSTOP)
        try:
            second = site.play("upgrade", ok=False, nvidia_driver_version=NEW_DRIVER)
        finally:
            os.killpg(process.pid, signal.SIGKILL)

    (problem,) = second.problems(site.hub)
    assert (problem["code"], f"(process {process.pid}," in problem["message"]) == ("rollout_running", True)
    assert not any(second.changes.values()) and not site.holds()

    site.play("upgrade", nvidia_driver_version=PATCHED_DRIVER)

    assert (site.driver(site.nodes[0]), site.holds()) == (PATCHED_DRIVER, {})
    assert site.kubectl("get", "lease", "gpufleet-rollout", "-n", "gpufleet-system", "-o", "jsonpath={.spec}") == "{}"


def test_one_that_loses_its_lock_stops_and_takes_nothing_back_and_the_next_finishes(site):
    (node,) = site.nodes
    with rollout(site, NEW_DRIVER) as (process, run):
        follow(process, run, "Have the versions upgraded")
        site.kubectl("delete", "lease", "gpufleet-rollout", "-n", "gpufleet-system")

    assert (run.code != 0, "has lost its lock" in run.output) == (True, True), run.output
    assert (site.driver(node), site.holds()) == (NEW_DRIVER, {node: ["upgrade"]})

    site.play("upgrade", nvidia_driver_version=NEW_DRIVER, gpufleet_k3s_version=NEW_K3S, upgrade_max_unavailable=2)

    assert ({site.k3s(host) for host in site.hosts}, site.holds()) == ({NEW_K3S}, {})

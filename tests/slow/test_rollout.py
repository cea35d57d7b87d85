"""A new driver and a new k3s over six nodes, under a GPU Deployment. Each test builds on those before it."""

import json
import os
import signal

import pytest

from lab.guest.cards.driver import FAULTY_VERSION
from lab.playbook import started
from lab.system import wait_until
from tests.lab.rollouts import NEW_DRIVER, NEW_K3S, OLD_DRIVER, OLD_K3S, PROBE, Site
from tests.lab.states import starts

REPLICAS, MOST_OUT = 6, 2
WANTED = {"gpufleet_k3s_version": NEW_K3S, "nvidia_driver_branch": 620, "upgrade_max_unavailable": MOST_OUT}
FILES = r"""cd /; find etc usr opt/gpufleet var/lib/gpufleet var/lib/dpkg var/lib/apt var/lib/rancher/k3s/server/db \
  -xdev \( -name __pycache__ -o -name etcd \) -prune -o ! -type d -printf '%p %s %T@\n' 2>/dev/null | sort"""


@pytest.fixture(scope="module")
def site():
    with Site(os.environ.get("LAB_PREFIX", "u"), 6).running(OLD_K3S) as made:
        made.deploy(REPLICAS)
        made.paused = made.nodes[2]
        made.lab.run(made.paused, "gpufleet node pause --reason 'my deadline'")
        yield made


def state(site):
    files = {host: site.lab.run(host, FILES).stdout.splitlines() for host in site.hosts}
    objects = site.kubectl("get", "pods,secrets,configmaps", "-A", "-o", "name")
    return files, objects, site.holds(), starts(site.lab, site.hosts)


def test_check_mode_gives_the_plan_and_changes_nothing(site):
    before = state(site)

    run = site.play("upgrade", "--check", "--diff", **WANTED)

    assert state(site) == before
    assert f"upgrade k3s from {OLD_K3S} to {NEW_K3S}" in run.changes[site.hub]
    for node in site.nodes:
        assert f"upgrade driver from {OLD_DRIVER} (open, nvidia) to 620 (open, nvidia)" in run.changes[node]


def test_a_bad_driver_stops_at_the_canary_and_is_rolled_back(site):
    with site.watching() as history:
        rows = site.upgrade("--driver", FAULTY_VERSION, "--max-unavailable", str(MOST_OUT), code=1)

    canary, *others = site.nodes
    assert (rows[canary]["state"], "0 of 3 cards answer" in rows[canary]["reason"]) == ("rolled_back", True)
    assert {rows[node]["state"] for node in others} == {"postponed"}
    assert set().union(*history) - {site.hub} == {canary}
    assert {site.driver(node) for node in site.nodes} == {OLD_DRIVER}
    assert site.holds() == {site.paused: ["owner"]}
    site.await_work(REPLICAS)


def test_a_rollout_that_is_killed_midway_finishes_on_the_next_run_with_never_too_many_out(site):
    with site.watching() as history:
        victim = kill_in_a_batch(site)
        assert "upgrade" in site.holds()[victim]
        refused = site.play("site", "--limit", victim, ok=False, **WANTED)
        assert [problem["code"] for problem in refused.problems(victim)] == ["unfinished_upgrade"]

        run = site.play("upgrade", **WANTED)

    assert max(map(len, history)) == MOST_OUT
    assert set().union(*history) == set(site.hosts)
    assert {site.driver(node) for node in site.nodes} == {NEW_DRIVER}
    assert {site.k3s(host) for host in site.hosts} == {NEW_K3S}
    assert any(result.get("probe", "").startswith("a pod got GPU-") for result in run.results[victim])
    assert "before-upgrade" in site.lab.run(site.hub, "ls /var/lib/rancher/k3s/server/db/snapshots").stdout
    site.await_work(REPLICAS)


def kill_in_a_batch(site):
    """Kill the controller, and one node's module too, while that node has no driver's packages."""
    inventory = site.lab.inventory(site.hosts)
    with started("upgrade", inventory, extra_vars=PROBE | WANTED) as (process, run):
        for line in process.stdout:
            run.output += line
            if "Roll out to the other nodes" in run.output and "Have the versions upgraded" in line:
                break
        assert process.poll() is None, run.output
        victim = next(node for node, held in site.holds().items() if "upgrade" in held)

        def has_begun():
            manifest = json.loads(site.lab.run(victim, "cat /var/lib/gpufleet/manifest.json").stdout)
            return manifest["settings"]["nvidia_driver"]["installed"]["branch"] == 620

        wait_until(has_begun, 300, f"the old driver of {victim} to go")
        os.killpg(process.pid, signal.SIGKILL)
        holders = "find /proc/[0-9]*/fd -lname /run/gpufleet.lock 2>/dev/null | cut -d/ -f3"
        site.lab.run(victim, f"{holders} | xargs -r kill -KILL", check=False)
    assert not run.recap
    return victim


def test_the_node_that_its_owner_paused_is_still_paused(site):
    assert site.holds() == {site.paused: ["owner"]}
    assert "my deadline" in site.lab.run(site.paused, "gpufleet node status").stdout


def test_neither_a_second_rollout_nor_site_changes_anything(site):
    for playbook in ("upgrade", "site"):
        run = site.play(playbook, **WANTED)
        assert not any(run.changes.values()), run.changes


def test_site_with_the_old_inventory_does_not_undo_it(site):
    run = site.play("site", ok=False, gpufleet_k3s_version=OLD_K3S, nvidia_driver_version=OLD_DRIVER)

    assert "cannot be downgraded" in run.output
    assert not any(run.changes.values())

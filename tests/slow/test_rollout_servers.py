"""A rollout of k3s and KubeVirt over three servers and a node."""

import hashlib
import os

import pytest

from lab.standins import kubevirt
from tests.lab.rollouts import NEW_K3S, NEWEST_K3S, OLD_DRIVER, Site

OLD_KUBEVIRT, NEW_KUBEVIRT = kubevirt.VERSIONS


def release(version):
    digest = hashlib.sha256(kubevirt.manifest(version)).hexdigest()
    return {"gpufleet_kubevirt": True, "kubevirt_version": version, "kubevirt_sha256": digest}


WANTED = {
    "gpufleet_k3s_version": NEWEST_K3S,
    "nvidia_driver_version": OLD_DRIVER,
    "upgrade_max_unavailable": 3,
    **release(NEW_KUBEVIRT),
}


@pytest.fixture(scope="module")
def site():
    with Site(os.environ.get("LAB_PREFIX", "us"), 1, release(OLD_KUBEVIRT), servers=3).running(NEW_K3S) as made:
        yield made


def running_kubevirt(site):
    return site.kubectl("get", "kubevirt", "-nkubevirt", "kubevirt", "-ojsonpath={.status.observedKubeVirtVersion}")


def test_the_servers_go_one_at_a_time_before_the_node_and_kubevirt_follows(site):
    assert running_kubevirt(site) == OLD_KUBEVIRT

    with site.watching() as history:
        site.play("upgrade", **WANTED)

    assert max(map(len, history)) == 1
    assert list(dict.fromkeys(name for out in history for name in out)) == site.hosts
    assert {site.k3s(host) for host in site.hosts} == {NEWEST_K3S}
    assert (running_kubevirt(site), site.holds()) == (NEW_KUBEVIRT, {})


def test_neither_a_second_rollout_nor_site_changes_anything(site):
    for playbook in ("upgrade", "site"):
        run = site.play(playbook, **WANTED)
        assert not any(run.changes.values()), run.changes

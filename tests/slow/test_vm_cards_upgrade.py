"""A cluster of the last release has a card in vfio mode and a VM on it, and is upgraded one machine at a time."""

import os

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import permitted

from lab import released
from lab.system import LabError, wait_until
from tests.lab.clusters import Cluster
from tests.lab.conftest import lab, play
from tests.lab.released.conftest import VARIABLES
from tests.slow.vms.switching import FOR_VMS, PATIENCE, SECOND, Workstation

__all__ = ["lab", "play"]


@pytest.fixture
def cluster(lab, tmp_path):
    try:
        release = released.Release(lab, tmp_path)
    except LabError as error:
        pytest.skip(f"this checkout lacks the commit {released.COMMIT}: {error}")

    def play_release(playbook, hosts, extra_vars):
        run = release.play(playbook, lab.inventory(hosts), extra_vars=extra_vars)
        assert run.code == 0, run.output

    made = Cluster(lab, os.environ.get("LAB_PREFIX", "vu"))
    with made.running(play_release, ["server", "workstation"], VARIABLES):
        yield made


def test_the_card_is_offered_to_vms_before_and_after_its_machine_is_upgraded(cluster, play):
    def entries():
        return permitted.listed_in(node.get("kubevirt", "kubevirt", "-nkubevirt"))

    node = Workstation(cluster)
    node.switch(f"vfio --gpu {SECOND}")
    node.start_pod("cad", FOR_VMS)
    former, before = entries(), node.get("pod", "cad")["status"]["containerStatuses"]

    play("upgrade", [cluster.hub], extra_vars=VARIABLES)
    play("site", [cluster.hub], extra_vars=VARIABLES)
    assert (entries(), node.get("pod", "cad")["status"]["containerStatuses"]) == (former, before)
    cluster.kubectl("delete", "pod", "cad")
    node.start_pod("meanwhile", FOR_VMS)
    cluster.kubectl("delete", "pod", "meanwhile")

    play("upgrade", cluster.hosts, extra_vars=VARIABLES)
    wait_until(lambda: entries() == [permitted.entry("10de:2684")], PATIENCE, "the handlers to be relieved")
    node.run("timeout 120 sh -c 'until journalctl -u gpufleet-vm-cards | grep registered; do sleep 1; done'")
    node.start_pod("after", FOR_VMS)
    assert f"={SECOND}\n" in cluster.kubectl("exec", "after", "--", "env").stdout

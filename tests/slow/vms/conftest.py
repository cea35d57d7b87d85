"""One cluster for all the tests of VMs. Its workstation is lent. Each test leaves it as it found it."""

import os

import pytest

from lab.network import GATEWAY
from lab.vms.serving import serve
from tests.lab.clusters import Cluster
from tests.lab.conftest import lab, play
from tests.slow.vms.switching import Workstation

__all__ = ["lab", "play"]
VARIABLES = {"gpufleet_kubevirt": True, "gpufleet_lent": "{{ 'gpufleet_nodes' in group_names }}"}


@pytest.fixture(scope="package")
def cluster(lab, play):
    made = Cluster(lab, os.environ.get("LAB_PREFIX", "v"))
    with made.running(play, ["server", "workstation"], VARIABLES):
        yield made


@pytest.fixture
def node(cluster):
    found = Workstation(cluster)
    yield found
    found.restore()


@pytest.fixture
def open_mirror(cluster):
    """To the lent machine's pods the mirror is on the owner's LAN, which only the owner can open."""
    cluster.lab.run(cluster.node, f"gpufleet node protect --allow {GATEWAY}/32")
    yield
    cluster.lab.run(cluster.node, "gpufleet node protect --allow none")


@pytest.fixture
def debian(cluster, open_mirror):
    return serve(cluster.lab, "debian")


@pytest.fixture
def tiny(cluster, open_mirror):
    return serve(cluster.lab, "tiny")

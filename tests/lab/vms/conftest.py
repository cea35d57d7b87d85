"""One cluster for all the tests of VMs. Each leaves it as it found it."""

import os

import pytest

from tests.lab.clusters import Cluster


@pytest.fixture(scope="package")
def cluster(lab, play):
    made = Cluster(lab, os.environ.get("LAB_PREFIX", "v"))
    with made.running(play, ["server", "workstation"], {"gpufleet_kubevirt": True}):
        yield made

"""One cluster for all the tests of VMs. Each leaves it as it found it."""

import os

import pytest

from tests.lab.clusters import Cluster
from tests.lab.conftest import lab, play

__all__ = ["lab", "play"]


@pytest.fixture(scope="package")
def cluster(lab, play):
    if os.environ.get("GPUFLEET_SLOW") != "1":
        pytest.skip("slow: run scripts/test --slow")
    made = Cluster(lab, os.environ.get("LAB_PREFIX", "v"))
    with made.running(play, ["server", "workstation"], {"gpufleet_kubevirt": True}):
        yield made

"""One cluster for all the tests of lending. Each leaves it as it found it."""

import os

import pytest

from tests.lab.clusters import Cluster


@pytest.fixture(scope="package")
def cluster(lab, play):
    with Cluster(lab, os.environ.get("LAB_PREFIX", "l")).running(play, ["server", "a100"]) as made:
        yield made

"""One cluster for all the tests of sharing. Each leaves it as it found it."""

import os

import pytest

from tests.lab.clusters import Cluster


class WithTrio(Cluster):
    """`node` has one card, without MIG, and `trio` has three A100s."""

    @property
    def trio(self):
        return f"{self.prefix}trio"

    @property
    def hosts(self):
        return [*super().hosts, self.trio]


@pytest.fixture(scope="package")
def cluster(lab, play):
    with WithTrio(lab, os.environ.get("LAB_PREFIX", "s")).running(play, ["server", "pascal", "trio"]) as made:
        yield made

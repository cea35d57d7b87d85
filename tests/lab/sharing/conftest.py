"""One cluster for all the tests of sharing. Each leaves it as it found it."""

import os
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Cluster:
    lab: object
    hub: str
    node: str
    """Has one card, without MIG."""
    trio: str
    """Has three A100s."""

    @property
    def hosts(self):
        return [self.hub, self.node, self.trio]

    def kubectl(self, *args, **options):
        return self.lab.kubectl(*args, host=self.hub, **options)


@pytest.fixture(scope="package")
def cluster(lab, play):
    """With LAB_KEEP=1 its hosts are reused and stay up. LAB_KEEP=asis also skips `site`."""
    prefix, keep = os.environ.get("LAB_PREFIX", "s"), os.environ.get("LAB_KEEP")
    made = Cluster(lab, f"{prefix}hub", f"{prefix}node", f"{prefix}trio")
    if not keep:
        lab.down(made.hosts)
    try:
        lab.up([f"{made.hub}=server", f"{made.node}=pascal", f"{made.trio}=trio"])
        if keep != "asis":
            play("site", made.hosts)
        yield made
    finally:
        if not keep:
            lab.down(made.hosts)

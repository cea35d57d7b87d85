"""One cluster for all the tests of VMs. Each leaves it as it found it."""

import os

import pytest

from tests.lab.lending.conftest import Cluster


@pytest.fixture(scope="package")
def cluster(lab, play):
    """With LAB_KEEP=1 its hosts are reused and stay up. LAB_KEEP=asis also skips `site`."""
    if os.environ.get("GPUFLEET_THROWAWAY_MACHINE") != "1":
        pytest.skip("it may crash this machine: see docs/testing.md, and set GPUFLEET_THROWAWAY_MACHINE=1")
    made, keep = Cluster(lab, os.environ.get("LAB_PREFIX", "v")), os.environ.get("LAB_KEEP")
    if not keep:
        lab.down(made.hosts)
    try:
        lab.up([f"{made.hub}=server", f"{made.node}=workstation"])
        if keep != "asis":
            play("site", made.hosts, extra_vars={"gpufleet_kubevirt": True})
        yield made
    finally:
        if not keep:
            lab.down(made.hosts)

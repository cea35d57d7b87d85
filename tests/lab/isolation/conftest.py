"""A server and a lent machine, with two pools. Every address that these tests dial is on a lab host."""

import os

import pytest

from tests.lab.clusters import Cluster
from tests.lab.isolation.tenants import FEW_THREADS, SECOND_ADDRESS, SURROUNDINGS, Tenants


@pytest.fixture(scope="package")
def cluster(lab, play):
    made = Cluster(lab, os.environ.get("LAB_PREFIX", "i"))

    def install(playbook, hosts, extra_vars):
        for host in hosts:
            lab.run(host, FEW_THREADS)
        lab.run(made.hub, f"ip address replace {SECOND_ADDRESS} dev lo")
        play(playbook, hosts, extra_vars=extra_vars)

    lent = {"gpufleet_lent": f"{{{{ inventory_hostname == '{made.node}' }}}}"}
    with made.running(install, ["server", "pascal"], lent):
        yield made


@pytest.fixture(scope="package")
def tenants(cluster):
    for host in cluster.hosts:
        cluster.lab.run(host, SURROUNDINGS)
    cluster.lab.run(cluster.hub, "gpufleet pool set red --quota gpu=1 && gpufleet pool set blue --quota gpu=1")
    made = Tenants(cluster)
    made.start("red", "on-server", cluster.hub)
    made.start("red", "on-lent", cluster.node, gpus=1)
    made.start("blue", "other-pool", cluster.hub)
    made.start("default", "no-pool", cluster.hub)
    made.await_all()
    yield made
    cluster.kubectl("delete", "pods", "--all-namespaces", "-l", "test=isolation", "--wait=false")

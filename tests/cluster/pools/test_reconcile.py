"""Pools get their bounds, and keep them, with nobody setting them."""

import subprocess
import sys

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import ceilings, network
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.setup.install import Setup
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import collection, collection_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_settings import Settings

from .conftest import ADMIN, PATIENCE, eventually
from .test_network import PUBLIC, SERVER, reaches, write_endpoints


def bounds(world, pool):
    places = {
        network.NAME: collection("networking.k8s.io/v1", "NetworkPolicy", pool),
        ceilings.QUOTA: collection("v1", "ResourceQuota", pool),
    }
    return [world.api.get(place, name) for name, place in places.items()]


def test_the_site_playbook_bounds_a_pool_that_no_inventory_lists(world):
    def planned():
        setup, held = Setup(world.store, ADMIN), world.store.settings()
        setup.want(Settings(True, 1, held.addresses, "", "", False, 15, {}, PATIENCE), held.cluster, held.variables)
        return setup

    pool = world.earlier_pool(2)
    setup = planned()
    assert bounds(world, pool) == [None, None]
    setup.apply(PATIENCE)
    assert bounds(world, pool)[1]["spec"]["hard"]["limits.memory"] == "272Gi"
    assert reaches(world, pool, PUBLIC)
    assert planned().outdated == []


def test_the_worker_follows_pools_nodes_and_servers(world, tmp_path):
    argv = [sys.executable, "-m", "gpufleet.worker", f"--kubeconfig={world.plane.kubeconfig}", "--name=server-1"]
    node, first = world.node(), world.earlier_pool(1)
    write_endpoints(world)
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, env={"XDG_CONFIG_HOME": str(tmp_path)}) as worker:
        try:
            eventually(lambda: all(bounds(world, first)))
            pool = world.earlier_pool(1)
            eventually(lambda: all(bounds(world, pool)) and reaches(world, pool, PUBLIC))
            world.patch(node, {"status": {"addresses": [{"type": "InternalIP", "address": PUBLIC}]}}, "/status")
            eventually(lambda: not reaches(world, pool, PUBLIC))
            write_endpoints(world, SERVER)
            eventually(lambda: reaches(world, pool, SERVER, 6443))
            for each in bounds(world, pool):
                world.api.delete(collection_of(each), each["metadata"]["name"])
                eventually(lambda: all(bounds(world, pool)))
        finally:
            worker.kill()

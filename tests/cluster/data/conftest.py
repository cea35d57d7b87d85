import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import namespaces
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import User
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NAMESPACES
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import data

from gpufleet.client import Client

_NUMBERS = itertools.count()


def delete_pool(api, name):
    api.delete(NAMESPACES, name)
    if found := api.get(NAMESPACES, name):
        api.request(
            "PUT",
            f"{NAMESPACES}/{name}/finalize",
            {**found, "spec": {}, "metadata": found["metadata"] | {"resourceVersion": None}},
        )


@pytest.fixture
def admin(plane):
    return Context.open(plane.kubeconfig, timeout=120)


@pytest.fixture
def new_pool(hub):
    """A pool with one member. `at` gives its blobs as that member reaches them through some hubs."""

    def make(**limits):
        name = f"pool{next(_NUMBERS)}"
        uid = namespaces.write(hub.store.api, name, lambda stored: stored._replace(limits=limits))["metadata"]["uid"]
        key, pin = hub.add_user(name, "member"), hub.store.settings().pin
        hub.store.save(replace(hub.store.get(User, name), pools=[name]))

        def login(*hubs):
            return Client(HubClient([each.address for each in hubs], pin, key))

        return SimpleNamespace(
            name=name,
            uid=uid,
            key=key,
            login=login,
            at=lambda *hubs: data.blobs(login(*hubs), name),
            files=lambda server: {path.name: path for path in server.data.glob(f"*/*/{uid}/*")},
        )

    return make

"""One control plane with gpufleet's objects and a scheduler. The tests write the Nodes, as a guardian would."""

import itertools
import json
import os
import uuid
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.lending import lent_policy
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.policy import served_version
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.objects import mutations
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import roster
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.reservations import index
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.reservations.reservation import PATH
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.setup.objects import objects
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import HubSettings, Store, retrying
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES, collection, collection_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import HUB_USER
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools, reservations
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from lab.control_plane import ControlPlane

GPU, LABEL, PATIENCE = "nvidia.com/gpu", "gpufleet.io/reservation", 120
ADMIN = Principal("admin", "root")
FIRST_RELEASE = Path(__file__).parents[2] / "promises/stored/0.1.0/cluster.yaml"
_numbers = itertools.count()
# On each test's nodes and pods, so that no pod of an earlier test takes a card, and none goes to a deleted node.
_this_test = {"test": "first"}


def eventually(condition):
    """Policies, caches and controllers follow a write a moment later. A refusal counts as not yet."""
    last = []

    def holds():
        try:
            last[:] = [condition()]
        except ApiError as error:
            last[:] = [error]
            return False
        return last[0]

    assert wait_until(holds, PATIENCE, interval=0.05), last
    return last[0]


def container(limits, name="main", **more):
    return {"name": name, "image": "job", "resources": {"limits": limits}, **more}


def pod(namespace, limits=None, claim=None, name=None, **spec):
    labels = {} if claim is None else {LABEL: claim}
    metadata = {"name": name or f"pod-{next(_numbers)}", "namespace": namespace, "labels": labels}
    containers = [container({GPU: 1} if limits is None else limits)]
    spec = {"containers": containers, "nodeSelector": dict(_this_test), **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class World:
    """What a test makes through it has a name of its own, and is removed afterwards if others could notice it."""

    def __init__(self, plane):
        self.plane, self.store, self.rest = plane, Store(KubeClient(plane.kubeconfig)), KubeClient(plane.kubeconfig)
        self.api = self.store.api
        self.ctx = Context(self.api, ADMIN)

    def store_of(self, user, *groups):
        return Store(KubeClient(self.plane.kubeconfig_for(user, *groups)))

    def namespace(self):
        name = f"team-{next(_numbers)}"
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return self._with_account(name)

    def pool(self, quota, **settings):
        name = f"pool-{next(_numbers)}"
        pools.put(self.ctx, name, quota, **settings)
        self._with_account(name)
        self.admitted(pod(name, {}))
        return name

    def earlier_pool(self, cards):
        """As the first release stored it."""
        name = f"pool-{next(_numbers)}"
        for each in yaml.safe_load_all(FIRST_RELEASE.read_text()):
            if (each["kind"], each["metadata"]["name"]) in (
                ("Namespace", "team-a"),
                ("ResourceQuota", "gpufleet-pool"),
            ):
                self.api.create(json.loads(json.dumps(each).replace("team-a", name).replace('"2"', f'"{cards}"')))
        return self._with_account(name)

    def node(self, cards=3, labels=None, capacity=None, cordoned=False):
        """With no `cards` it has no guardian."""
        name = f"node-{next(_numbers)}"
        self.store.save(Registration(name=name))
        roster.synchronise(self.store)
        metadata = {"name": name, "labels": {**_this_test, **(labels or {})}}
        amounts = {
            "cpu": "8",
            "memory": "8Gi",
            "pods": "100",
            **({GPU: str(cards)} if cards else {}),
            **(capacity or {}),
        }
        status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
        eventually(
            lambda: self.api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
        )
        self.patch(
            name, {"spec": {"taints": None, "unschedulable": cordoned}}
        )  # The node lifecycle controller would lift `not-ready`.
        if cards:
            blank = {"name": "A100", "state": "free", "reason": "", "pods": []}
            places = [
                {"index": i, "address": f"0000:0{i + 1}:00.0", "uuid": f"GPU-{uuid.uuid4()}"} for i in range(cards)
            ]
            self.show(name, [{**blank, **place} for place in places])
        return name

    def patch(self, node, patch, part=""):
        return self.rest.request("PATCH", f"/api/v1/nodes/{node}{part}", patch)

    def cards(self, node):
        return json.loads(self.api.get(NODES, node)["metadata"]["annotations"]["gpufleet.io/cards"])["cards"]

    def uuids(self, node):
        return [card["uuid"] for card in self.cards(node)]

    def show(self, node, cards):
        text = json.dumps({"version": 1, "cards": cards})
        self.patch(node, {"metadata": {"annotations": {"gpufleet.io/cards": text}}})

    def reserve(self, name, gpus=None, namespaces=None, **more):
        return reservations.put(self.ctx, name, gpus, namespaces, wait=0, **more)

    def reserved(self):
        return {each.display_name: {card.uuid for card in each.cards} for each in index.read(self.store)}

    def admitted(self, wanted):
        return eventually(lambda: self.api.create(wanted, dry_run=True))

    def refusal(self, wanted, api=None):
        """Empty if it would be admitted."""
        try:
            (api or self.api).create(wanted, dry_run=True)
        except ApiError as error:
            return f"{error.code}: {error}"
        return ""

    def start(self, wanted):
        """Admission may lose a race with the quota's controller."""
        return eventually(lambda: retrying(lambda: self.api.create(wanted)))

    def placement(self, made):
        return eventually(lambda: self._now(made)["spec"].get("nodeName"))

    def waits(self, made, reason):
        """Returns once the scheduler has refused the pod for that reason."""
        eventually(lambda: reason in str(self._now(made)["status"].get("conditions")))

    def clear(self):
        _this_test["test"] = str(next(_numbers))
        for place in (PATH, NODES):
            for each in self.api.list(place):
                self.api.delete(place, each["metadata"]["name"])
        self.api.delete(collection("v1", "ConfigMap", "gpufleet-system"), "gpufleet-taint")
        index.synchronise(self.store)

    def _now(self, made):
        return self.api.get(collection_of(made), made["metadata"]["name"])

    def _with_account(self, namespace):
        eventually(lambda: self.api.get(collection("v1", "ServiceAccount", namespace), "default"))
        return namespace


@pytest.fixture(scope="package")
def shared_world(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("the lab's cache, which holds Kubernetes, needs root")
    with ControlPlane(tmp_path_factory.mktemp("plane"), scheduler=True) as plane:
        made = World(plane)
        made.version = version = served_version(made.api)
        settings = HubSettings(["127.0.0.1:1"], "", {"url": plane.url}, {"gpufleet_cluster_cidr": "10.42.0.0/16"}, 15)
        # The toleration comes last, so once it is given, all that comes before it is in force.
        for each in (*objects(), settings.to_object(), *lent_policy.objects(version), *mutations(version)):
            made.api.apply(each)
        eventually(lambda: made.api.list(PATH) == [])
        eventually(lambda: GPU in str(made.admitted(pod("default"))["spec"]["tolerations"]))
        index.publish(made.store)
        made.hub = made.store_of(HUB_USER)
        made.hub_ctx = Context(made.hub.api, ADMIN, direct=False)
        yield made


@pytest.fixture
def world(shared_world):
    yield shared_world
    shared_world.clear()


@pytest.fixture
def tenant_of(world, tmp_path):
    def connected(pool, **options):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.kubeconfig"
        file.write_text(pools.kubeconfig(world.ctx, pool, **options))
        api = KubeClient(file)
        api.rest = KubeClient(file)
        eventually(lambda: not world.refusal(pod(pool, {}), api))
        return api

    return connected

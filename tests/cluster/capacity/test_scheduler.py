"""Available is what the real scheduler then binds."""

import random
from collections import Counter

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import captures, live

from lab.control_plane import API
from lab.made_up import GPU, container, create, node, pod
from lab.system import wait_until

TYPES = (GPU, f"{GPU}.shared", "nvidia.com/mig-1g.5gb", "vm.gpufleet.io/10de-2684")
CLAIM = "reserved.gpufleet.io/certainone"
PODS = "/api/v1/namespaces/default/pods"
TOO_MANY = 2


@pytest.fixture(scope="module")
def plane_options():
    # That plugin lets a pod tolerate the taints named after what it asks for, as gpufleet's own policy does.
    plugins = {"enable-admission-plugins": "ExtendedResourceToleration", "disable-admission-plugins": "ServiceAccount"}
    return {"controllers": (), "scheduler": True, "options": {API: plugins}}


def random_node(chance, name, likely=GPU):
    """With the taints that the node controller, which does not run here, would set."""
    types = [chance.choice(TYPES), *[likely] * (chance.random() < 0.8)]
    capacity = {resource: chance.randint(1, 8) for resource in types}
    healthy = {resource: chance.randint(0, total) for resource, total in capacity.items() if chance.random() < 0.3}
    ready = chance.choice(["True"] * 8 + ["False", "Unknown"])
    keys = {"False": ["node.kubernetes.io/not-ready"], "Unknown": ["node.kubernetes.io/unreachable"]}.get(ready, [])
    taints = [{"key": key, "effect": "NoSchedule"} for key in keys + [GPU] * (chance.random() < 0.4)]
    if chance.random() < 0.25:
        taints.append({"key": "dedicated", "effect": chance.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])})
    claimed = int(healthy.get(GPU, capacity.get(GPU, 0)) > 0 and chance.random() < 0.4)
    if claimed:  # The guardian withdraws a claimed card's ordinary name.
        capacity[CLAIM], healthy[GPU] = 1, healthy.get(GPU, capacity[GPU]) - 1
    listed = {resource: chance.choice([total, f"{total}000m", f"{total}e0"]) for resource, total in capacity.items()}
    listed["pods"] = chance.choice([3, 5, 110, "3k"])
    yield node(name, listed, healthy=healthy, ready=ready, taints=taints, unschedulable=chance.random() < 0.1)
    if claimed:
        yield pod(f"{name}-claimant", name, {CLAIM: 1})
    for number in range(chance.randint(0, 3)):
        yield random_pod(chance, f"{name}-{number}", name, [resource for resource in capacity if resource != CLAIM])


def random_pod(chance, name, on, resources):
    def some(prefix, least, **more):
        asks = [{chance.choice(resources): chance.choice([0, 0, 1, 1, 2])} for _ in range(chance.randint(least, 2))]
        return [container(f"{prefix}{number}", each, **more) for number, each in enumerate(asks)]

    init = some("init", 0) + some("side", 0, restartPolicy="Always")[:1]
    chance.shuffle(init)
    phase = chance.choice(["Running", "Running", "Pending", "Succeeded", "Failed"])
    return pod(name, on, phase=phase, containers=some("main", 1), initContainers=init)


def probe(name, seed, resource):
    tolerated = [{"key": GPU, "operator": "Exists"}]
    found = pod(name, "", {resource: 1}, phase="Pending", tolerations=tolerated, nodeSelector={"seed": seed})
    found["metadata"]["labels"] = {"probe": seed}
    return found


def settled(rest, seed):
    """The probes, once the scheduler has bound or turned down each."""

    def read():
        probes[:] = rest.request("GET", f"{PODS}?labelSelector=probe%3D{seed}")["items"]
        return all(found["spec"].get("nodeName") or found["status"].get("conditions") for found in probes)

    probes = []
    wait_until(read, 180, "the scheduler")
    return probes


def catch_up(rest, seed):
    """The scheduler sees the changes of each kind in order. Binding the last pod to the last node shows it has all."""
    last = node(f"{seed}-last", {"example.com/marker": 1})
    last["metadata"]["labels"]["seed"] = f"{seed}-last"
    create(rest, last, probe(f"{seed}-last", f"{seed}-last", "example.com/marker"))
    wait_until(lambda: rest.request("GET", f"{PODS}/{seed}-last")["spec"].get("nodeName"), 180, "the scheduler")


@pytest.mark.parametrize("number", range(6))
def test_exactly_available_more_pods_get_bound(rest, number):
    chance, seed, resource = random.Random(number), f"seed{number}", TYPES[max(0, number - 2)]
    objects = [found for index in range(12) for found in random_node(chance, f"{seed}-{index}", resource)]
    for found in objects:
        found["metadata"].setdefault("labels", {})["seed"] = seed
    create(rest, *objects)
    for found in objects:
        if found["kind"] == "Pod" and chance.random() < 0.15:  # With no kubelet, it stays terminating.
            rest.request("DELETE", f"{PODS}/{found['metadata']['name']}")
    catch_up(rest, seed)

    def available():
        rows = [row for row in live.read(rest)["nodes"] if row["name"].startswith(f"{seed}-")]
        return +Counter({row["name"]: row["resources"].get(resource, {}).get("available", 0) for row in rows})

    def in_all():
        return next(row["available"] for row in live.read(rest)["resources"] if row["type"] == resource)

    promised, before = available(), in_all()
    assert promised, "this seed shows nothing"
    create(rest, *(probe(f"{seed}-probe-{n}", seed, resource) for n in range(promised.total() + TOO_MANY)))
    bound = Counter(found["spec"].get("nodeName") for found in settled(rest, seed))
    assert bound == {**promised, None: TOO_MANY}
    assert not available()
    assert before - in_all() == promised.total()


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_kubectls_output_gives_the_numbers_of_the_cluster(plane, rest, form):
    create(rest, *random_node(random.Random(1), f"for-{form}"))
    capture = plane.kubectl("get", "nodes,pods,resourcequotas", "-A", "-o", form).stdout
    saved, read = captures.parse(capture.encode(), "the file"), live.read(rest)
    assert saved["nodes"]
    assert (saved["resources"], saved["nodes"], saved["warnings"]) == (read["resources"], read["nodes"], [])

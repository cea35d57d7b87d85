"""A pool's defaults and ceilings, and what its pods may not have their node do."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import reconcile, settings
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import collection, collection_of
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools

from .conftest import GPU, container, eventually, pod

MIG, VM = "nvidia.com/mig-1g.5gb", "vm.gpufleet.io/10de-2684"
KINDS = ("cpu", "memory", "ephemeral-storage")


def thing(pool, kind, name="it", api_version="v1", **parts):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": pool}, **parts}


def given(made, side="limits", group="containers", index=0):
    return [made["spec"][group][index]["resources"].get(side, {}).get(kind) for kind in KINDS]


@pytest.fixture(scope="module")
def pool(shared_world):
    return shared_world.pool({GPU: 2})


def test_a_plain_pod_fits_a_small_machine_and_may_use_a_large_one(world, pool):
    node = world.node(cards=2, capacity={"cpu": "900m", "memory": "2Gi"})
    made = [world.start(pod(pool)) for _ in range(2)]
    assert [world.placement(each) for each in made] == [node, node]
    assert (given(made[0]), given(made[0], "requests")) == (["18", "68Gi", "120Gi"], ["100m", "256Mi", "0"])
    for each in made:
        world.rest.request("DELETE", f"/api/v1/namespaces/{pool}/pods/{each['metadata']['name']}?gracePeriodSeconds=0")


def test_defaults_go_by_each_containers_cards_and_keep_what_it_states(world, pool):
    large = container({}, "large", resources={"requests": {"memory": "5Gi"}, "limits": {"cpu": "2"}})
    init = [container({}, "fetch"), container({}, "sidecar", restartPolicy="Always")]
    made = world.admitted(pod(pool, containers=[container({GPU: 2}), large], initContainers=init))
    assert given(made) == given(made, group="initContainers") == ["36", "136Gi", "240Gi"]
    assert given(made, group="initContainers", index=1) == ["1", "2Gi", "10Gi"]
    assert (given(made, index=1), given(made, "requests", index=1)) == (["2", "5Gi", "10Gi"], ["2", "5Gi", "0"])


def test_small_units_get_the_defaults_of_their_part_of_a_card_once_a_node_tells_what_they_are(world):
    pool = world.pool({GPU: 16384})
    made = world.admitted(pod(pool, {GPU: 4096}))
    assert (given(made)[0], given(made, "requests")) == ("16", ["100m", "256Mi", "0"])
    node = world.node(cards=1)
    world.reserve("units", [f"{node}:0"], [pool])
    world.show(node, [{**world.cards(node)[0], "resource": GPU, "replicas": 16384}])
    assert f"Set the ceilings of {pool}" in reconcile.follow_pools(world.store)
    eventually(lambda: given(world.admitted(pod(pool, {GPU: 4096})))[:2] == ["5", "18Gi"])
    assert given(world.admitted(pod(pool, {GPU: 1})))[:2] == ["1250m", "4608Mi"]
    assert given(world.admitted(pod(pool, claim="units")))[:2] == ["20", "72Gi"]
    assert [each["ceilings"]["cpu"] for each in pools.listing(world.hub_ctx) if each["name"] == pool] == ["40"]
    assert pools.put(world.ctx, pool, {GPU: 16384})["changed"] is False
    world.show(node, [{**world.cards(node)[0], "replicas": 1}])
    reconcile.follow_pools(world.store)
    eventually(lambda: given(world.admitted(pod(pool, {GPU: 4096})))[0] == "16")


def test_a_pods_own_resources_are_kept_and_cannot_escape_the_ceiling(world, pool):
    made = world.admitted(pod(pool, resources={"limits": {"memory": "1Gi"}}))
    assert given(made)[:2] == ["18", None]
    made = world.admitted(pod(pool, {}, resources={"requests": {"memory": "6Gi"}}))
    assert (given(made)[1], given(made, "requests")[1]) == ("6Gi", "0")
    assert "exceeded quota" in world.refusal(pod(pool, resources={"limits": {"memory": "1Ti"}}))


def test_applying_the_same_file_again_changes_nothing(world, pool):
    wanted = pod(pool, containers=[container({"cpu": "1"}, securityContext={"capabilities": {"drop": ["CHOWN"]}})])
    for _ in range(2):
        eventually(lambda: not world.plane.kubectl("apply", "-f", "-", input=json.dumps(wanted), check=False).stderr)


def test_ceilings_follow_the_cards_unless_an_admin_says_otherwise(world):
    pool = world.pool({MIG: 1})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Ti"}}}
    large = [pod(pool, {kind: amount}) for kind, amount in zip(KINDS, ("30", "100Gi", "200Gi"), strict=True)]
    large.append(thing(pool, "PersistentVolumeClaim", spec=claim))
    assert all("exceeded quota" in world.refusal(each) for each in large)
    pools.put(world.ctx, pool, {MIG: 7})
    assert all(map(world.admitted, large))
    pools.put(world.ctx, pool, {MIG: 7}, limits={"memory": "14G", "default-cpu": 3})
    pools.put(world.ctx, pool, {MIG: 7, GPU: 0})
    eventually(lambda: "exceeded quota" in world.refusal(large[1]))
    eventually(lambda: given(world.admitted(pod(pool, {MIG: 1})))[1] == "1Gi")
    assert given(world.admitted(pod(pool, {})))[0] == "3"


def test_a_pool_cannot_fill_etcd_with_many_objects_or_with_large_ones(world, tenant_of):
    pool = world.pool({}, limits={"configmaps": 2})
    tenant, much = tenant_of(pool), "€" * 50_000
    template = {"spec": {"restartPolicy": "Never", "containers": [container({}, args=[much])]}}
    annotated = thing(pool, "Service", spec={"ports": [{"port": 80}]})
    annotated["metadata"]["annotations"] = {"note": much}
    for large in (
        thing(pool, "ConfigMap", data={"a": much}),
        thing(pool, "Secret", stringData={"a": much}),
        thing(pool, "Job", api_version="batch/v1", spec={"template": template}),
        pod(pool, **template["spec"]),
        annotated,
    ):
        assert "may take 128 KiB" in world.refusal(large, tenant)
    for name in "ab":
        world.start(thing(pool, "ConfigMap", name, data={"a": "x" * 100_000}))
    assert "exceeded quota" in world.refusal(thing(pool, "ConfigMap"), tenant)
    with pytest.raises(ApiRefused, match="may take 128 KiB"):
        tenant.rest.request("PATCH", f"/api/v1/namespaces/{pool}/configmaps/a", {"data": {"b": "x" * 100_000}})


def test_a_launcher_as_kubevirt_makes_it_under_a_quota_is_admitted(world):
    """Where a quota has limits, KubeVirt gives twice the memory and a CPU for each of the guest's."""
    devices = {f"devices.kubevirt.io/{name}": "1" for name in ("kvm", "tun", "vhost-net")} | {VM: "1"}
    node = world.node(cards=0, capacity={**devices, "cpu": "16", "memory": "64Gi", "ephemeral-storage": "100Gi"})
    requests = {"cpu": "800m", "memory": "34Gi", "ephemeral-storage": "50M", **devices}
    compute = container({}, resources={"requests": requests, "limits": {"cpu": "8", "memory": "68Gi", **devices}})
    log = container({"cpu": "15m", "memory": "60M"}, "guest-console-log", restartPolicy="Always")
    volumes = [{"name": "private", "emptyDir": {}}, {"name": "disk", "persistentVolumeClaim": {"claimName": "a"}}]
    launcher = pod(world.pool({VM: 1}), containers=[compute], initContainers=[log], terminationGracePeriodSeconds=270)
    world.admitted({**launcher, "spec": {**launcher["spec"], "volumes": volumes}})
    assert world.placement(world.start(launcher)) == node


def test_an_earlier_pool_gains_its_bounds_and_keeps_all_that_it_had(world):
    node, pool = world.node(capacity={"cpu": "64"}), world.earlier_pool(1)
    running = world.start(pod(pool, {GPU: 1, "cpu": "50"}))
    assert world.placement(running) == node
    large = world.start(thing(pool, "ConfigMap", data={"a": "x" * 500_000}))
    ranges = [{"type": "Container", "default": {"memory": "3Gi"}}]
    own = [thing(pool, "LimitRange", spec={"limits": ranges}), thing(pool, "ResourceQuota", spec={"hard": {"pods": 9}})]
    kept = [running, *map(world.start, own)]
    before = [world.api.get(collection_of(each), each["metadata"]["name"])["spec"] for each in kept]

    assert f"Set the ceilings of {pool}" in reconcile.follow_pools(world.store)
    eventually(lambda: "exceeded quota: gpufleet-pool-share" in world.refusal(pod(pool, {})))
    assert [world.api.get(collection_of(each), each["metadata"]["name"])["spec"] for each in kept] == before
    world.rest.request(
        "PATCH", f"/api/v1/namespaces/{pool}/pods/{running['metadata']['name']}", {"metadata": {"labels": {"a": "b"}}}
    )
    world.api.replace({**large, "data": {"a": "y" * 400_000}})
    assert "uses 50 of limits.cpu" in str(pools.put(world.ctx, pool, {GPU: 1})["warnings"])
    pools.put(world.ctx, pool, {GPU: 1}, limits={"cpu": 99})
    assert given(world.admitted(pod(pool, {})))[:2] == ["1", "3Gi"]


@pytest.mark.parametrize(("stored", "reason"), [('{"version": 2}', "later release"), ("[", "damaged")])
def test_settings_that_cannot_be_read_are_left_alone_and_stop_no_other_pool(world, stored, reason):
    pool, other = world.pool({}), world.earlier_pool(1)

    def annotate(text):
        patch = {"metadata": {"annotations": {settings.ANNOTATION: text}}}
        world.rest.request("PATCH", f"/api/v1/namespaces/{pool}", patch)

    annotate(stored)
    try:
        with pytest.raises(Denied, match=reason):
            pools.put(world.ctx, pool, {})
        with pytest.raises(FleetError, match=reason):
            reconcile.follow_pools(world.store)
        assert world.api.get(collection("v1", "ResourceQuota", other), "gpufleet-pool-share")
        assert pool in [each["name"] for each in pools.listing(world.hub_ctx)]
    finally:
        annotate(None)


def test_a_pod_cannot_have_its_node_mount_or_dial_a_server(world, pool):
    iscsi = {"targetPortal": "nas.example", "iqn": "iqn.2001-04.example:a", "lun": 0}
    for source in ({"nfs": {"server": "nas.example", "path": "/"}}, {"iscsi": iscsi}, {"csi": {"driver": "a.example"}}):
        assert "mount from a server" in world.refusal(pod(pool, {}, volumes=[{"name": "data", **source}]))
    # Pod Security refuses the rest only from Kubernetes 1.34 on.
    earlier, named = world.pool({}), {"httpGet": {"host": "nas.example", "port": 80}}
    version = {"pod-security.kubernetes.io/enforce-version": "v1.33"}
    world.rest.request("PATCH", f"/api/v1/namespaces/{earlier}", {"metadata": {"labels": version}})
    for part in ({"readinessProbe": named}, {"lifecycle": {"preStop": named}}):
        eventually(lambda part=part: "name a host" in world.refusal(pod(earlier, containers=[container({}, **part)])))
    world.admitted(pod(pool, containers=[container({}, readinessProbe={"httpGet": {"port": 80}})]))


def test_no_grace_period_outlasts_a_pause(world, pool):
    assert "outlast a pause" in world.refusal(pod(pool, {}, terminationGracePeriodSeconds=86400))
    node, made = world.node(), world.start(pod(pool, {}))
    assert world.placement(made) == node
    path = f"/api/v1/namespaces/{pool}/pods/{made['metadata']['name']}"
    with pytest.raises(ApiRefused, match="outlast a pause"):
        world.rest.request("DELETE", f"{path}?gracePeriodSeconds=86400")
    world.rest.request("DELETE", path)


@pytest.mark.parametrize("kind", ["VirtualMachine", "VirtualMachineInstance"])
def test_a_vm_cannot_refuse_its_eviction(world, kind):
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    definition = {"group": "kubevirt.io", "scope": "Namespaced", "names": names, "versions": versions}
    name = f"{names['plural']}.kubevirt.io"
    world.api.create(thing(None, "CustomResourceDefinition", name, "apiextensions.k8s.io/v1", spec=definition))
    pool = world.earlier_pool(1)

    def vm(namespace=pool, **spec):
        return thing(
            namespace,
            kind,
            "vm",
            "kubevirt.io/v1",
            spec={"template": {"spec": spec}} if kind == "VirtualMachine" else spec,
        )

    world.admitted(vm())
    for strategy in ("External", "LiveMigrate", "LiveMigrateIfPossible"):
        eventually(lambda each=strategy: "Set evictionStrategy: None" in world.refusal(vm(evictionStrategy=each)))
    assert "grace period" in world.refusal(vm(terminationGracePeriodSeconds=3600))
    world.admitted(vm("default", evictionStrategy="External"))
    made = world.start(vm(evictionStrategy="None", terminationGracePeriodSeconds=60))
    with pytest.raises(FleetError, match="refuse its eviction"):
        world.api.replace({**made, "spec": vm(evictionStrategy="External")["spec"]})

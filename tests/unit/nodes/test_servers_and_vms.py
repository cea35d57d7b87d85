import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import drain
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.drain import LONGEST_GAP, Refusals
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import SERVER_LABEL

VM = {"labels": {"kubevirt.io": "virt-launcher"}}
COMPONENTS = {"coredns-x": "kube-system", "virt-api-x": "kubevirt", "gpu-operator-x": "gpu-operator"}


def server(api, name, **options):
    made = api.node(name, **options)
    made["metadata"]["labels"][SERVER_LABEL] = "true"
    return made


def names(found):
    return [work["name"] for work in found]


@pytest.fixture
def busy(api):
    server(api, "gpu-1", cordoned=True)
    for name, namespace in COMPONENTS.items():
        api.pod(name, namespace=namespace)
    api.pod("job")
    return api


def test_a_lone_server_keeps_its_components_and_is_emptied_of_the_rest(busy):
    busy.pod("probe", namespace="gpufleet-system", gpus=1)
    busy.pod("virt-launcher-x", namespace="kubevirt", **VM)
    assert names(drain.list_work(busy)) == names(drain.list_work(busy, "gpu-1")) == ["job", "probe", "virt-launcher-x"]
    drain.wait_until_empty(lambda: drain.evict(busy, "gpu-1", stop_vms=True), 30)
    assert [pod["metadata"]["name"] for pod in busy.pods] == list(COMPONENTS)


@pytest.mark.parametrize(
    ("options", "taint", "is_last"),
    [
        ({}, None, False),
        ({}, SERVER_LABEL, False),
        ({}, "example.org/reserved", True),
        ({"cordoned": True}, None, True),
        ({"ready": "Unknown"}, None, True),
    ],
)
def test_components_leave_a_server_only_if_another_would_take_them(busy, options, taint, is_last):
    busy.node("not-a-server")
    server(busy, "other", **options)["spec"]["taints"] = [{"key": taint, "effect": "NoSchedule"}] if taint else None
    assert names(drain.list_work(busy, "gpu-1")) == [*([] if is_last else COMPONENTS), "job"]


def test_components_leave_a_node_that_is_no_server(api):
    api.pod("coredns-x", namespace="kube-system")
    assert names(drain.list_work(api, "gpu-1")) == ["coredns-x"]


def test_virt_api_is_evicted_after_the_vms(api):
    api.pod("virt-api-x", namespace="kubevirt")
    api.pod("virt-launcher-x", **VM)
    drain.wait_until_empty(lambda: drain.evict(api, "gpu-1", stop_vms=True), 30)
    assert [path.split("/")[-2] for path in api.writes] == ["virt-launcher-x", "virt-api-x"]


def test_a_budget_holds_a_vm_even_where_vms_may_be_stopped(api):
    def refuse(pod):
        raise ApiRefused(429, {"message": "Cannot evict pod as it would violate the pod's disruption budget."})

    api.pod("virt-launcher-x", gpus=1, **VM)
    api.on_eviction = refuse
    with pytest.raises(drain.NotEmpty, match="budget"):
        drain.wait_until_empty(lambda: drain.evict(api, "gpu-1", stop_vms=True), 2 * drain.MIGRATION_SECONDS)
    assert "DELETE" not in {method for method, _ in api.requests}


def test_the_refusals_of_an_earlier_drain_do_not_count():
    refusals = Refusals()
    assert [refusals.note("a", now) for now in (5, 6, 6 + LONGEST_GAP, 7 + 2 * LONGEST_GAP)] == [
        0,
        1,
        1 + LONGEST_GAP,
        0,
    ]

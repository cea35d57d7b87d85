import time
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from gpufleet.guardian.cluster.link import connect
from gpufleet.guardian.cluster.node import DesiredNode, NodeController

GPU = "nvidia.com/gpu"
LABELS = {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.count": "4"}


@pytest.fixture
def controller(api):
    controller = NodeController("gpu-1", Path("unused"), lambda: None)
    yield controller
    controller.stop()


@pytest.fixture
def visit(controller, until):
    def run(labels=LABELS):
        controller.want(DesiredNode(labels, {GPU: 4}, True))
        since = time.monotonic()
        controller.look()
        until(lambda: controller.observed.checked >= since)

    return run


def test_labels_are_restored_and_only_our_stale_ones_removed(api, visit):
    theirs = {"nvidia.com/mig.config": "all-disabled", "nvidia.com/gpu.product": "set-by-hand"}
    api.labels = dict(theirs)
    visit()
    visit()
    assert (api.labels, len(api.writes)) == (theirs | LABELS, 1)
    del api.labels["nvidia.com/gpu.count"]
    visit()
    assert api.labels == theirs | LABELS
    visit({"nvidia.com/gpu.present": "true"})
    assert api.labels == theirs | {"nvidia.com/gpu.present": "true"}


def test_after_an_outage_it_posts_what_it_owes(api, controller, visit, until):
    visit()
    api.up = False
    controller.announce("Warning", "GpuFailed", "lost")
    until(lambda: controller.observed.problem)
    api.up = True
    visit()
    assert (api.reasons(), controller.observed.problem) == (["GpuFailed"], "")


def pod(name, owner="ReplicaSet", limits=(GPU,), blamed=GPU, reason="UnexpectedAdmissionError", **metadata):
    owners = [{"apiVersion": "v1", "kind": owner, "name": "x", "uid": "x", "controller": True}] if owner else []
    message = (
        f"Pod was rejected: Allocate failed due to cannot allocate unregistered device {blamed}, which is unexpected"
    )
    return {
        "metadata": {"name": name, "namespace": "team", "uid": f"uid-{name}", "ownerReferences": owners, **metadata},
        "spec": {"containers": [{"name": "main", "resources": {"limits": dict.fromkeys(limits, "1")}}]},
        "status": {"phase": "Failed", "reason": reason, "message": message},
    }


def test_only_rejected_pods_that_a_controller_has_done_with_are_removed(api, visit):
    kept = [
        pod("bare", owner=None),
        pod("static", owner="Node"),
        pod("job-not-counted", owner="Job", finalizers=["batch.kubernetes.io/job-tracking"]),
        pod("evicted", reason="Evicted"),
        pod("other-plugin", limits=(GPU, "example.com/nic"), blamed="example.com/nic"),
        pod("shared", limits=(f"{GPU}.shared",), blamed=f"{GPU}.shared"),
    ]
    api.pods = [*kept, pod("replica"), pod("job-counted", owner="Job"), pod("call-broke-off", blamed="EOF")]
    api.pods.append(pod("bound-too-late", reason=f"OutOf{GPU}"))
    visit()
    assert api.pods == kept
    assert api.reasons() == ["RejectedPodRemoved"] * 4


@pytest.mark.parametrize("text", [None, "", "clusters: []", "users: [{client-key-data: SECRET"])
def test_an_unusable_kubeconfig_is_named_and_not_quoted(tmp_path, text):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(FleetError, match=str(tmp_path)) as caught:
        connect(tmp_path / "config").get("/version")
    assert "SECRET" not in str(caught.value)


def test_an_owner_who_comes_and_goes_does_not_flood_the_cluster_with_events(api, controller, visit):
    for _ in range(90):
        controller.announce("Normal", "GpuBusy", "busy", routine=True)
    controller.announce("Warning", "GpuFailed", "lost")
    visit()
    assert api.reasons() == ["GpuBusy"] * 25 + ["GpuFailed"]

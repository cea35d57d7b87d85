"""A restarted k3s is Ready only on the word of its new kubelet."""

from datetime import datetime
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.launch import Readiness, await_ready

from tests.kube_fakes import serve_on

SETTINGS = SimpleNamespace(node_name="gpu-07", role="agent")
START = datetime.fromisoformat("2030-01-01T12:00:00.500+00:00").timestamp()


@pytest.fixture
def cluster(host, monkeypatch):
    """As the old kubelet left it, in the very second of the start."""
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T12:00:00Z"}
    node = {"spec": {}, "status": {"nodeInfo": {"bootID": "boot"}, "conditions": [ready]}}
    lease = {"renewTime": "2030-01-01T12:00:00.100000Z"}
    host.put("/proc/sys/kernel/random/boot_id", "boot\n")
    serve_on(monkeypatch, host, lambda method, path: {"spec": lease} if "/leases/" in path else node)
    return SimpleNamespace(ready=ready, lease=lease, readiness=Readiness(host, SETTINGS, START))


def test_the_old_kubelets_word_does_not_count(cluster):
    assert not any(cluster.readiness.check() for _ in range(5))
    with pytest.raises(FleetError, match="has not reported since k3s started"):
        cluster.readiness.insist()


def test_the_new_kubelet_is_waited_for_while_it_is_not_ready(cluster):
    cluster.ready.update(status="False", message="CSINode is not yet initialized")
    cluster.ready["lastHeartbeatTime"] = "2030-01-01T12:00:04Z"
    assert not cluster.readiness.check()
    with pytest.raises(FleetError, match="CSINode"):
        cluster.readiness.insist()
    cluster.ready["status"] = "True"
    assert cluster.readiness.check()


def test_a_kubelet_with_nothing_new_to_say_counts_after_two_renewals(cluster):
    cluster.lease["renewTime"] = "2030-01-01T12:00:04.000000Z"
    assert not any(cluster.readiness.check() for _ in range(5))
    cluster.lease["renewTime"] = "2030-01-01T12:00:14.000000Z"
    assert [cluster.readiness.check() for _ in range(2)] == [False, True]


def test_without_a_restart_one_look_is_enough(host, cluster):
    await_ready(host, SETTINGS, 0)
    assert len(host.commands) == 1

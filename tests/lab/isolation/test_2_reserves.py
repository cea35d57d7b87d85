"""Greedy pods. Each takes a fixed amount, so that it could not exhaust this machine even with no limit."""

import pytest

from tests.lab.isolation.tenants import MEMORY_MIB, THREADS, eventually

PODS = ["on-server", "on-lent"]
FOR_PODS = THREADS * 3 // 4
PER_POD = FOR_PODS // 4
CHILDREN = PER_POD + 100


def all_pods_limit(tenants, pod, controller, *names):
    files = " ".join(f"/sys/fs/cgroup/{part}kubepods/{name}" for part in (f"{controller}/", "") for name in names)
    return tenants.on_node(pod, f"cat {files} 2>/dev/null; true").strip()


def assert_alive(tenants, pod):
    assert tenants.on_node(pod, "runuser -u lab -- sh -c 'echo shell | cat'") == "shell\n"
    assert tenants.cluster.kubectl("get", "--raw", "/readyz/etcd").stdout == "ok"


@pytest.mark.parametrize("pod", PODS)
def test_a_pod_that_forks_is_stopped_at_its_limit(tenants, pod):
    # A shell ends at the first fork that fails, and its children stay.
    forking = f"i=0; while [ $i -lt {CHILDREN} ]; do sleep 99 >/dev/null 2>&1 & i=$((i+1)); done"
    children = "--ns $pid --nslist pid -x sleep"
    try:
        assert "can't fork" in tenants.run(pod, forking, check=False).stderr
        assert PER_POD - 20 < int(tenants.on_node(pod, f"pgrep --count {children}")) < PER_POD
        assert all_pods_limit(tenants, pod, "pids", "pids.max") == str(FOR_PODS)
        assert_alive(tenants, pod)
    finally:
        tenants.on_node(pod, f'test -z "$pid" || kill $(pgrep {children})')
    eventually(lambda: tenants.run(pod, "true | true", check=False).returncode == 0)


@pytest.mark.parametrize("pod", PODS)
def test_a_pod_that_fills_its_memory_is_killed_and_all_pods_together_leave_some(tenants, pod):
    total = int(tenants.on_node(pod, "awk '/^MemTotal/ {print $2}' /proc/meminfo")) * 1024
    assert int(all_pods_limit(tenants, pod, "memory", "memory.limit_in_bytes", "memory.max")) < total - 2**29
    filling = tenants.run(pod, f"dd if=/dev/zero of=/dev/null bs={2 * MEMORY_MIB}M count=1", check=False)
    assert filling.returncode == 137
    assert_alive(tenants, pod)

"""The reserve and the firewall of nodes that are not lent. tests/lab/isolation shows them at work."""

import json

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.protection import firewall, reserve, service
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.protection.settings import GIB, MIB, Machine
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import k3s_layout
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import addresses

from tests.kube_fakes import Answering, serve_on
from tests.runtime import needs_runtime
from tests.unit.host.lifecycle.uninstall.conftest import machine

__all__ = ["machine"]

SIZE = Machine(16, 64 * GIB, 500 * GIB, 400 * GIB)


@pytest.fixture
def converge(machine, monkeypatch):
    machine.size = SIZE
    monkeypatch.setattr(reserve, "measure", lambda *_: machine.size)
    machine.host.put("/usr/sbin/nft", mode=0o755)
    machine.host.on("nft", "table")
    machine.host.put("/proc/sys/kernel/pid_max", "32768\n")
    machine.host.put("/proc/sys/kernel/threads-max", "512345\n")
    return lambda role="server": machine.change("k3s", lambda plan: reserve.plan_node(plan, role, "gpu-1"))


def written(host):
    return yaml.safe_load(host.read(k3s_layout.RESERVE_CONFIG))["kubelet-arg+"]


def kept(plan):
    return plan.manifest.section("settings")[reserve.RECORD]


def run_pods(monkeypatch, host, *specs, cpu="16", memory="64Gi"):
    allocatable = {"cpu": cpu, "memory": memory, "ephemeral-storage": "475Gi"}
    answers = {"status": {"allocatable": allocatable}, "items": [{"spec": spec} for spec in specs]}
    host.put(k3s_layout.KUBELET_KUBECONFIG)
    serve_on(monkeypatch, host, lambda *_: answers)


def asking(**requests):
    return [{"resources": {"requests": requests}}]


def test_a_server_limits_pids_and_keeps_a_reserve(machine, converge):
    assert converge().triggered("k3s.service")
    assert written(machine.host)[:4] == [
        "pod-max-pids-=6144",
        "kube-reserved-=pid=8192",
        "kube-reserved-=cpu=2000m,memory=3840Mi",
        "eviction-hard-=memory.available<256Mi,nodefs.available<50Gi,imagefs.available<50Gi,nodefs.inodesFree<1%",
    ]
    machine.host.commands.clear()
    assert converge().steps == []
    assert not any("kubectl" in command for command in machine.host.commands)


@pytest.mark.parametrize("size", [Machine(1, GIB, 10 * GIB, 5 * GIB), SIZE, Machine(256, 2048 * GIB, 9000 * GIB, GIB)])
def test_a_server_keeps_more_than_a_node_and_either_leaves_most_to_the_pods(size):
    server, agent = (reserve.wanted(size, size, role) for role in ("server", "agent"))
    whole = {"cpu": size.cpus * 1000, "memory": size.memory, "nodefs": size.disk, "imagefs": size.disk}
    assert all(0 < agent[key] < server[key] <= whole[key] / 3 for key in whole)


@needs_runtime
def test_the_operators_own_arguments_come_last(machine, converge):
    from lab.guest.k3s.processes import arguments

    converge()
    flags = arguments({}, ["pod-max-pids=100", "kube-reserved=memory=9Gi", *written(machine.host)])
    last = dict(flag.split("=", 1) for flag in flags)
    assert (last["--pod-max-pids"], last["--kube-reserved"]) == ("100", "memory=9Gi")
    assert "--kube-reserved=pid=8192" in flags


def test_a_reserve_takes_only_what_running_pods_leave_and_grows_when_they_have_gone(monkeypatch, machine, converge):
    sidecar = {"containers": asking(cpu="5"), "initContainers": asking(cpu="500m"), "overhead": {"cpu": "250m"}}
    run_pods(monkeypatch, machine.host, {"containers": asking(cpu="10", memory="63Gi")}, sidecar)
    first = converge()
    assert (kept(first)["cpu"], kept(first)["memory"]) == (250, GIB)
    assert "not yet 2000m of CPU and 4Gi of memory" in first.warnings[0]

    run_pods(monkeypatch, machine.host, {"containers": asking(cpu="15", memory="62Gi")}, cpu="15750m", memory="63Gi")
    assert converge().steps == []

    run_pods(monkeypatch, machine.host, cpu="15750m", memory="63Gi")
    last = converge()
    assert (kept(last), last.warnings) == (reserve.wanted(SIZE, SIZE, "server"), [])


def test_memory_that_pods_use_without_asking_is_not_taken_from_them(monkeypatch, machine, converge):
    run_pods(monkeypatch, machine.host)
    machine.host.put("/sys/fs/cgroup/kubepods.slice/memory.stat", f"active_anon {62 * GIB}\ninactive_file {GIB}\n")
    assert kept(converge())["memory"] == 2 * GIB


def test_pods_that_cannot_be_listed_are_taken_to_need_everything(machine, converge):
    machine.host.put(k3s_layout.KUBELET_KUBECONFIG)
    assert converge().warnings
    assert written(machine.host)[:3:2] == ["pod-max-pids-=6144", "kube-reserved-=cpu=0m,memory=0Gi"]


def test_a_nearly_full_disk_evicts_nobody(machine, converge):
    machine.size = Machine(16, 64 * GIB, 500 * GIB, 1024 * MIB)
    assert kept(converge())["nodefs"] == 512 * MIB
    machine.size = Machine(16, 64 * GIB, 500 * GIB, 4 * GIB)
    assert converge().steps == []


def test_a_node_that_is_not_lent_gets_the_gate_and_none_of_an_owners_rules(machine, converge):
    converge("agent")
    assert service.UNIT in machine.active
    machine.host.path(firewall.RUN_DIR).mkdir()
    loader = firewall.TableLoader(machine.host, lent=False)
    loader.refresh()
    assert "goto gate" in machine.host.read(firewall.RULES) and "refuse" not in machine.host.read(firewall.RULES)
    loader.refresh(gated=False)
    assert "chain" not in machine.host.read(firewall.RULES)


def test_every_public_address_is_published_once(host):
    own = ["127.0.0.1", "::1", "10.0.0.5", "198.51.100.7", "fe80::5", "2001:db8::5", "2001:db8::6"]
    host.on("ip -json address", json.dumps([{"addr_info": [{"local": address} for address in own]}]))
    stored, patches = {"metadata": {"annotations": {addresses.ANNOTATION: '{"version": 1, "addresses": 7}'}}}, []

    def respond(method, path, body=None):
        if body:
            patches.append(stored.update(body))
        return stored

    for _ in range(2):
        addresses.publish(Answering(respond), "gpu-1", firewall.public_addresses(host))
    assert (addresses.published(stored), len(patches)) == (["198.51.100.7/32", "2001:db8::/64"], 1)
    stored["metadata"]["annotations"][addresses.ANNOTATION] = '{"version": 2}'
    addresses.publish(Answering(respond), "gpu-1", [])
    assert len(patches) == 1


@needs_runtime
def test_the_gate_opens_only_on_a_servers_word_that_no_policy_is_enforced(host, monkeypatch):
    from gpufleet import protection

    answers = [ApiUnreachable("down"), {}, {"DisableNPC": True}, ApiUnreachable("down"), {"DisableNPC": False}]

    def respond(method, path):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    watch = protection.ClusterLink(host)
    assert (watch.call(), watch.enforced) == (False, True)
    monkeypatch.setattr(protection, "KubeClient", lambda _: Answering(respond))
    seen = [(watch.call(), watch.enforced) for _ in range(5)]
    assert seen == [(False, True), (True, True), (True, False), (False, False), (True, True)]
    assert watch.changes.recv(1)

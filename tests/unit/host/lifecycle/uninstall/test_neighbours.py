"""Telling the cluster's rules, processes, settings and packages from the owner's. All listings are synthetic."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.removal import (
    containers,
    network,
    sysctls,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.packages import Apt, Dnf

OURS = r"""-A PREROUTING -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A POSTROUTING -m comment --comment "flanneld masq" -j FLANNEL-POSTRTG
-A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \"cbr0\" id: \"aa\"" -j CNI-DN-aa
"""
PODMAN = r"""-A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \"podman\" id: \"bb\"" -j CNI-DN-bb
-A CNI-DN-bb -j CNI-HOSTPORT-SETMARK
"""
OTHERS = """-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
-A POSTROUTING -j ts-postrouting
-A POSTROUTING -m comment --comment "my flannel notes -j KUBE-SERVICES" -j CNI-0123
"""


def saved(rules):
    chains = ["KUBE-SERVICES", "FLANNEL-POSTRTG", "CNI-DN-aa", "CNI-DN-bb", "CNI-0123", "DOCKER", "ts-postrouting"]
    heads = "".join(f":{chain} - [0:0]\n" for chain in (*chains, "CNI-HOSTPORT-DNAT", "CNI-HOSTPORT-SETMARK"))
    inner = "-A CNI-DN-aa -j CNI-HOSTPORT-SETMARK\n-A PREROUTING -j CNI-HOSTPORT-DNAT\n"
    return f"*filter\n:INPUT DROP [0:0]\nCOMMIT\n*nat\n:PREROUTING ACCEPT [0:0]\n{heads}{inner}{rules}COMMIT\n"


def test_podmans_dockers_and_tailscales_rules_stay():
    own = ["CNI-DN-aa", "FLANNEL-POSTRTG", "KUBE-SERVICES"]
    assert network.removal_script(saved(OURS + PODMAN + OTHERS)).splitlines() == [
        "*nat",
        *OURS.replace("-A ", "-D ").splitlines(),
        *(f"{verb} {chain}" for verb in ("-F", "-X") for chain in own),
        "COMMIT",
    ]


def test_the_shared_hostport_chains_go_once_nobody_uses_them():
    script = network.removal_script(saved(OURS + OTHERS)).splitlines()
    assert {"-D PREROUTING -j CNI-HOSTPORT-DNAT", "-X CNI-HOSTPORT-DNAT", "-X CNI-HOSTPORT-SETMARK"} <= set(script)


def process(host, pid, program, cgroup, namespace="pid:[1]"):
    host.put(f"/proc/{pid}/cgroup", cgroup)
    host.put(f"/proc/{pid}/stat", f"{pid} (a) Z) S 1")
    host.path(f"/proc/{pid}/ns").mkdir()
    host.path(f"/proc/{pid}/ns/pid").symlink_to(namespace)
    host.path(f"/proc/{pid}/exe").symlink_to(program)


def test_only_the_clusters_processes_are_picked(host):
    shim = "/var/lib/rancher/k3s/data/abc/bin/containerd-shim-runc-v2"
    process(host, "self", "/usr/bin/python3", "0::/user.slice")
    process(host, 10, f"{shim} (deleted)", "0::/system.slice/k3s-agent.service")
    process(host, 11, "/bin/train", "0::/kubepods.slice/kubepods-pod1.slice/cri-containerd-1.scope", "pid:[2]")
    process(host, 12, "/bin/train", "1:name=systemd:/x\n4:memory:/kubepods/besteffort/pod1/1", "pid:[3]")
    process(host, 20, "/usr/bin/containerd-shim-runc-v2", "0::/system.slice/containerd.service")
    process(host, 21, "/bin/web", "0::/system.slice/docker-1.scope", "pid:[4]")
    process(host, 22, shim, "0::/system.slice/docker-k3d.scope/k3s", "pid:[5]")
    process(host, 23, "/bin/web", "0::/system.slice/docker-k3d.scope/kubepods/pod1/1", "pid:[6]")
    assert containers.processes(host) == [10, 11, 12]


def test_only_flannels_network_namespaces_are_picked(host):
    for name, namespace in (("cbr0-1-eth0", "cni-aa-1"), ("podman-2-eth0", "cni-bb-2")):
        result = {"result": {"interfaces": [{"sandbox": f"/var/run/netns/{namespace}"}]}}
        host.put(f"/var/lib/cni/results/{name}", json.dumps(result))
    assert containers.network_namespaces(host) == ["/run/netns/cni-aa-1"]


def test_a_sysctl_is_restored_unless_the_owner_has_chosen_since(host):
    now = {"kernel/panic": "10", "kernel/panic_on_oops": "1", "vm/overcommit_memory": "2", "net/ipv4/ip_forward": "1"}
    for key, value in now.items():
        host.put(f"/proc/sys/{key}", value)
    host.put("/etc/sysctl.d/99-mine.conf", "# kernel.panic = 10\nkernel.panic_on_oops = 1\n")
    before = dict.fromkeys(now, "0")
    values = sysctls.changed(host, before)
    assert values == {"kernel/panic": "0", "net/ipv4/ip_forward": "0"}
    sysctls.restore(host, values, before)
    assert host.read("/proc/sys/kernel/panic") == "0"


@pytest.mark.parametrize(("bridges", "forwarding"), [(["cni0"], "0"), (["cni0", "docker0"], "1")])
def test_forwarding_stays_on_for_a_docker_installed_since(machine, bridges, forwarding):
    from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.footprint import plan_record

    host, keys = machine.host, ["/proc/sys/net/ipv4/ip_forward", "/proc/sys/vm/overcommit_memory"]
    for key in keys:
        host.put(key, "0")
    machine.change("k3s", lambda plan: (plan.file("/usr/local/bin/k3s", "binary"), plan_record(plan)))
    for key in keys:
        host.put(key, "1")
    host.on("ip -json", json.dumps([{"ifname": name, "linkinfo": {"info_kind": "bridge"}} for name in bridges]))
    machine.uninstall()
    assert [host.read(key) for key in keys] == [forwarding, "0"]
    assert "ip link delete docker0" not in host.commands


def test_a_package_stays_while_anything_needs_it(host):
    rows = [
        "installed\tdkms\t\tmake (>= 4),",
        "installed\tmake\t\t,",
        "installed\tzfs-dkms\t\tdkms:any | other,",
        "installed\tlibcuda1\tlibcuda.so.1 (= 550)\t,",
        "installed\tblender\t\t,libcuda.so.1",
        "half-configured\tnvidia-smi\t\tlibml,",
        "installed\tlibml\t\t,",
        "config-files\tgone\t\tlibml,",
        "installed\tlinux-image-6.8.0-50-generic\t\t,",
    ]
    host.on("dpkg-query", "\n".join(rows))
    added = ["dkms", "make", "libcuda1", "nvidia-smi", "libml", "absent", "linux-image-6.8.0-50-generic"]
    kept = {"dkms": "zfs-dkms", "make": "dkms", "libcuda1": "blender"}
    assert Apt(host).removable(added) == (["libml", "nvidia-smi"], kept)


def test_rpm_names_what_needs_a_package(host):
    host.on("rpm --query", "dkms 3-1\nkmod-nvidia 580-1\n")
    host.on("rpm --erase --test dkms", code=1, err="\tdkms is needed by (installed) zfs-dkms-2.2-1.el9.noarch\n")
    assert Dnf(host).removable(["dkms", "kmod-nvidia"]) == (["kmod-nvidia"], {"dkms": "zfs-dkms"})


def test_apt_may_not_take_anything_else_along(host):
    host.on("apt-get purge", "Purg ours [1]\nRemv desktop [2]\n")
    with pytest.raises(FleetError, match="would also change desktop"):
        Apt(host).remove(["ours"])
    assert all("--simulate" in command for command in host.commands if command.startswith("apt-get"))

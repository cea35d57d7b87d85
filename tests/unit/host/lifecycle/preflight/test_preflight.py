import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.settings import read_settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.distribution import Distribution
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.preflight import machine, network
from ansible_collections.gpufleet.core.plugins.modules.k3s import DEFAULTS
from ansible_collections.gpufleet.core.plugins.plugin_utils.compare import compare
from ansible_collections.gpufleet.core.plugins.plugin_utils.inventory import group_problems, variable_problems
from ansible_collections.gpufleet.core.plugins.plugin_utils.settings import setting_names

ROUTES = "Iface Destination Gateway Flags RefCnt Use Metric Mask\neth0 00000000 0100A8C0 3 0 0 0 00000000\n"


@pytest.fixture
def agent(host):
    host.put("/etc/hostname", "ws")
    return read_settings(host, {**DEFAULTS, "role": "agent", "first": False, "lone": True})[0]


@pytest.mark.parametrize(
    ("system", "supported"),
    [
        (Distribution("debian", "12", machine="aarch64"), True),
        (Distribution("ubuntu", "26.04"), True),
        (Distribution("almalinux", "9.5", like=("rhel", "centos")), True),
        (Distribution("debian", "11"), False),
        (Distribution("debian", ""), False),
        (Distribution("ubuntu", "20.04"), False),
        (Distribution("fedora", "44"), False),
        (Distribution("debian", "13", machine="ppc64le"), False),
    ],
)
def test_supported_systems(system, supported):
    assert (system.problems() == []) is supported


def test_an_overlapping_route_is_named_but_a_vpns_half_default_is_not(host, agent):
    host.put("/proc/net/route", ROUTES + "tun0 00000000 0 1 0 0 0 00000080\n")
    assert network.overlaps(host, agent) == []
    host.put("/proc/net/route", ROUTES + "wlan0 00002A0A 0 1 0 0 0 00FFFFFF\n")
    (problem,) = network.overlaps(host, agent)
    assert "10.42.0.0/24 on wlan0" in problem.message
    assert "gpufleet_cluster_cidr" in problem.fix


def test_a_busy_port_is_named_with_its_holder(host, agent):
    host.put("/proc/net/tcp6", "sl\n0: 00:280A 00:0 0A 0 0 0 0 0 77\n1: 00:1930 00:50 01 0 0 0 0 0 78\n")
    host.put("/proc/net/udp", "sl\n0: 00:CA6C 00:0 07 0 0 0 0 0 0\n")
    host.put("/proc/41/comm", "caddy\n")
    host.path("/proc/41/fd").mkdir()
    host.path("/proc/41/fd/3").symlink_to("socket:[77]")
    assert [problem.message for problem in network.busy_ports(host, agent)] == [
        "Port 10250/tcp, which k3s needs, is in use by PID 41 (caddy).",
        "Port 51820/udp, which k3s needs, is in use by the kernel, such as a WireGuard or VXLAN interface.",
    ]


def test_wireguard_is_needed_only_for_its_backend(host):
    assert [problem.code for problem in machine.kernel(host, "wireguard-native")] == ["no_wireguard"]
    assert machine.kernel(host, "vxlan") == []
    host.on("modprobe --dry-run wireguard")
    assert machine.kernel(host, "wireguard-native") == []


def test_a_kernel_that_is_known_to_lack_network_policys_modules_is_refused(host):
    options = ("NETFILTER", "IP_SET", "IP_SET_HASH_IP", "IP_SET_HASH_NET", "NETFILTER_XT_SET")
    built_in = "".join(f"CONFIG_{option}=y\n" for option in options)
    modular = "CONFIG_BRIDGE_NETFILTER=m\nCONFIG_NETFILTER_XT_MATCH_PHYSDEV=m\n"
    host.put("/proc/sys/kernel/osrelease", "6.1")
    host.put("/boot/config-6.1", f"{built_in}{modular}# CONFIG_NETFILTER_XT_TARGET_NFLOG is not set\n")
    host.put("/lib/modules/6.1/modules.dep", "kernel/net/bridge/br_netfilter.ko.xz: kernel/net/bridge/bridge.ko.xz")
    assert "lacks xt_physdev, xt_NFLOG, without" in machine.kernel(host, "vxlan")[0].message
    assert machine.kernel(host, "none") == []


def survey(name, **more):
    first = name == "hub"
    plain = {"problems": [], "node_name": name, "role": "server" if first else "agent", "first": first, "joined": False}
    return {**plain, "wanted_version": "", "installed_version": "", "shared": {}, "clock_offset": [-1, 1], **more}


def codes(**surveys):
    return {name: [problem.code for problem in found] for name, found in compare(surveys, 60).items() if found}


def test_clocks_are_compared_with_the_first_servers_and_a_slow_link_is_no_skew():
    hub = survey("hub", clock_offset=[999, 1001])
    near, slow = survey("a", clock_offset=[1030, 1031]), survey("b", clock_offset=[700, 1000])
    assert codes(hub=hub, a=near, b=slow, c=survey("c")) == {"c": ["clock_skew"]}
    assert codes(a=near) == {"a": ["clock_skew"]}


def test_equal_names_stop_those_that_have_not_joined():
    assert codes(a=survey("x"), b=survey("x")) == {"a": ["duplicate_name"], "b": ["duplicate_name"]}
    assert codes(a=survey("x", joined=True), b=survey("x")) == {"b": ["duplicate_name"]}


def test_a_new_machine_listed_first_does_not_start_a_second_cluster():
    assert codes(hub=survey("hub"), old=survey("old", role="server", joined=True)) == {"hub": ["second_cluster"]}


def test_k6_a_newer_node_is_found_before_anything_changes():
    hub = survey("hub", installed_version="v1.31.2+k3s1")
    assert codes(hub=hub, a=survey("a", wanted_version="v1.33.4+k3s1"), b=survey("b")) == {"a": ["bad_setting"]}


def test_cluster_wide_settings_must_agree():
    hub, node = survey("hub", shared={"range": "a"}), survey("a", shared={"range": "b"})
    assert codes(hub=hub, a=node) == {"a": ["bad_setting"]}


@pytest.mark.parametrize("group", ["GPUFLEET_NODES", "gpufleet-nodes", "gpufleet_node"])
def test_a_misspelt_group_is_refused(group):
    (problem,) = group_problems({"gpufleet_servers": ["hub"], group: ["ws"], "web": ["x"]}, "gpufleet_servers")
    assert problem.fix == "Name it gpufleet_nodes."


def test_an_inventory_without_the_needed_group_is_refused():
    assert group_problems({"gpufleet_nodes": ["ws"]}, "gpufleet_nodes") == []
    assert "no host in the group gpufleet_servers" in group_problems({"all": []}, "gpufleet_servers")[0].message


def test_a_misspelt_variable_is_refused_and_other_peoples_are_not():
    typed = [
        "GPUFLEET_ALLOW_REBOOT",
        "gpufleet_hub_adress",
        "k3s_token",
        "runtime_dir",
        "gpufleet_runtime",
        "k3s_config",
    ]
    assert [problem.fix for problem in variable_problems(typed, setting_names())] == [
        "Name it gpufleet_allow_reboot.",
        "Name it gpufleet_hub_address.",
    ]

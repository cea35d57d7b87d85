import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.preflight.survey import survey
from ansible_collections.gpufleet.core.plugins.modules.k3s import DEFAULTS

RUNTIME = dict.fromkeys(("python", "python_sha256", "index_url", "wheelhouse"), "") | {
    "python_mirror": "https://m.example"
}


@pytest.fixture
def mentions(host):
    host.put("/etc/hostname", "hub")
    host.put("/proc/net/tcp", "sl\n0: 00:20FB 00:0 0A 0 0 0 0 0 77\n")
    host.on("iptables --list-rules", "-P INPUT DROP\n")

    def find(role):
        options = {"k3s": {**DEFAULTS, "role": role, "first": True, "lone": True}, "runtime": RUNTIME, "hub_port": 8443}
        options |= {"gpu_node": False, "alone": False, "cluster_known": True, "min_disk_gib": 0, "tunnel_port": 2222}
        options |= {"remote_admin": True}
        return {problem["code"] for problem in survey(host, options)["problems"] if "8443/tcp" in problem["message"]}

    return find


def test_a_server_needs_the_hubs_port_free_and_open(mentions):
    assert (mentions("server"), mentions("agent")) == ({"busy_port", "firewall"}, set())


def test_the_hub_itself_may_hold_its_port(mentions, host):
    host.plan().manifest.set("settings", "hub", {"port": 8443})
    assert mentions("server") == {"firewall"}

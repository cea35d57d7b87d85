import json
import shutil
import subprocess
import time

import pytest
from ansible.errors import AnsibleParserError
from ansible.inventory.data import InventoryData
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar
from ansible_collections.gpufleet.core.plugins.inventory import fleet
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import directory
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration.admin_ssh import AdminSsh
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import tunnels
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import SERVER_LABEL


@pytest.fixture
def reports(key):
    def make(age=0, **up):
        shared = {"version": 1, "port": 2222, "host_key": key.public("hub"), "admin_key": key.public("admin")}
        return tunnels.Reports({s: json.dumps(shared | {"time": time.time() - age, "up": n}) for s, n in up.items()})

    return make


@pytest.fixture
def listed(registration, reports, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "my 100% config"))
    card = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB", "nvidia.com/gpu.count": "4"}
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    labels = {"hub": {SERVER_LABEL: "true"}, "ws": card | {SERVER_LABEL: "true"}, "shy": card}
    nodes = [
        {"metadata": {"name": name, "labels": own, "creationTimestamp": f"202{age}"}, "spec": {}, "status": ready}
        for age, (name, own) in enumerate(labels.items())
    ]
    registrations = [
        registration("ws", 22000, remoteAdmin=True, lent=True),
        registration("hub", 22001, remoteAdmin=True, owner="admin"),
        registration("shy", 22002, lent=True),
    ]
    return directory.assemble(["hub.example.org:8443"], registrations, nodes, reports(hub=["hub", "ws"]))


@pytest.fixture
def parse(listed, monkeypatch):
    def run(*known, variables=("*",)):
        plugin, inventory = fleet.InventoryModule(), InventoryData()
        for name in known:
            inventory.add_host(name)
        monkeypatch.setattr(plugin, "_read_config_data", lambda path: None)
        monkeypatch.setattr(plugin, "get_option", {"variables": variables}.get)
        monkeypatch.setattr(plugin, "_read", lambda folder: (listed, AdminSsh(listed)))
        plugin.parse(inventory, DataLoader(), "fleet.yml")
        return inventory

    return run


def test_groups(parse):
    groups = {name: hosts for name, hosts in parse().get_groups_dict().items() if hosts}
    assert groups == {
        "gpufleet_servers": ["hub"],
        "gpufleet_nodes": ["ws"],
        "owner_admin": ["hub"],
        "owner_ann": ["ws", "shy"],
        "status_online": ["hub", "ws", "shy"],
        "product_nvidia_a100_sxm4_40gb": ["ws", "shy"],
        "mode_none": ["hub"],
        "mode_nvidia": ["ws", "shy"],
        "tunnel_up": ["hub", "ws"],
        "tunnel_down": ["shy"],
        "lent": ["ws", "shy"],
        "remote_admin": ["hub", "ws"],
    }


def test_stored_variables_are_data_and_never_steer_the_connection(parse, listed):
    stored = {"note": "{{ 6 * 7 }}", "ansible_host": "x", "ansible_become": True, "gpufleet_allow_reboot": True}
    listed["nodes"][1]["variables"] = stored
    found = parse().get_host("ws").vars
    assert Templar(variables=found).template(found["note"]) == "{{ 6 * 7 }}"
    assert found["ansible_host"].endswith(".invalid") and "ansible_become" not in found
    assert found["gpufleet_allow_reboot"] is False and found["gpufleet_remote_admin"] == ""
    assert found["gpufleet_info"]["variables"] == stored
    assert "note" not in parse(variables=["nvidia_driver_branch"]).get_host("ws").vars


def test_a_node_cannot_pass_for_another_host(parse, listed):
    listed["nodes"][2]["name"] = "localhost"
    inventory = parse("hub", "ws")
    assert "localhost" not in inventory.hosts
    assert "ansible_host" not in inventory.hosts["hub"].vars and "gpufleet_info" in inventory.hosts["hub"].vars
    assert "gpufleet_info" not in inventory.hosts["ws"].vars


def test_a_malformed_list_is_refused(parse, listed):
    listed["nodes"][1]["name"] = "two words"
    with pytest.raises(AnsibleParserError, match="malformed"):
        parse()


@pytest.mark.skipif(not shutil.which("ssh"), reason="ssh is not installed")
def test_ssh_reads_the_files_and_says_why_a_node_is_closed(listed):
    files = AdminSsh(listed)
    files.write()
    shown = subprocess.run(["ssh", "-GF", files.config, files.alias("ws")], capture_output=True, text=True).stdout
    assert {"user root", "stricthostkeychecking true", "forwardagent no"} <= set(shown.splitlines())
    refused = subprocess.run(["ssh", "-F", files.config, files.alias("shy")], capture_output=True, text=True)
    assert refused.returncode == 255 and "shy does not allow remote administration" in refused.stderr


def test_an_own_key_is_used_once_it_is_allowed_and_the_shared_one_only_while_it_is_on(listed, key):
    files = AdminSsh(listed)
    public = files.own_public_key()
    assert public == AdminSsh(listed).own_public_key() and "gpufleet user ssh key" in files.missing_key()
    files.key.write_text(key.private("admin"))
    assert not files.missing_key()
    listed["shared_key"] = False
    assert AdminSsh(listed).missing_key() and not AdminSsh(listed, on_server=True).missing_key()
    listed["certificates"] = {public: "ssh-ed25519-cert-v01@openssh.com AAAA"}
    AdminSsh(listed).prepare("ws")
    assert "CertificateFile" in files.config.read_text() and "admin_key" not in files.config.read_text()


def test_a_silent_server_vouches_for_no_tunnel(reports, registration):
    ws = registration("ws", 22001)
    assert reports(one=["ws"], two=[]).state(ws)["servers"] == {"one": "up", "two": "down"}
    assert reports(one=[]).state(ws)["state"] == "down"
    assert reports(tunnels.STALE_SECONDS + 1, one=["ws"]).state(ws)["state"] == "unknown"
    assert reports(one=[]).state(registration("new", 22002, tunnelKey="")) is None

"""Registered nodes as an inventory."""

DOCUMENTATION = r"""
name: fleet
short_description: The fleet's registered nodes, reached through their tunnels
description:
  - Lists every registered node, from a file whose name ends in C(fleet.yml) or C(fleet.yaml).
  - Hosts are grouped as C(owner_NAME), C(status_STATUS), C(product_PRODUCT), C(mode_MODE), C(tunnel_STATE), C(lent)
    and C(remote_admin). Servers are in C(gpufleet_servers), and GPU nodes that allow a login in C(gpufleet_nodes).
  - Each host has C(gpufleet_info) with all that is known of it. What a node, an owner or the hub wrote is never a
    template and never a connection setting.
  - Ansible logs in as root through the node's tunnel, with both host keys pinned. The SSH files and your own key are
    kept below C(~/.config/gpufleet/ssh). With O(kubeconfig) and no such key, the shared one is fetched.
  - A host that an earlier inventory has defined keeps its connection settings and variables.
  - With neither O(kubeconfig) nor O(access_key), it uses the login that C(gpufleet login) saved.
author: The gpufleet authors
options:
  plugin:
    description: Marks the file as this plugin's.
    required: true
    choices: [gpufleet.core.fleet]
  kubeconfig:
    description: The cluster's admin kubeconfig. A relative path starts at the inventory file.
    type: str
  access_key:
    description: An admin's access key, which names the hub and pins its certificate.
    type: str
    env:
      - name: GPUFLEET_ACCESS_KEY
  variables:
    description:
      - Shell patterns for the registration's variables that become host variables. The others are only in
        C(gpufleet_info.variables). Connection variables, private ones and C(gpufleet_*) never do.
      - The hub service can write a registration, so do not list a setting that says where software comes from.
    type: list
    elements: str
    default: [nvidia_driver_branch, nvidia_driver_flavor, nvidia_driver_source]
"""

EXAMPLES = r"""
# fleet.yml
plugin: gpufleet.core.fleet
kubeconfig: gpufleet.kubeconfig
"""

import json
import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin

from ..module_utils.base.errors import FleetError
from ..module_utils.base.user_files import config_home
from ..module_utils.cluster.registration import directory
from ..module_utils.cluster.registration.admin_ssh import AdminSsh
from ..module_utils.cluster.registration.directory import Directory, Entry
from ..module_utils.kube.client import KubeClient
from ..module_utils.nodes.access.credentials import parse_key
from ..module_utils.nodes.access.hub_client import HubClient
from ..plugin_utils.inventory import NODES, SERVERS

# Ansible would run the controller's own tasks on a host of such a name, or take it for a group.
RESERVED = ("localhost", "127.0.0.1", "all", "ungrouped", "lent")
NEVER = ("ansible_", "gpufleet_", "tunnel_", "_")


class InventoryModule(BaseInventoryPlugin):
    NAME = "gpufleet.core.fleet"
    inventory: Any

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith(("fleet.yml", "fleet.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._read_config_data(path)
        try:
            found, ssh = self._read(Path(path).parent)
            ssh.write()
        except (FleetError, OSError) as error:
            raise AnsibleParserError(str(error)) from None
        if advice := ssh.missing_key():
            self.display.warning(advice)
        for node in found["nodes"]:
            self._add(node, ssh)

    def _read(self, folder: Path) -> tuple[Directory, AdminSsh]:
        if kubeconfig := self.get_option("kubeconfig"):
            api = KubeClient(folder / Path(kubeconfig).expanduser())
            found = directory.read(api)
            ssh = AdminSsh(found)
            ssh.fetch_key(api)
        else:
            found = _hub(self.get_option("access_key")).request("GET", "/directory")
            ssh = AdminSsh(found)
        return found, ssh

    def _add(self, node: Entry, ssh: AdminSsh) -> None:
        name, known = node["name"], self.inventory.hosts.get(node["name"])
        # An owner picks their node's name, and must not be able to pass for another host.
        if name in RESERVED or (known and node["lent"]):
            self.display.warning(f"The node {name} is left out, since its name means something else in this inventory.")
            return
        self.inventory.add_host(name)
        self.inventory.set_variable(name, "gpufleet_info", dict(node))
        groups = [f"{key}_{value}" for key, value in _traits(node).items() if value]
        groups += ["lent"] * bool(node["lent"]) + ["remote_admin"] * bool(node["remote_admin"])
        if not known:
            groups += [SERVERS] * bool(node["server"])
            groups += [NODES] * bool((node["cards"] or not node["server"]) and not ssh.obstacle(node))
            for variable, value in {**self._chosen(node), **_identity(node), **_connection(node, ssh)}.items():
                self.inventory.set_variable(name, variable, value)
        for group in groups:
            self.inventory.add_child(self.inventory.add_group(re.sub(r"[^a-z0-9]+", "_", group.lower())), name)

    def _chosen(self, node: Entry) -> dict[str, Any]:
        patterns = self.get_option("variables")
        return {
            name: value
            for name, value in node["variables"].items()
            if re.fullmatch(r"[a-z0-9_]+", name)
            and not name.startswith(NEVER)
            and any(fnmatchcase(name, pattern) for pattern in patterns)
        }


def _hub(access_key: str | None) -> HubClient:
    if not access_key:
        try:
            login = json.loads((config_home() / "login.json").read_bytes())
            return HubClient(login["addresses"], login["pin"], login["key"])
        except (OSError, ValueError, KeyError, TypeError):
            raise FleetError("Set kubeconfig or GPUFLEET_ACCESS_KEY, or run `gpufleet login` as an admin.") from None
    key = parse_key(access_key)
    return HubClient(key.addresses, key.pin, key.text)


def _traits(node: Entry) -> dict[str, object]:
    return {key: node.get(key) for key in ("owner", "status", "product", "mode", "tunnel")}


def _identity(node: Entry) -> dict[str, object]:
    # These outrank the operator's group variables: on a lent machine, these choices are the owner's.
    consents = dict.fromkeys(("gpufleet_allow_reboot", "nvidia_driver_allow_toolkit_upgrade"), False)
    owners = {**consents, "gpufleet_remote_admin": ""} if node["lent"] else {}
    return {
        "gpufleet_node_name": node["name"],
        "gpufleet_owner": node["owner"],
        "gpufleet_lent": node["lent"],
        **owners,
    }


def _connection(node: Entry, ssh: AdminSsh) -> dict[str, object]:
    return {
        "ansible_connection": "ssh",
        "ansible_host": ssh.alias(node["name"]),
        "ansible_user": "root",
        "ansible_ssh_common_args": shlex.join(["-F", str(ssh.config)]),
        "ansible_ssh_host_key_checking": True,
    }

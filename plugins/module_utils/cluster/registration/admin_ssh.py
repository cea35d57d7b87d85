"""An administrator's way to the nodes: SSH files on their own machine, for the inventory plugin and the command."""

import base64
import hashlib
import re
import shlex
from contextlib import suppress

from ...base.errors import FleetError
from ...base.node_names import derive
from ...base.user_files import config_home
from ...kube.client import KubeClient
from ...kube.errors import Forbidden
from ...nodes.access import ssh_keys
from ...nodes.access.tunnel_layout import KEYS_PATH, SSHD_USER
from ..ssh_files import own_public_key, public_of, quoted, write
from .directory import Directory, Entry


class AdminSsh:
    """One folder for each fleet, named after its endpoint's host key."""

    def __init__(self, directory: Directory, on_server: bool = False) -> None:
        endpoint = directory["endpoint"]
        self._directory, self._on_server = directory, on_server
        self._may_share = on_server or directory.get("shared_key", True)
        self._servers = list(dict.fromkeys(each.rpartition(":")[0].strip("[]") for each in directory["addresses"]))
        # ssh takes these files as orders, and a hub that faces the network supplied their words.
        if not (
            ssh_keys.is_public(endpoint["host_key"])
            and type(endpoint["port"]) is int
            and all(re.fullmatch(r"[a-z0-9:][a-z0-9.:-]*", server) for server in self._servers)
            and all(isinstance(n["name"], str) and n["name"] == derive(n["name"]) != "" for n in directory["nodes"])
        ):
            raise FleetError("The hub's list of nodes is malformed, so it was not used. Ask the hub's operator.")
        self._fleet = hashlib.sha256(endpoint["host_key"].encode()).hexdigest()[:12]
        self.folder = config_home() / "ssh" / self._fleet
        self.config, self.key = self.folder / "config", self.folder / "admin_key"
        self._own_key = self.folder / "own_key"

    def alias(self, name: str) -> str:
        """Never a name in DNS, and different in each fleet, since Ansible shares connections by it."""
        return f"{name}.{self._fleet}.invalid"

    def obstacle(self, node: Entry) -> str:
        """Why no login can be tried. Empty if one can."""
        if not node["remote_admin"]:
            fix = "Its owner can allow it with `sudo gpufleet node remote-admin on`."
            return f"{node['name']} does not allow remote administration. {fix}"
        if not (ssh_keys.is_public(node["host_key"]) and type(node["tunnel_port"]) is int and node["tunnel_port"] > 0):
            return f"{node['name']} has not set up its tunnel. Finish its install."
        return ""

    def missing_key(self) -> str:
        """What to do for a private key that works. Empty if one is here."""
        if self._certificate() or self._has_shared_key():
            return ""
        return (
            "Logging in needs an SSH key that is allowed, and this machine has none. Run `gpufleet user ssh key`, and "
            "have someone with the cluster's kubeconfig allow what it prints."
        )

    def own_public_key(self) -> str:
        return own_public_key(self._own_key)

    def prepare(self, name: str) -> Entry:
        """Write the files for a login to that node, or say why none can be tried."""
        node = next((node for node in self._directory["nodes"] if node["name"] == name), None)
        if node is None:
            raise FleetError(f"There is no registered node {name}. See `gpufleet node list`.")
        if reason := self.obstacle(node) or self.missing_key():
            raise FleetError(reason)
        self.write()
        return node

    def fetch_key(self, api: KubeClient) -> None:
        """Keep a copy of the shared key, if that is needed and this credential may read it."""
        if not (self.missing_key() and self._may_share):
            return
        with suppress(Forbidden):
            write(self.key, base64.b64decode(api.read(KEYS_PATH)["data"]["admin_key"]).decode())

    def write(self) -> None:
        endpoint, known = self._directory["endpoint"], self.folder / "known_hosts"
        servers = " ".join(["127.0.0.1"] * self._on_server + self._servers)
        # A server that lacks the node's tunnel refuses before a byte has passed, so the next one can be tried.
        jump = f'for hub in {servers}; do ssh -F "$0" -o HostName=$hub -W 127.0.0.1:$1 gpufleet-hub && break; done'
        proxy = shlex.join(["sh", "-c", jump, str(self.config)]).replace("%", "%%")
        pins = [f"gpufleet-hub {endpoint['host_key']}"]
        lines = [
            "# Written by gpufleet each time it lists the nodes.",
            f"Host gpufleet-hub\n  User {SSHD_USER}\n  Port {endpoint['port']}\n  HostKeyAlias gpufleet-hub",
        ]
        # A node of release 0.1 takes no certificate, so a shared key that is here is offered too.
        keys = [self.key] if self._has_shared_key() else []
        if certificate := self._certificate():
            keys.insert(0, self._own_key)
            write(signed := self.folder / "certificate", f"{certificate}\n")
            lines.append(f"Host *.invalid\n  CertificateFile {quoted(signed)}")
        for node in self._directory["nodes"]:
            alias = self.alias(node["name"])
            lines.append(f"Host {alias}\n  User root\n  HostKeyAlias {alias}")
            if reason := self.obstacle(node):
                refusal = shlex.join(["sh", "-c", 'echo "$0" >&2', reason])
                lines.append(f"  ProxyCommand {refusal}")
            else:
                lines.append(f"  ProxyCommand {proxy} {node['tunnel_port']}")
                pins.append(f"{alias} {node['host_key']}")
        shared = (
            *(f"IdentityFile {quoted(key)}" for key in keys or [self.key]),
            *("IdentitiesOnly yes", "BatchMode yes", "ForwardAgent no"),
            *(f"UserKnownHostsFile {quoted(known)}", "GlobalKnownHostsFile /dev/null", "StrictHostKeyChecking yes"),
            *("UpdateHostKeys no", "CheckHostIP no", "ServerAliveInterval 15"),
        )
        lines += ["Host gpufleet-hub\n  ConnectTimeout 4", "Host *", *(f"  {setting}" for setting in shared)]
        write(known, "\n".join(pins) + "\n")
        write(self.config, "\n".join(lines) + "\n")

    def _has_shared_key(self) -> bool:
        return self._may_share and public_of(self.key) == self._directory["endpoint"]["admin_key"]

    def _certificate(self) -> str:
        found = self._directory.get("certificates", {}).get(public_of(self._own_key), "")
        return found if re.fullmatch(r"ssh-ed25519-cert-v01@openssh\.com [A-Za-z0-9+/=]+", found) else ""

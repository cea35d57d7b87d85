"""Ansible inventories for any set of hosts, with the variables of inventories/lab."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import yaml

from lab import paths, ssh
from lab.hosts import Host
from lab.system import digest, write

VARIABLES = paths.CHECKOUT / "inventories/lab/group_vars/all.yml"


def generate(state: Path, hosts: Sequence[Host]) -> Path:
    variables = yaml.safe_load(VARIABLES.read_text()) | {"ansible_ssh_args": f"-F {state / 'ssh_config'}"}
    variables["gpufleet_admin_key_dest"] = f"{state}/{{{{ inventory_hostname }}}}.admin-key"
    variables["backup_key_file"] = f"{state}/backup.key"
    groups: dict[str, dict[str, object]] = {"gpufleet_servers": {}, "gpufleet_nodes": {}}
    for host in hosts:
        group = "gpufleet_servers" if host.shape == "server" else "gpufleet_nodes"
        door = {"ansible_ssh_common_args": shlex.join(ssh.side_door(host))} if host.nat else {}
        groups[group][host.name] = {"ansible_host": host.address} | door
    document = {"all": {"vars": variables}} | {group: {"hosts": members} for group, members in groups.items()}
    path = state / "inventories" / digest([host.name for host in hosts]) / "hosts.yml"
    write(path, yaml.safe_dump(document, sort_keys=False, explicit_start=True))
    return path

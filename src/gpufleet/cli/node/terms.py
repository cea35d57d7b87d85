"""What an owner agrees to by lending a machine."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.host.components.protection.settings import (
    GIB,
    Machine,
    size_text,
)


@dataclass(frozen=True, kw_only=True)
class Terms:
    name: str
    owner: str
    hub: str
    remote_admin: bool
    machine: Machine
    kept: Mapping[str, Any]

    def text(self) -> str:
        kept, machine = self.kept, self.machine
        exceptions = f" You have let them reach {', '.join(kept['allow'])}." if kept["allow"] else ""
        sections = {
            "What changes here:": [
                "Services start now and at every boot: k3s, which runs the cluster's jobs; a guardian for the GPUs; "
                "a firewall around the jobs; and a tunnel to the hub.",
                "Your Docker and your swap are left alone.",
            ],
            "What the cluster will be able to do:": [
                f"Run other people's jobs on your GPUs. You keep {kept['cpus']} of {machine.cpus} CPUs, "
                f"{_gib(kept['memory'])} of {_gib(machine.memory)} GiB of memory, and {_gib(kept['disk'])} GiB of "
                "free disk.",
                "Ordinary jobs can reach the cluster and, from your address, the internet. They cannot reach this "
                f"machine's services or your local network.{exceptions}",
                "Give a GPU to a virtual machine, if it is set aside with `gpufleet node gpu-mode`. Your own CUDA "
                "programs cannot see that GPU meanwhile. `sudo gpufleet node reclaim` shuts that VM down.",
                "Its admins can log in here as root, through the tunnel."
                if self.remote_admin
                else "Its admins get no login through the tunnel. That takes --allow-remote-admin.",
                "Its admins, and anyone whom they let start a privileged job, can always become root here, and so "
                "read your files and lift these limits. Lend only to people whom you trust with that.",
            ],
            "How to stop:": [
                "`gpufleet node pause` stops new jobs. `sudo gpufleet node uninstall` takes the machine back."
            ],
        }
        blocks = [f"{title}\n" + "".join(f"{_item(item)}\n" for item in items) for title, items in sections.items()]
        return "\n".join([f"This lends {self.owner}'s machine {self.name} to the cluster at {self.hub}.\n", *blocks])

    def to_dict(self) -> dict[str, Any]:
        kept = {**self.kept, "memory": size_text(self.kept["memory"]), "disk": size_text(self.kept["disk"])}
        return {
            "name": self.name,
            "owner": self.owner,
            "hub": self.hub,
            "remote_admin": self.remote_admin,
            "kept": kept,
        }


def _gib(size: int) -> str:
    return f"{round(size / GIB, 1):g}"


def _item(text: str) -> str:
    return textwrap.fill(text, 79, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)

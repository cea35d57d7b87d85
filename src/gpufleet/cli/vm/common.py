"""What the commands for VMs share."""

import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.durations import roughly
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import record, ssh
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.views import VmView
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Session
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import vm_runs

from ..common.access import connect
from ..common.output import say

Name = Annotated[
    str | None, typer.Argument(metavar="[VM]", help="Needed only if you have several.", show_default=False)
]
Wait = Annotated[bool, typer.Option(help="Until it is done.")]


def find(kubeconfig: Path | None, name: str | None, pool: str | None, stopped: bool = False) -> tuple[Session, VmView]:
    session = connect(kubeconfig, timeout=120)
    return session, vm_runs.find(session, name, pool, stopped)


def write_entry(vm: VmView, kubeconfig: Path | None) -> ssh.Entry:
    """An editor runs its command in another folder, and without the shell's variables."""
    settings = [f"XDG_CONFIG_HOME={ssh.folder().parents[1]}"] * ("XDG_CONFIG_HOME" in os.environ)
    proxy = ["env", *settings, sys.executable, "-Pm", "gpufleet", "vm", "proxy", vm["name"], "--pool", vm["pool"]]
    entry = ssh.Entry(vm)
    entry.write([*proxy, *(["--kubeconfig", str(kubeconfig.expanduser().resolve())] if kubeconfig else [])])
    return entry


def when(stamp: str) -> str:
    """In the local time."""
    moment = datetime.fromisoformat(stamp)
    left = roughly(max((moment - datetime.now(UTC)).total_seconds(), 0)) or "under a minute"
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}, in {left}"


def place(vm: VmView) -> str:
    return vm["node"] + " (lent)" * vm["lent"]


class Narrator:
    """Says what a VM waits for, whenever that changes."""

    def __init__(self) -> None:
        self._said = ""

    def __call__(self, vm: VmView) -> None:
        text = "Its guest is booting." if vm["state"] == record.RUNNING else vm["message"]
        text = f"Place {vm['place']} in the queue. {text}" if vm["place"] else text
        if text and text != self._said:
            say(text)
            self._said = text

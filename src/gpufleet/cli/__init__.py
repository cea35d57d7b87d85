"""The `gpufleet` command."""

import os
import signal
import sys
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from .. import __version__
from .common.loader import Group, LazyGroup, Table, load
from .common.output import say

# Where each command is: a function, or a `typer.Typer`. One that has a `help` is a group of commands.
# A module is imported only when its command is used.
COMMANDS: Table = {
    "login": "people.login:login",
    "logout": "people.login:logout",
    "kubeconfig": "people.kubectl:kubeconfig",
    "kube-token": "people.kubectl:kube_token",
    "job": Group(
        "Run a folder on a GPU.",
        {
            "run": "work.run:app",
            "shell": "work.run:shell",
            "attach": "work.follow:attach",
            "list": "work.manage:list_jobs",
            "status": "work.manage:status",
            "logs": "work.follow:logs",
            "results": "work.follow:results",
            "cancel": "work.manage:cancel",
            "delete": "work.manage:delete",
            "exec": "work.enter:exec_in",
            "cp": "work.enter:cp",
            "port-forward": "work.enter:port_forward",
        },
    ),
    "vm": Group(
        "Rent a VM with a GPU.",
        {
            "create": "vm.manage:create",
            "list": "vm.manage:list_vms",
            "status": "vm.manage:status",
            "ssh": "vm.enter:ssh",
            "ssh-config": "vm.enter:ssh_config",
            "console": "vm.enter:console",
            "stop": "vm.manage:stop",
            "start": "vm.manage:start",
            "extend": "vm.manage:extend",
            "delete": "vm.manage:delete",
            "proxy": "vm.enter:proxy",
        },
    ),
    "capacity": "fleet.capacity:capacity",
    "attention": "fleet.attention:attention",
    "usage": "fleet.usage:usage",
    "open": "people.open_pages:open_pages",
    "cluster": "fleet.cluster:app",
    "fleet": Group(
        "Upgrade, check and test a whole fleet.",
        {
            "upgrade": "fleet.upgrade:upgrade",
            "check": "fleet.check:check",
            "smoke": "fleet.smoke:smoke",
            "gather": "fleet.gather:gather",
        },
    ),
    "node": Group(
        "Lend this machine, or look after nodes.",
        {
            "status": "node.status:status",
            "list": "node.status:list_nodes",
            "pause": "node.pause:pause",
            "resume": "node.pause:resume",
            "inspect": "node.inspect:inspect",
            "prepare": "node.prepare:prepare",
            "install": "node.install:app",
            "protect": "node.protect:protect",
            "uninstall": "node.uninstall:uninstall",
            "delete": "node.delete:delete",
            "reprovision": "fleet.operation:reprovision",
            "ssh": "node.remote:ssh",
            "remote-admin": "node.remote:remote_admin",
            "config": "node.config:config",
            "reclaim": "node.reclaim:reclaim",
            "token": "node.token:app",
            "gpu-mode": "node.gpu_mode:app",
            "doctor": "node.doctor:doctor",
            "upgrade": "node.upgrade:upgrade",
        },
    ),
    "sharing": "sharing.commands:app",
    "user": "people.user:app",
    "audit": "people.audit:audit",
    "sso": "people.sso:app",
    "reservation": "sharing.reservation:app",
    "pool": "sharing.pool:app",
    "taint": "sharing.taint:app",
    "operation": "fleet.operation:app",
}

app = typer.Typer(
    cls=LazyGroup, no_args_is_help=True, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gpufleet {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Turn Linux machines with NVIDIA GPUs into one shared k3s cluster."""


def main() -> None:
    # A closed terminal or `kill` must end a running playbook as Ctrl-C does. Under nohup, a hangup stays ignored.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        try:
            load(app, COMMANDS).main(prog_name="gpufleet")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        sys.exit(1)
    except (FleetError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(1)

"""`gpufleet vm ssh`, `ssh-config`, `proxy` and `console`."""

import os
import shutil
import sys
import threading
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import as_count
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import guest, record
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import ssh as entries
from ansible_collections.gpufleet.core.plugins.module_utils.kube.streams import LARGEST_MESSAGE, Stream, StreamBroken
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import vm_runs, vms

from ..common.access import KubeconfigOption
from ..common.options import text_option
from ..common.output import say, show
from ..common.prompts import on_interrupt
from ..work.common import PoolOption
from ..work.terminal import raw
from .common import Name, Narrator, find, write_entry

_LEAVE = b"\x1d"


def ssh(
    words: Annotated[list[str] | None, typer.Argument(metavar="[VM] [-- COMMAND...]", show_default=False)] = None,
    identity: Annotated[
        Path | None, typer.Option("--identity", "-i", metavar="FILE", help="A private key that is not in ~/.ssh.")
    ] = None,
    forward: Annotated[
        list[str] | None, text_option("-L", "LOCAL:HOST:PORT", "Forward a port, as ssh does. Repeatable.")
    ] = None,
    tty: Annotated[bool, typer.Option("--tty", "-t", help="Give the command a terminal.")] = False,
    pool: PoolOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Log in to a VM, or run a command in it. It passes on the exit code, and refuses a changed host key."""
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    names = (words or [])[: len(words or []) - len(command)]
    if len(names) > 1:
        raise typer.BadParameter("Put `--` before it, so that it keeps its own options.", param_hint="COMMAND")
    if not (program := shutil.which("ssh")):
        raise FleetError("This needs OpenSSH's `ssh`. Install the package openssh-client.")
    session, vm = find(kubeconfig, names[0] if names else None, pool)
    with on_interrupt():
        # sshd shuts out a source that often connects and does not log in, so only a guest that may be booting is tried.
        seconds = vm_runs.patience(vm)
        vm = vm_runs.await_sshd(session, vm, Narrator(), seconds) if seconds > 0 else vm
    if vm["message"]:
        say(vm["message"])
    entry = write_entry(vm, kubeconfig)
    options = [*(["-i", str(identity)] if identity else []), *["-t"] * tty, *(f"-L{each}" for each in forward or [])]
    os.execv(program, ["ssh", "-F", str(entry.config), *options, "--", entry.host, *command])


def ssh_config(name: Name = None, pool: PoolOption = None, kubeconfig: KubeconfigOption = None) -> None:
    """Let ssh, scp, rsync and editors reach a VM. It prints the host name to use."""
    entry = write_entry(find(kubeconfig, name, pool)[1], kubeconfig)
    if changed := entries.include():
        say(f"{changed} now includes the entries in {entries.folder()}.")
    show(entry.host)


def proxy(
    name: Name = None,
    port: Annotated[str, typer.Option(metavar="PORT", help="The guest's port.")] = str(guest.SSH_PORT),
    pool: PoolOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Join standard input and output to a port of a VM. It is the ProxyCommand of ssh's entries."""
    session, vm = find(kubeconfig, name, pool)
    # A new VM may have the name of an earlier one. ssh reads this file only once the guest has answered.
    entries.Entry(vm).pin()
    with suppress(KeyboardInterrupt):
        _join(vms.forward(session, vm["pool"], vm["name"], as_count(port, "The port", 1, 2**16 - 1)))


def console(name: Name = None, pool: PoolOption = None, kubeconfig: KubeconfigOption = None) -> None:
    """Open a VM's serial console, which works without its network. Ctrl-] leaves it."""
    session, vm = find(kubeconfig, name, pool)
    if vm["state"] != record.STOPPING:
        with on_interrupt():
            vm = vm_runs.await_running(session, vm, Narrator())
    stream, is_terminal = vms.console(session, vm["pool"], vm["name"]), sys.stdin.isatty()
    if is_terminal and sys.stderr.isatty():
        login = vms.console_login(session, vm["pool"], vm["name"])
        say(f"Log in as {login['login']}, with the password {login['password']} unless it has been changed.")
    say("Enter brings up a prompt, and Ctrl-] leaves.")
    with raw() if is_terminal else nullcontext():
        has_left = _join(stream, _LEAVE)
    say("" if has_left else "\nThe console was closed: the guest is off, or somebody else has opened it.")


def _join(stream: Stream, leave: bytes | None = None) -> bool:
    """Whether this side has ended it. The protocol cannot close one direction alone."""
    has_left = threading.Event()

    def send() -> None:
        with suppress(OSError, StreamBroken):
            while typed := os.read(0, LARGEST_MESSAGE):
                typed, key, _ = typed.partition(leave) if leave else (typed, b"", b"")
                if typed:
                    stream.write(typed)
                if key:
                    break
            has_left.set()
        stream.close(gently=True)

    with closing(stream):
        threading.Thread(target=send, daemon=True).start()
        while data := stream.read():
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    return has_left.is_set()

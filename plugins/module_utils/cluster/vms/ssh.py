"""A member's way into their VMs: their keys, and an entry for ssh that pins each VM's host key."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...base.errors import FleetError
from ...base.user_files import config_home
from ...nodes.access import ssh_keys
from ..reservations.reservation import DNS_LABEL
from ..ssh_files import own_public_key, quoted, write
from .guest import LOGIN
from .views import VmView

# Those that ssh tries by itself.
_USUAL_KEYS = ("id_ed25519", "id_ed25519_sk", "id_ecdsa", "id_ecdsa_sk", "id_rsa")


def folder() -> Path:
    return config_home() / "vms"


def usual_keys() -> list[str]:
    """The user's own, or else one that is made for VMs alone."""
    files = (Path.home() / ".ssh" / f"{name}.pub" for name in _USUAL_KEYS)
    return [file.read_text(errors="replace") for file in files if file.is_file()] or [own_public_key(folder() / "key")]


class Entry:
    def __init__(self, vm: VmView) -> None:
        # ssh takes these files as orders, and a hub that faces the network supplied their words.
        is_named = re.fullmatch(DNS_LABEL, vm["name"]) and re.fullmatch(DNS_LABEL, vm["pool"])
        if not (is_named and ssh_keys.is_public(vm["host_key"])):
            raise FleetError("The hub's answer about that VM is malformed, so it was not used. Ask the hub's operator.")
        self._vm, self.host = vm, f"{vm['name']}.{vm['pool']}.gpufleet"
        self.config, self._known = folder() / f"{self.host}.conf", folder() / f"{self.host}.known_hosts"

    def pin(self) -> None:
        """The key is the hub's word, and never what the guest shows."""
        write(self._known, f"{self.host} {self._vm['host_key']}\n")

    def write(self, proxy: Sequence[str]) -> None:
        """`proxy` is the command that joins its input and output to the guest's sshd."""
        settings = (
            *(f"HostName {self.host}", f"HostKeyAlias {self.host}", f"User {LOGIN}"),
            f"ProxyCommand {shlex.join(proxy).replace('%', '%%')}",
            *(f"IdentityFile {quoted(file)}" for file in self._identities()),
            *(f"UserKnownHostsFile {quoted(self._known)}", "GlobalKnownHostsFile /dev/null"),
            *("StrictHostKeyChecking yes", "UpdateHostKeys no", "CheckHostIP no", "ServerAliveInterval 30"),
            # Whoever is root on its machine could use a forwarded agent.
            "ForwardAgent no",
        )
        self.pin()
        write(self.config, "".join([f"Host {self.host}\n", *(f"  {setting}\n" for setting in settings)]))

    def remove(self) -> None:
        self.config.unlink(missing_ok=True)
        self._known.unlink(missing_ok=True)

    def _identities(self) -> list[Path]:
        """Those of the VM's keys that are here."""
        allowed, own = self._vm["options"].get("ssh_keys", ()), folder() / "key"
        found = [own] if own.is_file() else []
        for public in sorted((Path.home() / ".ssh").glob("*.pub")):
            with suppress(OSError):
                if " ".join(public.read_text("utf-8-sig", "replace").split()[:2]) in allowed:
                    found.insert(0, public.with_suffix(""))
        return found


def include() -> Path | None:
    """Has the user's ssh read every entry, by one line at the top of its file. None if that was there."""
    line = f'Include "{glob.escape(str(folder()))}/*.conf"'
    file = (Path.home() / ".ssh/config").resolve()
    before = os.fsdecode(file.read_bytes()) if file.exists() else ""
    if line in map(str.strip, before.splitlines()):
        return None
    if file.exists() and not os.access(file, os.W_OK):
        raise FleetError(f"{file} cannot be written. Put this line at its top yourself: {line}")
    mode = file.stat().st_mode if file.exists() else 0o600
    write(file, line + ("\r\n" if "\r\n" in before else "\n") + before.removeprefix("\ufeff"))
    file.chmod(mode)
    return file

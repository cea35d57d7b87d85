"""Giving the kernel's settings their earlier values, except those that something else has come to rely on."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ....engine.system import Host
from .. import footprint

_FOLDERS = ("/etc/sysctl.d", "/run/sysctl.d", "/usr/local/lib/sysctl.d", "/usr/lib/sysctl.d")
# Docker, Podman, libvirt and VPNs find forwarding on, and so never turn it on themselves.
_FORWARDING_KINDS = ("bridge", "tun", "wireguard")


def changed(host: Host, before: Mapping[str, str | None]) -> dict[str, str]:
    """The earlier value of each setting that is still as the cluster set it, and that no file asks for."""
    configured, found = _configured(host), {}
    for key, set_to in footprint.SYSCTLS.items():
        # Before its module was loaded, the bridge filtered nothing.
        earlier = before.get(key) or ("0" if key in before and key.startswith("net/bridge/") else None)
        now = host.read(f"/proc/sys/{key}")
        if earlier is not None and now not in (None, earlier, configured.get(key)) and set_to in (None, now):
            found[key] = earlier
    if "net/ipv4/ip_forward" not in found:
        # Both follow it.
        for key in ("net/ipv4/conf/default/forwarding", "net/ipv4/conf/all/accept_redirects"):
            found.pop(key, None)
    return found


def forwarders(host: Host) -> list[str]:
    """The interfaces, other than the cluster's, that may need forwarding."""
    return [
        link["ifname"]
        for link in footprint.links(host)
        if link.get("linkinfo", {}).get("info_kind") in _FORWARDING_KINDS and link["ifname"] not in footprint.LINKS
    ]


def restore(host: Host, values: Mapping[str, str], before: Mapping[str, str | None]) -> None:
    redirects = "net/ipv4/conf/all/accept_redirects"
    for key, value in values.items():
        host.path(f"/proc/sys/{key}").write_text(f"{value}\n")
        if key == "net/ipv4/ip_forward" and before.get(redirects):
            # The kernel has just turned it on, whatever it was.
            host.path(f"/proc/sys/{redirects}").write_text(f"{before[redirects]}\n")


def _configured(host: Host) -> dict[str, str]:
    files = {name: f"{folder}/{name}" for folder in reversed(_FOLDERS) for name in host.names(folder)}
    found = {}
    for path in (*(files[name] for name in sorted(files) if name.endswith(".conf")), "/etc/sysctl.conf"):
        for key, value in re.findall(r"^\s*-?([\w./-]+)\s*=\s*(\S+)", host.read(path) or "", re.MULTILINE):
            found[key.replace(".", "/").replace("ipv4/conf/all/forwarding", "ipv4/ip_forward")] = value
    return found

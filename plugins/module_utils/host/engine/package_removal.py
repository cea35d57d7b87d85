"""Removing the packages that gpufleet added, unless something else has come to need them."""

from __future__ import annotations

import re
from collections.abc import Collection

from ...base.errors import FleetError
from .packages import INSTALL_SECONDS, Apt, PackageManager
from .systemd import unit_state

# A driver's prebuilt modules can bring a kernel along, and that may be the running one by now.
_KERNEL = re.compile(r"linux-image-|linux-modules-(extra-)?[0-9]|kernel(-core|-modules.*)?$")
# gpufleet leaves these disabled, so one that is enabled is in the owner's use.
_SERVICES = {"openssh-server": ("ssh.service", "ssh.socket", "sshd.service"), "nftables": ("nftables.service",)}


def split(manager: PackageManager, added: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """Those that can go, and for each that stays, what needs it."""
    needers = _apt_needers(manager) if isinstance(manager, Apt) else _rpm_needers(manager, added)
    for name in set(added) & _SERVICES.keys() & needers.keys():
        needers[name] |= {unit for unit in _SERVICES[name] if unit_state(manager.host, unit).enablement == "enabled"}
    going = {name for name in added if name in needers and not _KERNEL.match(name)}
    kept: dict[str, str] = {}
    while needed := {name: min(needers[name] - going) for name in going if needers[name] - going}:
        kept.update(needed)
        going -= set(needed)
    return sorted(going), kept


def remove(manager: PackageManager, names: list[str]) -> None:
    host = manager.host
    if not isinstance(manager, Apt):
        host.must("dnf", "remove", "--assumeyes", "--noautoremove", *names, timeout=INSTALL_SECONDS)
        return
    manager.finish_interrupted()
    purge = ("apt-get", "purge", "--yes", "--quiet", "--no-auto-remove")
    trial = host.must(*purge, "--simulate", *names, timeout=300)
    if others := sorted(set(re.findall(r"^(?:Purg|Remv|Inst) ([^\s:]+)", trial, re.MULTILINE)) - set(names)):
        raise FleetError(
            f"To remove {', '.join(names)}, apt would also change {', '.join(others)}, which gpufleet did not install. "
            "Settle that with apt yourself, then run the uninstall again."
        )
    host.must(*purge, *Apt.OPTIONS, *names, timeout=INSTALL_SECONDS, env=dict(Apt.ENV))


def _apt_needers(manager: PackageManager) -> dict[str, set[str]]:
    """For each package of which anything is on disk, those that depend on it, even as one of several choices."""
    fields = "${db:Status-Status}\t${Package}\t${Provides}\t${Depends},${Pre-Depends}\n"
    listing = manager.host.must("dpkg-query", "--show", f"--showformat={fields}")
    rows = [line.split("\t") for line in listing.splitlines() if not line.startswith("not-installed")]

    def names(text: str) -> list[str]:
        return re.findall(r"(?:^|[,|])\s*([^\s,|:(]+)", text)

    needers: dict[str, set[str]] = {row[1]: set() for row in rows}
    providers: dict[str, set[str]] = {}
    for _, package, provides, _ in rows:
        for name in (package, *names(provides)):
            providers.setdefault(name, set()).add(package)
    for status, package, _, depends in rows:
        for name in names(depends) if status != "config-files" else ():
            for provider in providers.get(name, ()):
                needers[provider].add(package)
    return needers


def _rpm_needers(manager: PackageManager, added: Collection[str]) -> dict[str, set[str]]:
    def needers(name: str) -> set[str]:
        complaints = manager.host.run("rpm", "--erase", "--test", name).err
        return set(re.findall(r"is needed by \(installed\) (\S+)-[^-\s]+-[^-\s]+$", complaints, re.MULTILINE))

    return {name: needers(name) for name in added if name in manager.installed}

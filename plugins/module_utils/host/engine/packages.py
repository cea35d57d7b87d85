"""The system's package manager: apt or dnf."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from ...base.errors import FleetError
from ...base.waiting import wait_until
from .distribution import read_distribution
from .manifest import Manifest
from .system import Host
from .systemd import unit_state

# A DKMS build runs inside the install.
INSTALL_SECONDS = 3600
LOCK_SECONDS = 600
# A driver's prebuilt modules can bring a kernel along, and that may be the running one by now.
_KERNEL = re.compile(r"linux-image-|linux-modules-(extra-)?[0-9]|kernel(-core|-modules.*)?$")
# gpufleet leaves these disabled, so one that is enabled is in the owner's use.
_SERVICES = {"openssh-server": ("ssh.service", "ssh.socket", "sshd.service"), "nftables": ("nftables.service",)}


class PackageManager:
    def __init__(self, host: Host) -> None:
        self.host = host

    @cached_property
    def installed(self) -> dict[str, str]:
        """The version of every package that is fully installed."""
        return self._query()

    def missing(self, wanted: Sequence[str]) -> list[str]:
        """Entries are `name` or `name=version`; a version without its `-revision` matches any revision.

        A version such as `580.*` matches a whole branch.
        """
        return [entry for entry in wanted if not self._has(*entry.split("=", 1))]

    def install(self, wanted: Sequence[str], manifest: Manifest) -> None:
        names = [*(entry.split("=")[0] for entry in wanted), *self._prepare(wanted)]
        manifest.keep_first("packages", {name: self.installed.get(name) for name in names})
        self._install(wanted)
        self.installed = self._query()
        if self.missing(wanted):
            absent = ", ".join(self.missing(wanted))
            raise FleetError(f"The package manager reported success, but {absent} is not installed. See its log.")

    def removable(self, added: Collection[str]) -> tuple[list[str], dict[str, str]]:
        """Those that can go, and for each that stays, what needs it."""
        needers = self._needers(added)
        for name in set(added) & _SERVICES.keys() & needers.keys():
            needers[name] |= {unit for unit in _SERVICES[name] if unit_state(self.host, unit).enablement == "enabled"}
        going = {name for name in added if name in needers and not _KERNEL.match(name)}
        kept: dict[str, str] = {}
        while needed := {name: min(needers[name] - going) for name in going if needers[name] - going}:
            kept.update(needed)
            going -= set(needed)
        return sorted(going), kept

    def remove(self, names: list[str]) -> None:
        raise NotImplementedError

    def _needers(self, added: Collection[str]) -> dict[str, set[str]]:
        raise NotImplementedError

    def _has(self, name: str, version: str = "") -> bool:
        found = self.installed.get(name)
        return found is not None and (not version or fnmatchcase(found, version) or found.startswith(f"{version}-"))

    def _query(self) -> dict[str, str]:
        raise NotImplementedError

    def _prepare(self, wanted: Sequence[str]) -> list[str]:
        """Get ready to install, and name what else would come along, where the manager tells."""
        return []

    def _install(self, wanted: Sequence[str]) -> None:
        raise NotImplementedError


class Apt(PackageManager):
    # needrestart would otherwise restart the owner's services.
    ENV = (("DEBIAN_FRONTEND", "noninteractive"), ("NEEDRESTART_SUSPEND", "1"))
    _INSTALL = ("apt-get", "install", "--yes", "--quiet", "--no-install-recommends", "--no-remove")
    OPTIONS = (f"-oDPkg::Lock::Timeout={LOCK_SECONDS}", "-oDPkg::Options::=--force-confold", "-oDPkg::Use-Pty=0")

    def _query(self) -> dict[str, str]:
        listing = self.host.run("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Version}\n").out
        rows = (line.split() for line in listing.splitlines())
        return {row[1]: row[2] for row in rows if len(row) == 3 and row[0] == "installed"}

    def finish_interrupted(self) -> None:
        if self.host.names("/var/lib/dpkg/updates") or self.host.run("dpkg", "--audit").out.strip():
            self._when_unlocked("dpkg", "--force-confold", "--configure", "--pending")

    def _prepare(self, wanted: Sequence[str]) -> list[str]:
        self.finish_interrupted()
        # One broken third-party source fails the update, yet the others have been read.
        update = self._when_unlocked("apt-get", "update", "--quiet")
        trial = self.host.run(*self._INSTALL, "--simulate", *self._arguments(wanted), timeout=300)
        if not trial.ok:
            complaints = "".join(f"\n{line}" for line in update.splitlines() if line.startswith(("E:", "W:")))
            raise FleetError(
                f"apt cannot install {', '.join(wanted)} without removing something, or cannot find it. "
                f"Check the machine's apt sources.\n{trial.tail()}{complaints}"
            )
        return re.findall(r"^Inst ([^\s:]+)", trial.out, re.MULTILINE)

    def _install(self, wanted: Sequence[str]) -> None:
        argv = (*self._INSTALL, *self.OPTIONS, *self._arguments(wanted))
        self.host.must(*argv, timeout=INSTALL_SECONDS, env=dict(self.ENV))

    def remove(self, names: list[str]) -> None:
        self.finish_interrupted()
        purge = ("apt-get", "purge", "--yes", "--quiet", "--no-auto-remove")
        trial = self.host.must(*purge, "--simulate", *names, timeout=300)
        if others := sorted(set(re.findall(r"^(?:Purg|Remv|Inst) ([^\s:]+)", trial, re.MULTILINE)) - set(names)):
            raise FleetError(
                f"To remove {', '.join(names)}, apt would also change {', '.join(others)}, which gpufleet did not "
                "install. Settle that with apt yourself, then run the uninstall again."
            )
        self.host.must(*purge, *self.OPTIONS, *names, timeout=INSTALL_SECONDS, env=dict(self.ENV))

    def _needers(self, added: Collection[str]) -> dict[str, set[str]]:
        """For each package of which anything is on disk, those that depend on it, even as one of several choices."""
        fields = "${db:Status-Status}\t${Package}\t${Provides}\t${Depends},${Pre-Depends}\n"
        listing = self.host.must("dpkg-query", "--show", f"--showformat={fields}")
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

    def _when_unlocked(self, *argv: str) -> str:
        """Run a command that gives up at once on apt's locks, and return its complaints."""
        errors = ""

        def ran() -> bool:
            nonlocal errors
            errors = self.host.run(*argv, timeout=INSTALL_SECONDS, env=dict(self.ENV)).err
            return not re.search("Could not get lock|locked by another process", errors)

        wait_until(ran, LOCK_SECONDS, interval=2)
        return errors

    @staticmethod
    def _arguments(wanted: Sequence[str]) -> list[str]:
        return [f"{entry}-*" if "=" in entry and "-" not in entry.split("=")[1] else entry for entry in wanted]


class Dnf(PackageManager):
    def _query(self) -> dict[str, str]:
        listing = self.host.run("rpm", "--query", "--all", "--queryformat=%{NAME} %{VERSION}-%{RELEASE}\n").out
        return dict(line.split(" ", 1) for line in listing.splitlines() if " " in line)

    def _install(self, wanted: Sequence[str]) -> None:
        names = (entry.replace("=", "-") for entry in wanted)
        self.host.must("dnf", "install", "--assumeyes", "--setopt=install_weak_deps=0", *names, timeout=INSTALL_SECONDS)

    def remove(self, names: list[str]) -> None:
        self.host.must("dnf", "remove", "--assumeyes", "--noautoremove", *names, timeout=INSTALL_SECONDS)

    def _needers(self, added: Collection[str]) -> dict[str, set[str]]:
        def needers(name: str) -> set[str]:
            complaints = self.host.run("rpm", "--erase", "--test", name).err
            return set(re.findall(r"is needed by \(installed\) (\S+)-[^-\s]+-[^-\s]+$", complaints, re.MULTILINE))

        return {name: needers(name) for name in added if name in self.installed}


def package_manager(host: Host) -> PackageManager:
    return Dnf(host) if read_distribution(host).family == "rhel" else Apt(host)

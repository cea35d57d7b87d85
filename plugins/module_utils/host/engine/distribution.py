"""Which Linux this is, and whether gpufleet supports it."""

import os
import re
from dataclasses import dataclass

from ...base.errors import Problem
from .system import Host

SUPPORTED = "Debian 12 or 13, Ubuntu 22.04 to 26.04, a RHEL-like 9 or 10, or a derivative of these"
# The oldest and the newest release whose packages gpufleet knows.
_KNOWN = {"debian": ((12,), (13,)), "ubuntu": ((22, 4), (26, 4)), "rhel": ((9,), (10,))}
_CODENAMES = {
    "debian": {"buster": "10", "bullseye": "11", "bookworm": "12", "trixie": "13"},
    "ubuntu": {"bionic": "18.04", "focal": "20.04", "jammy": "22.04", "noble": "24.04", "oracular": "24.10",
               "plucky": "25.04", "questing": "25.10", "resolute": "26.04"},
}  # fmt: skip


@dataclass(frozen=True)
class Distribution:
    """Empty text means unknown. A derivative has its own `id` and `version`, and the `codename` of its base."""

    id: str
    version: str
    codename: str = ""
    like: tuple[str, ...] = ()
    machine: str = ""
    kernel: str = ""

    @property
    def family(self) -> str:
        """`debian`, `ubuntu` or `rhel`, also for a derivative. Empty for a system whose packages are not known."""
        base, release = self._base
        return base if base and _KNOWN[base][0] <= release[: len(_KNOWN[base][1])] <= _KNOWN[base][1] else ""

    @property
    def release(self) -> tuple[int, ...]:
        """A derivative's is that of its base."""
        return self._base[1]

    @property
    def derives_from(self) -> str:
        """Such as `ubuntu 22.04`. Empty for a system that is no derivative of one that is known."""
        base, release = self._base
        if base == "rhel":
            return f"rhel {release[0]}" if self.family and self.id != base else ""
        return f"{base} {_CODENAMES[base][self.codename]}" if base not in ("", self.id) else ""

    @property
    def is_foreign(self) -> bool:
        """Such a system must bring a working driver."""
        return bool(self.id) and not self.family

    @property
    def has_apt(self) -> bool:
        return bool({"debian", "ubuntu"} & {self.id, *self.like})

    @property
    def _base(self) -> tuple[str, tuple[int, ...]]:
        base, version = "", self.version
        if self.id in _CODENAMES:
            base = self.id
        elif self.has_apt:
            found = ((name, known[self.codename]) for name, known in _CODENAMES.items() if self.codename in known)
            base, version = next(found, ("", version))
        elif self.id in ("rhel", "ol") or "rhel" in self.like:
            base = "rhel"
        return base, tuple(int(number) for number in re.findall(r"[0-9]+", version))

    @property
    def architecture(self) -> str:
        """As Debian and Go spell it."""
        return {"x86_64": "amd64", "aarch64": "arm64"}.get(self.machine, self.machine)

    def problems(self) -> list[Problem]:
        base, release = self._base
        found = []
        if not self.id or (base and release and release < _KNOWN[base][0]):
            name = f"{self.id} {self.version}".strip() or "unknown (/etc/os-release names none)"
            name += f", which is based on {self.derives_from}" * bool(self.derives_from)
            found.append(Problem("unsupported_system", f"The system is {name}.", f"Install {SUPPORTED}."))
        if self.machine and self.architecture not in ("amd64", "arm64"):
            fix = "Use an x86_64 or arm64 machine."
            found.append(Problem("unsupported_architecture", f"The processor is {self.machine}.", fix))
        return found


def read_distribution(host: Host) -> Distribution:
    fields = {}
    for line in (host.read("/etc/os-release") or host.read("/usr/lib/os-release") or "").splitlines():
        key, _, value = line.partition("=")
        fields[key.strip()] = value.strip().strip("\"'").lower()
    live = os.uname() if host.root == host.root.parent else None
    return Distribution(
        id=fields.get("ID", ""),
        version=fields.get("VERSION_ID", ""),
        codename=_codename(host, fields),
        like=tuple(fields.get("ID_LIKE", "").split()),
        machine=live.machine if live else host.read("/proc/sys/kernel/arch") or "",
        kernel=live.release if live else host.read("/proc/sys/kernel/osrelease") or "",
    )


def _codename(host: Host, fields: dict[str, str]) -> str:
    own = fields.get("UBUNTU_CODENAME") or fields.get("DEBIAN_CODENAME") or fields.get("VERSION_CODENAME", "")
    if fields.get("ID_LIKE") != "debian" or any(own in known for known in _CODENAMES.values()):
        return own
    # One that follows Debian's testing has no number there.
    major = (host.read("/etc/debian_version") or "").partition(".")[0]
    return next((name for name, number in _CODENAMES["debian"].items() if number == major), own)

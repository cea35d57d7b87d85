"""Which Linux this is, and whether gpufleet supports it."""

import os
import re
from dataclasses import dataclass

from ...base.errors import Problem
from .system import Host

SUPPORTED = "Debian 12 or 13, Ubuntu 22.04 to 26.04, or a RHEL-like 9 or 10"


@dataclass(frozen=True)
class Distribution:
    """Empty text means unknown."""

    id: str
    version: str
    codename: str = ""
    like: tuple[str, ...] = ()
    machine: str = ""
    kernel: str = ""

    @property
    def family(self) -> str:
        """`debian`, `ubuntu`, `rhel`, or empty for anything else."""
        if self.id in ("debian", "ubuntu"):
            return self.id
        return "rhel" if self.id in ("rhel", "ol") or "rhel" in self.like else ""

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(number) for number in re.findall(r"[0-9]+", self.version))

    @property
    def architecture(self) -> str:
        """As Debian and Go spell it."""
        return {"x86_64": "amd64", "aarch64": "arm64"}.get(self.machine, self.machine)

    def problems(self) -> list[Problem]:
        known = {
            "debian": self.release[:1] in ((12,), (13,)),
            "ubuntu": (22, 4) <= self.release[:2] <= (26, 4),
            "rhel": self.release[:1] in ((9,), (10,)),
        }
        found = []
        if not known.get(self.family):
            name = f"{self.id} {self.version}".strip() or "unknown (/etc/os-release names none)"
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
        codename=fields.get("VERSION_CODENAME", ""),
        like=tuple(fields.get("ID_LIKE", "").split()),
        machine=live.machine if live else host.read("/proc/sys/kernel/arch") or "",
        kernel=live.release if live else host.read("/proc/sys/kernel/osrelease") or "",
    )

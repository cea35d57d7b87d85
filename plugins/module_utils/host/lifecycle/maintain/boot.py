"""Whether a machine needs a reboot, and whether it would come back with its driver."""

from __future__ import annotations

from pathlib import PurePath

from ....base.errors import Problem
from ...components.boot import next_kernel
from ...components.driver import kernel
from ...engine.distribution import read_distribution
from ...engine.system import Host
from ...hardware import driver_state, secure_boot

MARK = "/run/reboot-required"


def other_kernel(host: Host) -> str:
    """The one that a reboot would most likely bring. Empty if that is the running one."""
    running = read_distribution(host).kernel
    return "" if (release := next_kernel.possible(host, running)[0]) == running else release


def reboot_cause(host: Host, in_vain: str = "") -> str:
    """Empty if there is none. `in_vain` is a kernel that an earlier reboot has not brought."""
    if (release := other_kernel(host)) and release != in_vain:
        return f"kernel {release} is not running yet"
    if driver_state.mismatch(host):
        return "the loaded driver is not the installed one"
    if host.exists(MARK):
        return f"{MARK} is there"
    if read_distribution(host).family == "rhel":
        asked = host.run("dnf", "needs-restarting", "--reboothint", timeout=300)
        return "dnf asks for it" if asked.code == 1 and "Reboot is required" in asked.out else ""
    return ""


def obstacle(host: Host) -> Problem | None:
    """For a machine that needs NVIDIA's driver."""
    system = read_distribution(host)
    for release in next_kernel.possible(host, system.kernel):
        if fault := _fault(host, release):
            build = f"Install its headers and run `dkms autoinstall -k {release}`, or install its prebuilt module"
            other = "" if release == system.kernel else f", or remove that kernel or have {system.kernel} boot"
            message = f"Kernel {release} would boot next, and {fault}, so any reboot would lose the cards."
            return Problem("kernel_without_driver", message, f"{build}{other}.")
    return None


def _fault(host: Host, release: str) -> str:
    file = kernel.module_file(host, release)
    if not (file and host.exists(file)):
        return "has no NVIDIA module"

    def field(name: str) -> str | None:
        asked = host.run("modinfo", "-k", release, "--field", name, PurePath(file).name.partition(".")[0])
        return asked.out.strip() if asked.ok else None

    version, libraries = field("version"), driver_state.library_versions(host)
    if version and libraries and version not in libraries:
        return f"has NVIDIA's module {version}, while the libraries are {libraries[0]}"
    if secure_boot.demands_signatures(host) and field("signer") == "":
        return "its NVIDIA module is not signed for Secure Boot"
    return ""

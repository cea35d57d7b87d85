"""DKMS builds that are known to fail, and the reason when another does.

A failed build leaves its package half configured, and every later run of apt then tries it again.
"""

import re

from ....base.errors import FleetError
from ...engine.distribution import Distribution
from ...engine.system import Host
from .kernel import MODULES
from .offers import Offer
from .settings import DISTRIBUTION

# Stable kernels gave pci_resize_resource() this fourth argument, 6.12 in 6.12.97. These packages still pass three.
_NEW_ARGUMENT = re.compile(r"pci_resize_resource\([^)]*exclude_bars")
_OUTDATED_PACKAGES = ("535.261.03-1", "550.163.01-2", "550.163.01-4~bpo13+1")
_DKMS = "/var/lib/dkms"


def doubtful(system: Distribution, offer: Offer, release: str) -> bool:
    """Debian 13's driver with Debian 13's kernels. An early one is no better: its next upgrade has the change."""
    return system.family == "debian" and offer.source == DISTRIBUTION and "+deb13" in release


def refuse_known_failure(host: Host, package: str) -> None:
    """Judges by the installed headers and by apt's candidate, so a mended package passes."""
    changed = [
        release
        for release in host.names(MODULES)
        for tree in ("source", "build")
        if _NEW_ARGUMENT.search(host.read(f"{MODULES}/{release}/{tree}/include/linux/pci.h") or "")
    ]
    if not changed:
        return
    host.run("apt-get", "update", "--quiet", timeout=600)
    candidate = re.search(r"Candidate: (\S+)", host.run("apt-cache", "policy", package).out)
    if candidate and candidate[1] in _OUTDATED_PACKAGES:
        raise FleetError(
            f"Debian's {package} {candidate[1]} does not build for kernel {changed[-1]}, so it was not installed. "
            "Set nvidia_driver_source=nvidia. If that has no branch for the card, install driver 580 from NVIDIA's "
            ".run file, which is then kept."
        )


def explain_failure(host: Host, package: str, complaint: str) -> str:
    """Advice for a failed install, or nothing if DKMS was not the cause."""
    log = re.search(rf"{_DKMS}/\S+/make\.log", complaint)
    if not log:
        return ""
    error = re.search(r"[^/\n]*\berror: .*", host.read(log[0]) or "")
    return (
        f"DKMS could not build the driver for this kernel{f' ({error[0][:200]})' if error else ''}. Remove the "
        f"package {package}, then run again with a newer nvidia_driver_branch or with nvidia_driver_source=nvidia."
    )

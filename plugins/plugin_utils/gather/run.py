"""One run: every artifact, and then the variables that point at them."""

from typing import Any

import yaml

from . import chart, nvidia, releases, wheels
from .folder import Folder, Report
from .request import Request

VARIABLES, IMAGES = "variables.yml", "images.txt"
_HEADER = "# Written by `gpufleet fleet gather`. Its next run undoes any edit.\n"
# These chose what was gathered, so an install must have them too. The driver's may differ from host to host.
_CHOICES = (
    *("gpufleet_k3s_version", "k3s_version", "kubevirt_version", "kubevirt_sha256", "gpu_operator_version"),
    "nvidia_driver_toolkit_version",
)
_SYSTEM_PACKAGES = (
    "The distribution's own packages are not gathered: python3-venv, kernel headers, DKMS, a compiler, the "
    "distribution's driver and the like. Give the hosts a mirror of their distribution."
)
_RPMS = "RHEL-likes also need mirrors of EPEL and, under SELinux, of k3s' policy: see k3s_selinux_mirror."


def gather(folder: Folder, request: Request) -> dict[str, Any]:
    report = Report(notes=[_SYSTEM_PACKAGES])
    if any(system.distribution.family == "rhel" for system in request.systems):
        report.notes.append(_RPMS)
    with folder.claimed():
        releases.gather_k3s(folder, request, report)
        releases.gather_python(folder, request, report)
        if request.kubevirt:
            releases.gather_kubevirt(folder, request, request.kubevirt, report)
        else:
            report.variables["gpufleet_kubevirt"] = False
        if request.chart:
            chart.gather_chart(folder, request, request.chart, report)
        wheels.gather_wheels(folder, request, report)
        nvidia.gather_toolkit(folder, request, report)
        nvidia.gather_driver(folder, request, report)
        report.variables.update({name: request.given[name] for name in _CHOICES if name in request.given})
        folder.write(IMAGES, "".join(f"{image}\n" for image in sorted(report.images)).encode())
        folder.write(VARIABLES, (_HEADER + yaml.safe_dump(report.variables, explicit_start=True, width=1000)).encode())
    return {
        "folder": str(folder.root),
        "dry_run": folder.dry_run,
        "files": sorted(folder.files),
        "changed": folder.changed,
        "variables_file": str(folder.root / VARIABLES),
        "variables": report.variables,
        "images": sorted(report.images),
        "notes": list(dict.fromkeys(report.notes)),
    }

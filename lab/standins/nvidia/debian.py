"""Stand-ins for Debian's packages, with the names, versions, components and relations of the real index."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lab import aptrepo
from lab.aptrepo import Package, Symlink
from lab.guest.cards.commands.kmod import TOOLS
from lab.guest.cards.launch import script
from lab.standins.nvidia import desktop, parts
from lab.standins.nvidia.parts import Binaries, shell


@dataclass(frozen=True)
class Edition:
    """The versions in one release."""

    driver: str
    revision: int
    support: str
    modprobe: str
    kernel: str
    dkms: str

    @property
    def version(self) -> str:
        return f"{self.driver}-{self.revision}"

    @property
    def branch(self) -> str:
        return self.driver.partition(".")[0]


EDITIONS = {
    12: Edition("535.261.03", 1, "20220217+3~deb12u1", "535.161.07-1~deb12u1", "6.1.176-1", "3.0.10-8+deb12u1"),
    13: Edition("550.163.01", 2, "20240109+1", "570.133.07-1", "6.12.117-1", "3.2.2-1~deb13u1"),
}

# What an installed Debian already has, by package.
BASE_TOOLS = {
    ("kmod", "34.2-2"): {f"usr/sbin/{tool}": script("kmod", tool) for tool in TOOLS},
    ("mokutil", "0.7.2-1"): {"usr/bin/mokutil": script("mokutil")},
    ("initramfs-tools", "0.148.4"): {"usr/sbin/update-initramfs": script("update_initramfs")},
}

# Debian does this with update-alternatives, which prefers the proprietary flavour when both are installed.
SELECT_FLAVOUR = shell(
    "rm -f /etc/modprobe.d/nvidia.conf /etc/modprobe.d/nvidia-blacklists-nouveau.conf /etc/modules-load.d/nvidia.conf",
    "mkdir -p /etc/modprobe.d /etc/modules-load.d",
    "for folder in /etc/nvidia/current-open /etc/nvidia/current; do",
    '  [ -e "$folder/nvidia-modprobe.conf" ] || continue',
    '  ln -sf "$folder/nvidia-modprobe.conf" /etc/modprobe.d/nvidia.conf',
    '  ln -sf "$folder/nvidia-blacklists-nouveau.conf" /etc/modprobe.d/',
    '  ln -sf "$folder/nvidia-load.conf" /etc/modules-load.d/nvidia.conf',
    "done",
    parts.REBUILD_INITRAMFS,
)


def packages(work: Path, edition: Edition) -> dict[str, list[Package]]:
    """The packages of each component."""
    native = partial(Package, architecture=aptrepo.architecture())
    return {
        "main": _kernel_tools(edition),
        "contrib": [
            *_flavour(edition, open_modules=True),
            parts.persistenced(edition.driver, "libnvidia-cfg1"),
            native("nvidia-modprobe", edition.modprobe, {"usr/bin/nvidia-modprobe": script("nvidia_modprobe")}),
            *(native(f"nvidia-{name}", edition.support) for name in ("kernel-common", "installer-cleanup", "support")),
            desktop.EGL_GBM,
        ],
        "non-free": [
            *_flavour(edition, open_modules=False),
            *_user_space(edition, work, Binaries.build(work, edition.driver)),
        ],
        "non-free-firmware": [
            native("firmware-nvidia-gsp", edition.version, provides=[f"firmware-nvidia-gsp-{edition.driver}"])
        ],
    }


def _kernel_tools(edition: Edition) -> list[Package]:
    return [
        *(Package(name, version, files) for (name, version), files in BASE_TOOLS.items()),
        Package("dkms", edition.dkms, {"usr/sbin/dkms": script("dkms"), "etc/dkms/framework.conf": ""}),
        *headers(os.uname().release, aptrepo.architecture(), edition),
    ]


def headers(release: str, flavour: str, edition: Edition) -> list[Package]:
    """Those of one kernel, and the package that follows its flavour."""
    name, architecture = f"linux-headers-{release}".lower().replace("_", "-"), aptrepo.architecture()
    return [
        Package(
            name,
            edition.kernel,
            {f"usr/src/{name}/Makefile": "", f"usr/lib/modules/{release}/build": Symlink(f"/usr/src/{name}")},
            scripts={"postinst": shell("if command -v dkms >/dev/null; then dkms autoinstall; fi")},
            architecture=architecture,
        ),
        Package(
            f"linux-headers-{flavour}",
            edition.kernel,
            depends=[f"{name} (= {edition.kernel})"],
            provides=["linux-headers-generic"],
            architecture=architecture,
        ),
    ]


def _flavour(edition: Edition, open_modules: bool) -> list[Package]:
    prefix = "nvidia-open-kernel" if open_modules else "nvidia-kernel"
    folder = "current-open" if open_modules else "current"
    module = f"nvidia-{folder}"
    rules = [
        f"install nvidia modprobe -i {module} $CMDLINE_OPTS",
        *(
            f"install nvidia-{part} modprobe {needed} ; modprobe -i {module}-{part} $CMDLINE_OPTS"
            for part, needed in (("modeset", "nvidia"), ("drm", "nvidia-modeset"), ("uvm", "nvidia"))
        ),
        "remove nvidia modprobe -r -i nvidia-drm nvidia-modeset nvidia-uvm nvidia",
        "remove nvidia-modeset modprobe -r -i nvidia-drm nvidia-modeset",
    ]
    support = Package(
        f"{prefix}-support",
        edition.version,
        files={
            f"etc/nvidia/{folder}/nvidia-modprobe.conf": "\n".join([*rules, ""]),
            f"etc/nvidia/{folder}/nvidia-blacklists-nouveau.conf": parts.BLACKLIST,
            f"etc/nvidia/{folder}/nvidia-load.conf": "nvidia-drm\n",
        },
        depends=[
            f"nvidia-alternative (= {edition.version})",
            "nvidia-kernel-common",
            f"nvidia-modprobe (>= {edition.branch})",
        ],
        provides=[f"{prefix}-support--v1", "nvidia-kernel-support-any"],
        scripts={"postinst": SELECT_FLAVOUR, "postrm": SELECT_FLAVOUR},
        architecture=aptrepo.architecture(),
    )
    source = Package(
        f"{prefix}-dkms",
        edition.version,
        files=parts.dkms_source(module, edition.driver, open_modules),
        depends=[f"firmware-nvidia-gsp-{edition.driver}", f"{prefix}-support--v1", "dkms (>= 3.0.3)"],
        recommends=[] if open_modules else [f"nvidia-driver (>= {edition.driver}) | libcuda1 (>= {edition.driver})"],
        provides=[f"{prefix}-{edition.driver}", f"{prefix}-dkms-any (= {edition.driver})"],
        scripts=parts.dkms_scripts(module, edition.driver),
        fields={"Pre-Depends": "nvidia-installer-cleanup"},
        architecture=aptrepo.architecture(),
    )
    return [support, source]


def _user_space(edition: Edition, work: Path, binaries: Binaries) -> list[Package]:
    native = partial(Package, version=edition.version, architecture=aptrepo.architecture())
    alternative, persistenced = (
        f"nvidia-alternative (= {edition.version})",
        f"nvidia-persistenced (>= {edition.branch})",
    )
    built = (f"{prefix}-{edition.driver}" for prefix in ("nvidia-kernel", "nvidia-open-kernel"))
    any_module = " | ".join([f"nvidia-kernel-dkms (= {edition.version})", *built])
    empty = ("nvidia-driver-bin", "nvidia-vdpau-driver")
    return [
        native("nvidia-alternative"),
        *(native(name, depends=[alternative]) for name in ("libnvidia-cfg1", *empty)),
        *desktop.libraries(work, edition.version, "nvidia/current/", [alternative]),
        native("nvidia-suspend-common", files=desktop.SLEEP_FILES, scripts=desktop.SLEEP_SCRIPTS),
        native(
            "libnvidia-ml1",
            files=binaries.library_files(binaries.nvml, "nvidia/current/"),
            depends=[alternative],
            scripts=parts.LDCONFIG,
        ),
        native(
            "libcuda1",
            files=binaries.library_files(binaries.cuda, "nvidia/current/"),
            depends=["nvidia-support", alternative],
            recommends=[any_module, "nvidia-smi", f"libnvidia-cfg1 (= {edition.version})", persistenced],
            scripts=parts.LDCONFIG,
        ),
        native("nvidia-cuda-mps", files={"usr/bin/nvidia-cuda-mps-control": script("mps_control")}),
        native(
            "nvidia-smi",
            files={
                "usr/lib/nvidia/current/nvidia-smi": binaries.smi,
                "usr/bin/nvidia-smi": Symlink("../lib/nvidia/current/nvidia-smi"),
            },
            depends=[alternative, f"libnvidia-ml1 (= {edition.version})"],
            recommends=[any_module],
        ),
        native(
            "nvidia-driver",
            depends=[
                *(f"{name} (= {edition.version})" for name in (*empty, *desktop.OF_DRIVER)),
                alternative,
                any_module,
                "nvidia-support",
            ],
            recommends=[f"libnvidia-cfg1 (= {edition.version})", persistenced],
        ),
    ]

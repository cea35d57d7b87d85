"""Stand-ins for Debian 13's packages, with the names, versions, components and relations of the real index."""

import os
from functools import partial
from pathlib import Path

from lab import aptrepo
from lab.aptrepo import Package, Symlink
from lab.guest.cards.commands.kmod import TOOLS
from lab.guest.cards.launch import script
from lab.standins.nvidia import parts
from lab.standins.nvidia.parts import Binaries, shell

DRIVER = "550.163.01"
VERSION = f"{DRIVER}-2"
SUPPORT_VERSION = "20240109+1"
KERNEL_VERSION = "6.12.117-1"
ANY_MODULE = f"nvidia-kernel-dkms (= {VERSION}) | nvidia-kernel-{DRIVER} | nvidia-open-kernel-{DRIVER}"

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


def packages(work: Path) -> dict[str, list[Package]]:
    """The packages of each component."""
    native = partial(Package, architecture=aptrepo.architecture())
    return {
        "main": _kernel_tools(),
        "contrib": [
            *_flavour(open_modules=True),
            parts.persistenced(DRIVER, "libnvidia-cfg1"),
            native("nvidia-modprobe", "570.133.07-1", {"usr/bin/nvidia-modprobe": script("nvidia_modprobe")}),
            *(native(f"nvidia-{name}", SUPPORT_VERSION) for name in ("kernel-common", "installer-cleanup", "support")),
        ],
        "non-free": [*_flavour(open_modules=False), *_user_space(Binaries.build(work, DRIVER))],
        "non-free-firmware": [native("firmware-nvidia-gsp", VERSION, provides=[f"firmware-nvidia-gsp-{DRIVER}"])],
    }


def _kernel_tools() -> list[Package]:
    release, architecture = os.uname().release, aptrepo.architecture()
    headers = f"linux-headers-{release}".lower().replace("_", "-")
    return [
        *(Package(name, version, files) for (name, version), files in BASE_TOOLS.items()),
        Package("dkms", "3.2.2-1~deb13u1", {"usr/sbin/dkms": script("dkms"), "etc/dkms/framework.conf": ""}),
        Package(
            headers,
            KERNEL_VERSION,
            {f"usr/src/{headers}/Makefile": "", f"usr/lib/modules/{release}/build": Symlink(f"/usr/src/{headers}")},
            scripts={"postinst": shell("if command -v dkms >/dev/null; then dkms autoinstall; fi")},
            architecture=architecture,
        ),
        Package(
            f"linux-headers-{architecture}",
            KERNEL_VERSION,
            depends=[f"{headers} (= {KERNEL_VERSION})"],
            provides=["linux-headers-generic"],
            architecture=architecture,
        ),
    ]


def _flavour(open_modules: bool) -> list[Package]:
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
        VERSION,
        files={
            f"etc/nvidia/{folder}/nvidia-modprobe.conf": "\n".join([*rules, ""]),
            f"etc/nvidia/{folder}/nvidia-blacklists-nouveau.conf": parts.BLACKLIST,
            f"etc/nvidia/{folder}/nvidia-load.conf": "nvidia-drm\n",
        },
        depends=[f"nvidia-alternative (= {VERSION})", "nvidia-kernel-common", "nvidia-modprobe (>= 550)"],
        provides=[f"{prefix}-support--v1", "nvidia-kernel-support-any"],
        scripts={"postinst": SELECT_FLAVOUR, "postrm": SELECT_FLAVOUR},
        architecture=aptrepo.architecture(),
    )
    source = Package(
        f"{prefix}-dkms",
        VERSION,
        files=parts.dkms_source(module, DRIVER, open_modules),
        depends=[f"firmware-nvidia-gsp-{DRIVER}", f"{prefix}-support--v1", "dkms (>= 3.0.11)"],
        recommends=[] if open_modules else [f"nvidia-driver (>= {DRIVER}) | libcuda1 (>= {DRIVER})"],
        provides=[f"{prefix}-{DRIVER}", f"{prefix}-dkms-any (= {DRIVER})"],
        scripts=parts.dkms_scripts(module, DRIVER),
        fields={"Pre-Depends": "nvidia-installer-cleanup"},
        architecture=aptrepo.architecture(),
    )
    return [support, source]


def _user_space(binaries: Binaries) -> list[Package]:
    native = partial(Package, version=VERSION, architecture=aptrepo.architecture())
    alternative, persistenced = f"nvidia-alternative (= {VERSION})", "nvidia-persistenced (>= 550)"
    desktop = ("nvidia-driver-libs", "nvidia-driver-bin", "xserver-xorg-video-nvidia", "nvidia-vdpau-driver")
    return [
        native("nvidia-alternative"),
        *(native(name, depends=[alternative]) for name in ("libnvidia-cfg1", *desktop)),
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
            recommends=[ANY_MODULE, "nvidia-smi", f"libnvidia-cfg1 (= {VERSION})", persistenced],
            scripts=parts.LDCONFIG,
        ),
        native(
            "nvidia-smi",
            files={
                "usr/lib/nvidia/current/nvidia-smi": binaries.smi,
                "usr/bin/nvidia-smi": Symlink("../lib/nvidia/current/nvidia-smi"),
            },
            depends=[alternative, f"libnvidia-ml1 (= {VERSION})"],
            recommends=[ANY_MODULE],
        ),
        native(
            "nvidia-driver",
            depends=[*(f"{name} (= {VERSION})" for name in desktop), alternative, ANY_MODULE, "nvidia-support"],
            recommends=[f"libnvidia-cfg1 (= {VERSION})", persistenced],
        ),
    ]

"""A stand-in for the container toolkit's repository."""

from functools import partial
from pathlib import Path

from lab import aptrepo
from lab.aptrepo import Package
from lab.guest.cards.commands import nvidia_ctk
from lab.guest.cards.launch import script
from lab.standins.nvidia import parts
from lab.system import write

# The pinned one, the last with a known escape, and the last that makes no device nodes for a present-day driver.
VERSIONS = (nvidia_ctk.VERSION, "1.19.0", "1.14.5")
CONFIG_PATH = "etc/nvidia-container-runtime/config.toml"

CONFIG = """\
#accept-nvidia-visible-devices-envvar-when-unprivileged = true
disable-require = false

[nvidia-container-runtime]
log-level = "info"
mode = "auto"
runtimes = ["runc", "crun"]

[nvidia-container-runtime.modes.cdi]
annotation-prefixes = ["cdi.k8s.io/"]
default-kind = "nvidia.com/gpu"
spec-dirs = ["/etc/cdi", "/var/run/cdi"]
"""

REFRESH_SERVICE = """\
[Unit]
Description=Refresh NVIDIA CDI specification file
ConditionPathExists=/usr/bin/nvidia-smi
StartLimitBurst=5
StartLimitIntervalSec=10s

[Service]
Type=oneshot
Environment=NVIDIA_CTK_CDI_OUTPUT_FILE_PATH=/var/run/cdi/nvidia.yaml
EnvironmentFile=-/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env
ExecCondition=/usr/bin/grep -qE "/nvidia(-current)?[.]ko" /lib/modules/%v/modules.dep
ExecStart=/usr/bin/nvidia-smi -L
ExecStart=/usr/bin/nvidia-ctk cdi generate
Restart=on-failure
RestartSec=1s

[Install]
WantedBy=multi-user.target
"""

REFRESH_PATH = """\
[Path]
PathChanged=/lib/modules/%v/modules.dep
PathChanged=/usr/bin/nvidia-ctk

[Install]
WantedBy=multi-user.target
"""


def publish(top: Path) -> None:
    folder = top / "stable/deb" / aptrepo.architecture()
    built = [aptrepo.build(package, folder) for release in VERSIONS for package in _packages(release)]
    aptrepo.publish(built, folder, fields={"Origin": "NVIDIA"})
    write(top / "gpgkey", aptrepo.key().armored)
    write(
        folder.parent / "nvidia-container-toolkit.list",
        "deb https://nvidia.github.io/libnvidia-container/stable/deb/$(ARCH) /\n",
    )


def _packages(release: str) -> list[Package]:
    version = f"{release}-1"
    hook = f"""# The stand-in libraries need no linker cache.
[ "$1" != --version ] || echo 'NVIDIA CDI Hook version {release}'"""
    native = partial(Package, version=version, architecture=aptrepo.architecture())
    return [
        native(
            "nvidia-container-toolkit-base",
            files={
                "usr/bin/nvidia-ctk": script("nvidia_ctk"),
                str(nvidia_ctk.VERSION_FILE.relative_to("/")): release,
                "usr/bin/nvidia-container-runtime": script("nvidia_container_runtime"),
                "usr/bin/nvidia-cdi-hook": parts.shell(hook),
                CONFIG_PATH: CONFIG,
                "usr/lib/systemd/system/nvidia-cdi-refresh.service": REFRESH_SERVICE,
                "usr/lib/systemd/system/nvidia-cdi-refresh.path": REFRESH_PATH,
            },
            conffiles=[CONFIG_PATH],
            scripts=parts.service_scripts("nvidia-cdi-refresh.path", "nvidia-cdi-refresh.service"),
        ),
        native("libnvidia-container1"),
        native("libnvidia-container-tools", depends=[f"libnvidia-container1 (= {version})"]),
        native(
            "nvidia-container-toolkit",
            depends=[f"nvidia-container-toolkit-base (= {version})", f"libnvidia-container-tools (= {version})"],
        ),
    ]

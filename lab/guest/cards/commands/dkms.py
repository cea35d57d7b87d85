"""dkms, for the running kernel. A build needs the kernel's headers, and signs with the host's own key."""

import argparse
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lab.guest.cards import modules, mok
from lab.guest.cards.machine import Machine
from lab.guest.cards.modules import Module, canonical

NO_HEADERS = 21
NO_SUCH_MODULE = 2
DEPENDS = {"nvidia_modeset": "nvidia", "nvidia_uvm": "nvidia", "nvidia_drm": "nvidia_modeset"}


@dataclass(frozen=True)
class Source:
    machine: Machine
    name: str
    version: str

    @property
    def folder(self) -> Path:
        return self.machine.root / f"usr/src/{self.name}-{self.version}"

    @property
    def record(self) -> Path:
        return self.machine.root / "var/lib/dkms" / self.name / self.version

    @property
    def installed(self) -> bool:
        return (self.record / self.machine.release).exists()

    def files(self) -> dict[str, Path]:
        """Each module's own name, and the file that it is installed as."""
        settings = _settings(self.folder / "dkms.conf")
        return {
            canonical(name): self.machine.modules_folder / f"updates/dkms/{settings[key.replace('BUILT', 'DEST')]}.ko"
            for key, name in settings.items()
            if key.startswith("BUILT_MODULE_NAME")
        }


def main(arguments: list[str]) -> int:
    return dkms(Machine(), arguments)


def dkms(machine: Machine, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("dkms")
    parser.add_argument("action", choices=["status", "add", "install", "autoinstall", "remove", "generate_mok"])
    parser.add_argument("module", nargs="?", default="")
    parser.add_argument("-m", default="")
    parser.add_argument("-v", default="")
    parser.add_argument("-k", "--kernelver", default=machine.release)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--force", action="store_true")
    options = parser.parse_intermixed_args(arguments)
    name, _, version = (options.module or options.m).partition("/")
    version = version or options.v
    added = [Source(machine, path.parent.name, path.name) for path in sorted(machine.root.glob("var/lib/dkms/*/*"))]

    if options.action == "generate_mok":
        _certificate(machine)
    elif options.action == "status":
        for source in added:
            if name in ("", source.name) and version in ("", source.version):
                built = source.installed and options.kernelver == machine.release
                print(
                    f"{source.name}/{source.version}" + (f", {machine.release}, x86_64: installed" * built or ": added")
                )
    elif options.action == "autoinstall":
        return max((_install(source, options.kernelver) for source in added if not source.installed), default=0)
    else:
        return _act(Source(machine, name, version), options.action, options.kernelver, options.force)
    return 0


def _act(source: Source, action: str, release: str, force: bool) -> int:
    if not source.folder.exists():
        print(
            f"Error! Could not find module source directory.\nDirectory: {source.folder} does not exist.",
            file=sys.stderr,
        )
        return NO_SUCH_MODULE
    if action == "remove":
        for path in source.files().values() if source.installed else ():
            path.unlink(missing_ok=True)
        shutil.rmtree(source.record, ignore_errors=True)
        modules.depmod(source.machine)
        return 0
    source.record.mkdir(parents=True, exist_ok=True)
    return _install(source, release) if action == "install" and (force or not source.installed) else 0


def _install(source: Source, release: str) -> int:
    machine = source.machine
    if release != machine.release or not (machine.modules_folder / "build").exists():
        print(
            f"Error! Your kernel headers for kernel {release} cannot be found at /lib/modules/{release}/build or "
            f"/lib/modules/{release}/source.\nPlease install the linux-headers-{release} package.",
            file=sys.stderr,
        )
        return NO_HEADERS
    signer = mok.fingerprint(_certificate(machine).read_bytes())
    open_source = (source.folder / "kernel-open").exists()
    for name, path in source.files().items():
        print(f"Installing {path}")
        Module(name, source.version, open_source, DEPENDS.get(name, ""), signer).write(path)
    (source.record / release).mkdir(exist_ok=True)
    modules.depmod(machine)
    return 0


def _certificate(machine: Machine) -> Path:
    settings = {"mok_signing_key": "/var/lib/dkms/mok.key", "mok_certificate": "/var/lib/dkms/mok.pub"}
    for path in (*machine.root.glob("etc/dkms/framework.conf"), *machine.root.glob("etc/dkms/framework.conf.d/*.conf")):
        settings |= _settings(path)
    key, certificate = (machine.root / settings[name].lstrip("/") for name in ("mok_signing_key", "mok_certificate"))
    if not (key.exists() and certificate.exists()):
        key.parent.mkdir(parents=True, exist_ok=True)
        request = [
            "openssl",
            "req",
            "-new",
            "-x509",
            "-nodes",
            "-days",
            "36500",
            "-subj",
            "/CN=DKMS module signing key",
        ]
        kind = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-outform", "DER"]
        subprocess.run([*request, *kind, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate


def _settings(path: Path) -> dict[str, str]:
    return dict(re.findall(r'^([\w\[\]]+)="?([^"\n]*)', path.read_text(), re.MULTILINE))

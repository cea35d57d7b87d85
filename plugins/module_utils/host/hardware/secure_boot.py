"""Whether the kernel would take a module that DKMS builds on this machine."""

from __future__ import annotations

import re

from ...base.errors import Problem
from ..engine.distribution import Distribution
from ..engine.system import Host

VARIABLES = "/sys/firmware/efi/efivars"
SECURE_BOOT = f"{VARIABLES}/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_SHIM = "605dab50-e046-4300-abb6-3dd810dd8b23"
_SHIM_COPIES = "/sys/firmware/efi/mok-variables"
KEY_LISTS = (f"{_SHIM_COPIES}/MokListRT", f"{VARIABLES}/MokListRT-{_SHIM}")
VALIDATION_OFF = (f"{_SHIM_COPIES}/MokSBStateRT", f"{VARIABLES}/MokSBStateRT-{_SHIM}")
_DEBIAN_KEY = "/var/lib/dkms/mok.key"
DKMS_SETTINGS = "/etc/dkms/framework.conf"


def is_on(host: Host) -> bool | None:
    state = _flag(host, SECURE_BOOT)
    if state is None:
        started_by_bios = host.exists("/sys/firmware/acpi") and not host.exists("/sys/firmware/efi")
        return False if started_by_bios and host.root == host.root.parent else None
    return state


def demands_signatures(host: Host) -> bool:
    """`mokutil --disable-validation` leaves Secure Boot on in the firmware and off for the kernel."""
    return bool(is_on(host)) and not any(_flag(host, path) for path in VALIDATION_OFF)


def certificate(host: Host, system: Distribution) -> str:
    """The certificate of the key that DKMS signs with."""
    found = "/var/lib/shim-signed/mok/MOK.der" if system.family == "ubuntu" else "/var/lib/dkms/mok.pub"
    drop_ins = (f"{DKMS_SETTINGS}.d/{name}" for name in host.names(f"{DKMS_SETTINGS}.d") if name.endswith(".conf"))
    for path in (DKMS_SETTINGS, *drop_ins):
        for value in re.findall(r"""^\s*mok_certificate=["']?(/[^"'\s\0]+)""", host.read(path) or "", re.MULTILINE):
            found = value
    return found


def listed_as_enrolled(host: Host, system: Distribution) -> bool:
    """A list of keys holds each certificate byte for byte."""
    ours = host.read_bytes(certificate(host, system))
    return ours is not None and len(ours) > 0 and any(ours in (host.read_bytes(path) or b"") for path in KEY_LISTS)


def enrolled(host: Host, system: Distribution) -> bool:
    """Also asks mokutil, whose exit code differs between releases. A key that only waits to be enrolled is not."""
    path = certificate(host, system)
    if listed_as_enrolled(host, system):
        return True
    if not host.exists(path):
        return False
    answer = host.run("mokutil", "--test-key", path).out
    return bool(re.search(r"is already (enrolled|in db|in the built-in trusted keyring)", answer))


def unsigned_problem(host: Host, system: Distribution) -> Problem:
    path = certificate(host, system)
    make = "update-secureboot-policy --new-key" if system.family == "ubuntu" else "dkms generate_mok"
    if (system.family, system.release[:1]) == ("debian", (12,)):  # Its DKMS is too old for that.
        make = f"openssl req -x509 -nodes -days 36500 -subj /CN=DKMS -keyout {_DEBIAN_KEY} -outform DER -out {path}"
    first = "" if host.exists(path) else f"install dkms and mokutil, make a key with `{make}`, "
    return Problem(
        "secure_boot",
        "Secure Boot is on and no enrolled signing key was found, so the kernel would refuse NVIDIA's modules.",
        f"To enrol a key, {first}run `mokutil --import {path}`, then reboot and confirm at the machine's console. "
        "Or turn Secure Boot off in the firmware.",
    )


def _flag(host: Host, path: str) -> bool | None:
    """One byte, which efivarfs puts after four bytes of attributes."""
    data = host.read_bytes(path) or b""
    return data[-1] == 1 if len(data) in (1, 5) and data[-1] in (0, 1) else None

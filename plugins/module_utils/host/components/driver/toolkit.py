"""Finds a container toolkit through which a tenant's image could reach the machine. Nothing here changes it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from ....base.errors import Problem
from ...engine.system import SYSTEM_PATH, Host
from .settings import Settings

BASE = "nvidia-container-toolkit-base"
# They require each other at one version.
PACKAGES = (BASE, "nvidia-container-toolkit", "libnvidia-container-tools", "libnvidia-container1")
# The first release with none of the escapes in NVIDIA's security bulletins. The last is 5850, for CVE-2026-24260.
FLOOR = "1.19.1"
CODE = "unsafe_toolkit"

# A CDI spec has the container runtime run one of these as root, on the files of the pod's image.
_PROGRAMS = ("nvidia-ctk", "nvidia-cdi-hook")
_PACKAGED = "/usr/bin/"
_CONSENT = "nvidia_driver_allow_toolkit_upgrade=true"
_SECONDS = 20


def is_older(version: str, than: str) -> bool:
    """A release candidate comes before its release. A package's epoch and revision do not count."""

    def rank(text: str) -> tuple[list[int], bool]:
        release = re.search(r"[0-9]+(\.[0-9]+)+", text)
        return [*map(int, release[0].split("."))] if release else [], not re.search(r"[-~.]rc", text)

    return rank(version) < rank(than)


def programs(host: Host) -> list[str]:
    """Every copy, since a spec may name one that another hides on the PATH."""
    found: dict[Path, str] = {}
    for path in (f"{folder}/{name}" for name in _PROGRAMS for folder in SYSTEM_PATH.split(":")):
        if host.path(path).is_file():
            found.setdefault(host.path(path).resolve(), path)
    return list(found.values())


def unsafe(host: Host) -> dict[str, str]:
    """What is wrong with each program that is too old, or cannot show that it is not."""
    found = {}
    for path in programs(host):
        answer = host.run(path, "--version", timeout=_SECONDS)
        version = re.search(r" version v?([0-9]+\.[0-9]+\.[0-9]\S*)", answer.out) if answer.ok else None
        if not version:
            found[path] = f"{path} does not tell its version, so it may let an image break out of its container"
        elif is_older(version[1], FLOOR):
            found[path] = f"{path} is of toolkit {version[1]}, which lets an image break out of its container"
    return found


def escape(host: Host) -> Problem | None:
    """Why no pod may have a card here."""
    found = unsafe(host)
    return _describe(found) if found else None


def is_due(host: Host, installed: Mapping[str, str], ours: bool, settings: Settings) -> bool:
    """Whether a run installs the pinned version. The owner's gives way only if it is unsafe, and with consent."""
    if BASE not in installed:
        return ours or not host.which(_PROGRAMS[0])
    if is_older(installed[BASE], FLOOR):
        return ours or settings.allow_toolkit_upgrade
    return ours and is_older(installed[BASE], settings.toolkit_version)


def obstacle(host: Host, due: bool, settings: Settings) -> Problem | None:
    """Why a run would not leave a safe toolkit."""
    if left := {path: why for path, why in unsafe(host).items() if not (due and path.startswith(_PACKAGED))}:
        return _describe(left)
    return pin_problem(settings) if due else None


def pin_problem(settings: Settings) -> Problem | None:
    if not is_older(settings.toolkit_version, FLOOR):
        return None
    message = f"nvidia_driver_toolkit_version is {settings.toolkit_version}, which lets an image break out."
    return Problem(CODE, message, f"Remove the setting, or set it to {FLOOR} or later.")


def _describe(found: Mapping[str, str]) -> Problem:
    for path, why in found.items():
        if not path.startswith(_PACKAGED):
            return Problem(CODE, f"{why}.", f"Remove that file, or replace it with one of {FLOOR} or later.")
    fix = (
        f"Upgrade NVIDIA's container toolkit to {FLOOR} or later. "
        f"If it is from NVIDIA's packages, `-e {_CONSENT}` lets `site` or `sudo gpufleet node prepare` do that."
    )
    return Problem(CODE, f"{next(iter(found.values()))}.", fix)

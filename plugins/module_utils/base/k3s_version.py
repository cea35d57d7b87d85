"""k3s releases, and which of them a machine may move to."""

from __future__ import annotations

import re
from typing import NamedTuple

from .values import BadSetting, as_text

SETTING = "gpufleet_k3s_version"
# Kubernetes' version skew policy.
MOST_MINORS_BEHIND = 3


class Version(NamedTuple):
    major: int
    minor: int
    patch: int
    build: int

    def __str__(self) -> str:
        return f"v{self.major}.{self.minor}.{self.patch}+k3s{self.build}"


PINNED = Version(1, 36, 5, 1)


def parse_version(value: object) -> Version | None:
    text = as_text(value, SETTING)
    if not text:
        return None
    match = re.fullmatch(r"v?([0-9]{1,3})\.([0-9]{1,3})\.([0-9]{1,3})\+k3s([0-9]{1,3})", text.lower())
    if not match:
        raise BadSetting(SETTING, f"is {text!r}", f"Name a whole release, such as {PINNED}.")
    return Version(*map(int, match.groups()))


def choose_version(wanted: Version | None, installed: Version | None, server: Version | None, role: str) -> Version:
    """What the role installs. A machine keeps the k3s that it has, since only an upgrade holds and gates it."""
    target = target_version(wanted, installed, server, role)
    return installed or target


def target_version(wanted: Version | None, installed: Version | None, server: Version | None, role: str) -> Version:
    """`server` is the first server's version, for every other machine. Nothing moves unless that or `wanted` does."""
    chosen = wanted or server or installed or PINNED
    if server and chosen > server:
        fix = "Upgrade the servers first, with `gpufleet fleet upgrade`, or remove the setting to follow them."
        raise BadSetting(SETTING, f"is {chosen}, newer than the first server's {server}", fix)
    if server and role == "server" and chosen != server:
        raise BadSetting(SETTING, f"is {chosen}, but the first server runs {server}", "Give all servers one version.")
    if server and server.minor - chosen.minor > MOST_MINORS_BEHIND:
        fix = f"A node may be at most {MOST_MINORS_BEHIND} minor versions behind: choose a newer release."
        raise BadSetting(SETTING, f"is {chosen}, too old for the server's {server}", fix)
    if installed and chosen < installed:
        fix = f"k3s cannot be downgraded: use {installed} or later."
        raise BadSetting(SETTING, f"comes to {chosen}, but {installed} is installed", fix)
    if installed and role == "server" and chosen.minor > installed.minor + 1:
        fix = f"A server cannot skip a minor version: go to v{installed.major}.{installed.minor + 1} first."
        raise BadSetting(SETTING, f"comes to {chosen}, but {installed} is installed", fix)
    return chosen

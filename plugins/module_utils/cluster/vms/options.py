"""What a member asks of a VM. The command, the form, REST and the module all give these options."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from ...base import durations
from ...base.values import BadSetting, as_bool, as_count, as_list, as_sha256, as_text, as_url
from ...nodes.resources import MOST_AT_ONCE, WHOLE
from ..queue.demand import Need
from ..workloads import options as shared
from ..workloads.options import mebibytes, option

IMAGES = {
    "ubuntu-24.04": "https://cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-amd64.img",
    "debian-13": "https://cloud.debian.org/images/cloud/trixie/latest/debian-13-generic-amd64.qcow2",
}
USUAL_HOURS, LONGEST_RENTAL, SHORTEST_RENTAL = "8", 30 * 86400, 60
_GIB = 1024
# For each card, or for a VM without one.
_USUAL_CPUS, _USUAL_MEMORY = 4, 8 * _GIB
_LEAST_MEMORY, _LEAST_DISK, _LARGEST_DISK = 128, 64, 16 * 1024 * _GIB


def vm_name(value: object) -> str:
    return shared.job_name(value, "The VM's name")


def rental(hours: object) -> int:
    """In seconds, from a number of hours or from a length of time with its unit."""
    text, seconds = str(hours).strip()[:80], 0
    with suppress(ValueError):
        seconds = durations.seconds(f"{text}h" if re.fullmatch(r"[0-9.]+", text) else text)
    if not SHORTEST_RENTAL <= seconds <= LONGEST_RENTAL:
        fix = f"Give up to {LONGEST_RENTAL // 3600} hours, such as 8, 0.5 or 90m."
        raise BadSetting("The number of hours", f"is {text!r}", fix)
    return seconds


def _image(value: object, name: str) -> str:
    text = as_text(value, name)
    if found := IMAGES.get(text.lower()):
        return found
    if not text.startswith(("https://", "http://")) or len(text) > 2000 or not text.isascii():
        fix = f"Give {', '.join(IMAGES)}, or the https:// address of a cloud image that has cloud-init and UEFI."
        raise BadSetting(name, "names no known image", fix)
    if urlsplit(as_url(text, name)).username is not None:
        raise BadSetting(name, "holds a login, which others in the cluster could read", "Give an address without one.")
    return text


def _keys(value: object, name: str) -> tuple[str, ...]:
    """Without their comments. What was typed is not repeated, since it may be the private half."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    lines = [line.strip("\ufeff").split() for each in as_list(value) for line in str(each).splitlines()]
    keys = [" ".join(words[:2]) for words in lines if words and not words[0].startswith("#")]
    try:
        for key in keys:
            load_ssh_public_key(key.encode())
    except (ValueError, UnsupportedAlgorithm):
        fix = "Give the line of a .pub file, such as ~/.ssh/id_ed25519.pub."
        raise BadSetting(name, "holds what is no public SSH key", fix) from None
    return tuple(sorted(set(keys)))


@dataclass(frozen=True)
class Options:
    """Sizes are in MiB. `image` is an address."""

    gpu: int = option(1, as_count, 0, MOST_AT_ONCE)
    model: str = option("", as_text)
    cpu: int = option(0, as_count, 1, 512)
    memory: int = option(0, mebibytes)
    disk: int = option(64 * _GIB, mebibytes)
    image: str = option(next(iter(IMAGES.values())), _image)
    image_sha256: str = option("", as_sha256)
    ssh_keys: tuple[str, ...] = option((), _keys)
    driver: bool = option(True, as_bool)
    lent: bool = option(True, as_bool)

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Options:
        found = cls(**shared.read_all(cls, named(given)))
        cards = max(found.gpu, 1)
        found = replace(found, cpu=found.cpu or cards * _USUAL_CPUS, memory=found.memory or cards * _USUAL_MEMORY)
        found._check()
        return found

    def need(self, node: str = "") -> Need:
        """With an upper bound for the memory that KubeVirt 1.9 adds: its own, page tables, and a card's windows."""
        overhead = 320 + 8 * self.cpu + self.memory // 512 + _GIB * bool(self.gpu)
        cpu, memory = self.cpu * 1000, self.memory + overhead
        return Need(WHOLE, self.gpu, self.model, 0, cpu, memory, self.lent, vm=True, node=node)

    def _check(self) -> None:
        if not self.ssh_keys:
            raise BadSetting("The option ssh_keys", "is missing", "Give a public SSH key, with which you will log in.")
        if self.model and not self.gpu:
            raise BadSetting("The option gpu", "is 0, and yet a model is asked for", "Ask for at least one card.")
        if self.memory < _LEAST_MEMORY:
            raise BadSetting("The option memory", f"is {self.memory} MiB", f"Give at least {_LEAST_MEMORY}M.")
        if not _LEAST_DISK <= self.disk <= _LARGEST_DISK:
            raise BadSetting("The option disk", f"is {self.disk} MiB", f"Give from {_LEAST_DISK}M to 16T.")


def named(given: Mapping[str, Any]) -> dict[str, Any]:
    found = shared.named(given, Options, "A VM", "Give fewer keys.")
    return found | ({"ssh_keys": [*_keys(found["ssh_keys"], "The option ssh_keys")]} if "ssh_keys" in found else {})

"""A running VM's console and ports, as virt-api serves them."""

from __future__ import annotations

import math
from contextlib import closing

from ...kube import streams
from ...kube.client import KubeClient
from ...kube.paths import collection, member
from .guest import NOTICE_PORT

# Its messages are plain bytes.
PLAIN = "plain.kubevirt.io"


def console(api: KubeClient, pool: str, name: str) -> streams.Stream:
    """It ends the one that was open."""
    return streams.open_at(api, f"{_instance(pool, name)}/console", PLAIN)


def forward(api: KubeClient, pool: str, name: str, port: int) -> streams.Stream:
    return streams.open_at(api, f"{_instance(pool, name)}/portforward/{port}", PLAIN)


def warn(api: KubeClient, pool: str, name: str, seconds_left: float) -> bool:
    """Whether the guest has shown it on its terminals."""
    with closing(forward(api, pool, name, NOTICE_PORT)) as stream:
        stream.write(f"{math.ceil(seconds_left / 60)}\n".encode())
        return (stream.read(30) or b"").startswith(b"told")


def _instance(pool: str, name: str) -> str:
    return member(collection("subresources.kubevirt.io/v1", "VirtualMachineInstance", pool), name)

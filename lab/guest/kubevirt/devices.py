"""The device plugins for KVM and the guest's network. An emulated guest needs none of these, so a pod gets no file."""

import threading
from collections.abc import Iterator
from typing import Any

from lab.guest.kubevirt.plugin import Plugin, field

COUNT = 1000


class Plentiful(Plugin):
    def __init__(self, resource: str) -> None:
        super().__init__(resource, {})

    def _list(self, request: bytes, context: Any) -> Iterator[bytes]:
        ended = threading.Event()
        if context.add_callback(ended.set):
            yield b"".join(field(1, field(1, str(number)), field(2, "Healthy")) for number in range(COUNT))
            ended.wait()

    def _allocate(self, request: bytes, context: Any) -> bytes:
        return field(1)

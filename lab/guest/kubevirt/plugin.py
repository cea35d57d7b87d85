"""The stand-in handler's device plugin. Its few messages are encoded by hand, with kubelet's field numbers."""

import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc

FOLDER = Path("/var/lib/kubelet/device-plugins")
VFIO, HOSTS_VFIO = Path("/dev/vfio"), Path("/host/dev/vfio")
PAUSE = 0.2


def field(number: int, *parts: bytes | str) -> bytes:
    """A text or a nested message."""
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    head, size = bytearray([number << 3 | 2]), len(content)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + content


def entries(message: bytes) -> Iterator[bytes]:
    """Of a message whose only field repeats, and is shorter than 128 bytes each time."""
    while message:
        yield message[2 : 2 + message[1]]
        message = message[2 + message[1] :]


class Plugin:
    """A device's id is its IOMMU group, and it is healthy while that group's file exists."""

    def __init__(self, resource: str, groups: dict[str, str]) -> None:
        self._resource, self._groups = resource, groups
        self._socket = FOLDER / f"kubevirt-{resource.replace('/', '-')}.sock"
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _serve(self) -> None:
        """A kubelet that restarts removes the socket, and must then be told again."""
        methods: dict[str, Any] = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list),
            "Allocate": grpc.unary_unary_rpc_method_handler(self._allocate),
        }
        while not self._stopped.is_set():
            self._socket.unlink(missing_ok=True)
            handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
            server = grpc.server(ThreadPoolExecutor(4), [handler])
            server.add_insecure_port(f"unix://{self._socket}")
            server.start()
            with suppress(grpc.RpcError):
                self._register()
                while self._socket.exists() and not self._stopped.wait(PAUSE):
                    pass
            server.stop(1).wait()
            self._stopped.wait(PAUSE)

    def _register(self) -> None:
        with grpc.insecure_channel(f"unix://{FOLDER}/kubelet.sock") as channel:
            request = field(1, "v1beta1") + field(2, self._socket.name) + field(3, self._resource)
            register: Any = channel.unary_unary("/v1beta1.Registration/Register")
            register(request, timeout=30)

    def _list(self, request: bytes, context: Any) -> Iterator[bytes]:
        sent = b""
        while context.is_active() and not self._stopped.is_set():
            health = {group: "Healthy" if (HOSTS_VFIO / group).exists() else "Unhealthy" for group in self._groups}
            if (now := b"".join(field(1, field(1, group), field(2, word)) for group, word in health.items())) != sent:
                yield (sent := now)
            self._stopped.wait(PAUSE)
        yield b""

    def _allocate(self, request: bytes, context: Any) -> bytes:
        variable = "PCI_RESOURCE_" + re.sub(r"[/.]", "_", self._resource.upper())
        answer = b""
        for container in entries(request):
            groups = [group.decode() for group in entries(container)]
            addresses = field(1, field(1, variable), field(2, ",".join(self._groups[group] for group in groups)))
            files = (str(VFIO / name) for name in ("vfio", *groups))
            answer += field(
                1, addresses, *(field(3, field(1, path), field(2, path), field(3, "mrw")) for path in files)
            )
        return answer

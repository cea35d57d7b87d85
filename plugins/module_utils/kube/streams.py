"""Exec and port-forward: websockets whose messages each start with the number of a channel."""

from __future__ import annotations

import json
import logging
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlencode

from ..base.errors import Denied, FleetError
from .client import KubeClient
from .duplex_socket import DuplexSocket
from .errors import ApiRefused, ApiUnreachable
from .paths import collection, member
from .stdlib_transport import StdlibTransport

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

INPUT, OUTPUT, ERRORS, STATUS, SIZE, CLOSE = 0, 1, 2, 3, 4, 255
# Of a forwarded port. The first message on each holds only the port's number.
DATA, FAULT = 0, 1
# Only v5 can tell a program that its input has ended, and kubelet forwards ports only under v4.
EXEC, PORT_FORWARD = "v5.channel.k8s.io", "v4.channel.k8s.io"
LARGEST_MESSAGE = 64 * 1024
_OPEN_SECONDS = 20
# The library reports data that arrives while a connection is being cut as an internal error.
_UNHEARD = logging.Logger(__name__, logging.CRITICAL)


class StreamBroken(FleetError):
    pass


class Stream:
    """One thread may send while another receives."""

    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection

    @classmethod
    def open(cls, wire: socket.socket, address: str, headers: Mapping[str, str], protocol: str) -> Stream:
        """On a connection whose server has been verified. `address` is its host and the path."""
        from websockets import InvalidStatus, Subprotocol, WebSocketException
        from websockets.sync.client import connect

        try:
            # The pings only keep a NAT's entry: a peer that is held up by a full pipe cannot answer them.
            connection = connect(
                f"ws://{address}",
                sock=cast(socket.socket, DuplexSocket(wire)),
                additional_headers=headers,
                subprotocols=[Subprotocol(protocol)],
                compression=None,
                open_timeout=_OPEN_SECONDS,
                ping_timeout=None,
                close_timeout=1,
                logger=_UNHEARD,
            )
            return cls(connection.__enter__())
        except InvalidStatus as refusal:
            code, said = refusal.response.status_code, _document(bytes(refusal.response.body))
            if isinstance(said.get("code"), str):
                raise Denied(code, said["code"], str(said.get("message"))) from None
            raise ApiRefused(code, said) from None
        except (OSError, WebSocketException) as error:
            raise StreamBroken(f"The connection could not be made: {error}") from None

    def send(self, channel: int, data: bytes) -> None:
        for at in range(0, len(data), LARGEST_MESSAGE - 1):
            self.write(bytes([channel]) + data[at : at + LARGEST_MESSAGE - 1])

    def write(self, message: bytes) -> None:
        """As it is, for a relay or a protocol without channels."""
        from websockets import ConnectionClosed

        try:
            self._connection.send(message)
        except ConnectionClosed:
            raise StreamBroken("The connection has ended.") from None

    def end_input(self) -> None:
        self.send(CLOSE, bytes([INPUT]))

    def receive(self, timeout: float | None = None) -> tuple[int, bytes] | None:
        """The channel and the data, or None at the end. Raises TimeoutError, after which it can be asked again."""
        return (message[0], message[1:]) if (message := self.read(timeout)) else None

    def read(self, timeout: float | None = None) -> bytes | None:
        """As `receive`, a whole message."""
        from websockets import ConnectionClosed

        with suppress(ConnectionClosed):
            while not (message := self._connection.recv(timeout, decode=False)):
                pass
            return message
        return None

    def close(self, gently: bool = False) -> None:
        """Gently, the peer gets all that was sent. Otherwise it also ends a send that a silent peer holds up."""
        if not gently:
            with suppress(OSError):
                self._connection.socket.shutdown(socket.SHUT_RDWR)
        self._connection.close()


def exit_code(status: bytes) -> int:
    """From the last message of an exec."""
    said = _document(status)
    if said.get("status") == "Success":
        return 0
    with suppress(KeyError, TypeError, ValueError, StopIteration):
        return int(next(each["message"] for each in said["details"]["causes"] if each["reason"] == "ExitCode"))
    why = re.sub(r'\?command=[^"]*', "", str(said.get("message", "no reason was given")))
    raise StreamBroken(f"The program did not run: {why[:400]}")


def execute(
    api: KubeClient, namespace: str, pod: str, command: Sequence[str], stdin: bool = False, tty: bool = False
) -> Stream:
    wanted = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty}
    query = urlencode({"command": command, **{key: "true" for key, on in wanted.items() if on}}, doseq=True)
    return open_at(api, f"{_pod(namespace, pod)}/exec?{query}", EXEC)


def forward(api: KubeClient, namespace: str, pod: str, port: int) -> Stream:
    """One TCP connection."""
    return open_at(api, f"{_pod(namespace, pod)}/portforward?ports={port}", PORT_FORWARD)


def open_at(api: KubeClient, path: str, protocol: str) -> Stream:
    if not api.context.is_plain:
        fix = "Use your login, or a kubeconfig with a certificate or a token."
        raise FleetError(f"The kubeconfig {api.kubeconfig} cannot reach into a job or a VM. {fix}")
    try:
        wire, prefix, login = StdlibTransport(api.context, _OPEN_SECONDS).dial()
    except OSError as error:
        raise ApiUnreachable(f"The Kubernetes API at {api.server} cannot be reached: {error}") from None
    return Stream.open(wire, f"{api.server}{prefix}{path}", login, protocol)


def _pod(namespace: str, pod: str) -> str:
    return member(collection("v1", "Pod", namespace), pod)


def _document(content: bytes) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(content))
    return {"message": content[:400].decode(errors="replace")}

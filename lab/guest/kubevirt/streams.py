"""Copies bytes between two sockets, of which one may speak KubeVirt's kind of websocket."""

import select
import socket
import ssl
import time
from contextlib import suppress

CHUNK = 65536
PONG_SECONDS = 60


class Frames:
    """As upstream, only binary messages count, and the server ends a stream without a closing frame."""

    def __init__(self, pings: bool) -> None:
        from websockets.protocol import Protocol, Side

        self._protocol, self._pings = Protocol(Side.SERVER, max_size=None), pings
        self._pinged = self._answered = time.monotonic()
        self._binary = False

    def unwrap(self, data: bytes) -> bytes:
        from websockets.frames import Frame, Opcode

        self._protocol.receive_data(data)
        content = b""
        for frame in self._protocol.events_received():
            assert isinstance(frame, Frame)
            if frame.opcode is Opcode.PONG:
                self._answered = time.monotonic()
            if frame.opcode in (Opcode.TEXT, Opcode.BINARY):
                self._binary = frame.opcode is Opcode.BINARY
            if self._binary and frame.opcode in (Opcode.BINARY, Opcode.CONT):
                content += frame.data
        return content

    def wrap(self, data: bytes) -> bytes:
        """With whatever else is due to the client."""
        if data and self.is_open:
            self._protocol.send_binary(data)
        if self._pings and self.is_open and time.monotonic() - self._pinged >= 1:
            self._protocol.send_ping(b"keep alive")
            self._pinged = time.monotonic()
        return b"".join(self._protocol.data_to_send())

    @property
    def is_open(self) -> bool:
        return self._protocol.state.name == "OPEN" and self._pinged - self._answered < PONG_SECONDS


def join(client: socket.socket, server: socket.socket, frames: Frames | None = None) -> None:
    """Until either side ends. One thread does it all, since TLS cannot be read and written at once."""
    owed = {client: bytearray(), server: bytearray()}
    for side in owed:
        side.setblocking(False)
        if side.family != socket.AF_UNIX:
            side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    ended = False
    while not ended or any(owed.values()):
        wanted = [side for side, other in ((client, server), (server, client)) if len(owed[other]) < CHUNK]
        readable, writable, _ = select.select([] if ended else wanted, [side for side in owed if owed[side]], [], 1)
        if ended and not writable:
            return
        for side in writable:
            with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                del owed[side][: side.send(owed[side][:CHUNK])]
        received = dict.fromkeys(owed, b"")
        for side in readable:
            with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                received[side] = side.recv(CHUNK)
                ended |= not received[side]
        owed[server] += frames.unwrap(received[client]) if frames and received[client] else received[client]
        owed[client] += frames.wrap(received[server]) if frames else received[server]
        ended |= bool(frames and not frames.is_open)

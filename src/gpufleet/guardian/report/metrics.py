"""Prometheus metrics. Like the Node, they say that a card is busy, and never with what."""

import logging
import re
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.prometheus import CONTENT_TYPE, Metric, render
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import listen_address

log = logging.getLogger(__name__)

PREFIX = "gpufleet_guardian_"
CLIENT_SECONDS, MOST_CLIENTS, LONGEST_REQUEST = 2, 64, 16 * 1024


class Server:
    """One thread that waits for no client, so that no number of them costs memory or keeps another out."""

    def __init__(self, address: str, collect: Callable[[], Iterable[Metric]]) -> None:
        self.problem = ""
        self._address, self._collect = address, collect
        self._socket: socket.socket | None = None

    def start(self) -> None:
        if not self._address:
            return
        host, port = listen_address(self._address)
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            self.problem = f"Metrics cannot be served at {self._address}: {error.strerror}."
            log.warning("%s", self.problem)
            return
        self._socket.setblocking(False)
        threading.Thread(target=self._serve, args=(self._socket,), name="metrics", daemon=True).start()

    def stop(self) -> None:
        if self._socket:
            listener, self._socket = self._socket, None
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _serve(self, listener: socket.socket) -> None:
        waiting: dict[socket.socket, tuple[float, bytearray]] = {}  # The oldest first, with its end and what it sent.
        with selectors.PollSelector() as selector:

            def drop(client: socket.socket) -> None:
                selector.unregister(client)
                del waiting[client]
                client.close()

            with suppress(ValueError):  # Stopped already.
                selector.register(listener, selectors.EVENT_READ)
            while self._socket:
                ready = {key.fileobj for key, _ in selector.select(CLIENT_SECONDS if waiting else None)}
                for client, (end, request) in list(waiting.items()):
                    if (client in ready and self._hear(client, request)) or time.monotonic() >= end:
                        drop(client)
                with suppress(OSError):
                    client = listener.accept()[0]
                    client.setblocking(False)
                    if len(waiting) >= MOST_CLIENTS:
                        drop(next(iter(waiting)))
                    waiting[client] = (time.monotonic() + CLIENT_SECONDS, bytearray())
                    selector.register(client, selectors.EVENT_READ)
            for client in list(waiting):
                drop(client)

    def _hear(self, client: socket.socket, request: bytearray) -> bool:
        """Says whether the client is done with."""
        with suppress(OSError):
            request += (more := client.recv(LONGEST_REQUEST))
            if not re.search(rb"\n\r?\n", request):
                return not more or len(request) >= LONGEST_REQUEST
            status, body = "404 Not Found", "Ask for /metrics\n"
            if re.match(rb"GET /metrics[ ?]", request):
                status, body = "200 OK", render(PREFIX, self._collect())
            head = f"HTTP/1.0 {status}\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Length: {len(body.encode())}\r\n\r\n"
            # The kernel takes it whole, and delivers it at the client's pace.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(head + body) * 2)
            client.sendall((head + body).encode())
        return True

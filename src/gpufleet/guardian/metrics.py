"""Prometheus metrics. Like the Node, they say that a card is busy, and never with what."""

import logging
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from ansible_collections.gpufleet.core.plugins.module_utils.host.guardian_settings import listen_address

log = logging.getLogger(__name__)

PREFIX = "gpufleet_guardian_"
CLIENT_SECONDS = 2


class Metric(NamedTuple):
    name: str
    help: str
    samples: Iterable[tuple[Mapping[str, str], int]]
    """Label values are the guardian's own words, UUIDs and addresses, so none needs escaping."""


def render(metrics: Iterable[Metric]) -> str:
    lines = []
    for metric in metrics:
        name = PREFIX + metric.name
        lines += [f"# HELP {name} {metric.help}", f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}"]
        for labels, value in metric.samples:
            pairs = ",".join(f'{key}="{text}"' for key, text in labels.items())
            lines.append(f"{name}{{{pairs}}} {value:d}" if pairs else f"{name} {value:d}")
    return "\n".join(lines) + "\n"


class Server:
    """It serves one client at a time, so that no number of them costs memory."""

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
        threading.Thread(target=self._serve, args=(self._socket,), name="metrics", daemon=True).start()

    def stop(self) -> None:
        if self._socket:
            listener, self._socket = self._socket, None
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _serve(self, listener: socket.socket) -> None:
        collect = self._collect

        class Handler(BaseHTTPRequestHandler):
            timeout = CLIENT_SECONDS

            def do_GET(self) -> None:
                if self.path.partition("?")[0] != "/metrics":
                    self.send_error(404, "Ask for /metrics")
                    return
                body = render(collect()).encode()
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        while self._socket:
            with suppress(OSError, ValueError):
                client, peer = listener.accept()
                with client:
                    Handler(client, peer, None)  # type: ignore[arg-type]

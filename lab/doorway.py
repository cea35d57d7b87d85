"""Leads from this machine's loopback to a server's hub and Kubernetes API, for clients outside the lab's network."""

import os
import select
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lab.control import Lab
from lab.daemons import Daemon
from lab.system import libc, write

PORTS = {"hub": 8443, "api": 6443}


def start(lab: Lab, host: str, to: str = "hub") -> str:
    """The address of a doorway that lasts as long as the host."""
    folder = lab.host(host).folder
    Daemon(folder, "doorway").start(lab.directory, host)
    return (folder / f"doorway.{to}").read_text()


@contextmanager
def opened(lab: Lab, host: str) -> Iterator[str]:
    try:
        yield start(lab, host)
    finally:
        Daemon(lab.host(host).folder, "doorway").stop()


def main(lab: Lab, name: str) -> None:
    host = lab.host(name)
    listeners = {socket.create_server(("127.0.0.1", 0)): to for to in PORTS}
    # A listener stays where it was made. `down` ends every process on the bridge, and so this one.
    with lab.bridge.namespace.open() as bridge:
        libc("setns", bridge.fileno(), 0)
    for listener, to in listeners.items():
        write(host.folder / f"doorway.{to}", f"https://127.0.0.1:{listener.getsockname()[1]}")
    daemon = Daemon(host.folder, "doorway")
    daemon.announce()
    while daemon.pid == os.getpid():  # Removing the host takes the pid file with it.
        for listener in select.select(list(listeners), [], [], 5)[0]:
            ends = (listener.accept()[0], (host.address, PORTS[listeners[listener]]))
            threading.Thread(target=_relay, args=ends, daemon=True).start()


def _relay(browser: socket.socket, address: tuple[str, int]) -> None:
    with suppress(OSError), browser, socket.create_connection(address) as hub:
        answers = threading.Thread(target=_copy, args=(hub, browser), daemon=True)
        answers.start()
        _copy(browser, hub)
        answers.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    main(Lab(Path(sys.argv[1])), sys.argv[2])

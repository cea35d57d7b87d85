"""Leads from a port on this machine's loopback to the hub's pages, for a browser that is not on the lab's network."""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lab.control import Lab
from lab.daemons import Daemon
from lab.system import libc, write

HUB_PORT = 8443


def start(lab: Lab, host: str) -> str:
    """The address of a doorway that lasts as long as the lab."""
    folder = lab.host(host).folder
    Daemon(folder, "doorway").start(lab.directory, host)
    return (folder / "doorway.address").read_text()


@contextmanager
def opened(lab: Lab, host: str) -> Iterator[str]:
    try:
        yield start(lab, host)
    finally:
        Daemon(lab.host(host).folder, "doorway").stop()


def main(lab: Lab, name: str) -> None:
    host = lab.host(name)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(5)
    # The listener stays where it was made. `down` ends every process on the bridge, and so this one.
    with lab.bridge.namespace.open() as bridge:
        libc("setns", bridge.fileno(), 0)
    write(host.folder / "doorway.address", f"https://127.0.0.1:{listener.getsockname()[1]}")
    daemon = Daemon(host.folder, "doorway")
    daemon.announce()
    while daemon.pid == os.getpid():  # Removing the host takes the pid file with it.
        with suppress(TimeoutError):
            threading.Thread(target=_relay, args=(listener.accept()[0], host.address), daemon=True).start()


def _relay(browser: socket.socket, address: str) -> None:
    with suppress(OSError), browser, socket.create_connection((address, HUB_PORT)) as hub:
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

"""The stand-in handler's ports. A caller who is let in reads a greeting. At the console's port it then names a VM."""

import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress

from lab.guest.kubevirt import certificates, pods, streams

CONSOLE, METRICS = 8186, 8443
# The real one opens some free ports, and only while a VM migrates to its node.
MIGRATION = 49152
GREETING = b"welcome\n"


def listen(serial_port: Callable[[str], socket.socket]) -> None:
    """As upstream, a port asks for a certificate of KubeVirt's CA with one name, and the metrics for none."""
    in_use: dict[str, socket.socket] = {}
    lock = threading.Lock()

    def attach(peer: socket.socket) -> None:
        """A new connection ends the one before it."""
        uid = peer.recv(64).decode()
        with lock:
            with suppress(KeyError, OSError):
                in_use.pop(uid).shutdown(socket.SHUT_RDWR)
            port = in_use[uid] = serial_port(uid)
        with port:
            streams.join(peer, port)

    for port, key, use in (
        (CONSOLE, certificates.CONSOLE_CLIENT, attach),
        (MIGRATION, certificates.MIGRATION_CLIENT, None),
        (METRICS, "", None),
    ):
        caller = certificates.CLIENTS.get(key, "")
        tls = certificates.serving(certificates.HANDLER_SERVER)
        tls.verify_mode = ssl.CERT_REQUIRED if caller else ssl.CERT_NONE
        threading.Thread(target=_serve, args=(socket.create_server(("", port)), tls, caller, use), daemon=True).start()


def dial(address: str, uid: str) -> socket.socket:
    """From virt-api, the serial port of a VM on the node whose handler has that address."""
    plain, name = socket.create_connection((address, CONSOLE), 45), f"virt-handler.{pods.NAMESPACE}.svc"
    handler = certificates.calling(certificates.CONSOLE_CLIENT).wrap_socket(plain, server_hostname=name)
    handler.recv(len(GREETING))
    handler.sendall(uid.encode())
    return handler


def _serve(
    listener: socket.socket, tls: ssl.SSLContext, caller: str, use: Callable[[socket.socket], None] | None
) -> None:
    def answer(plain: socket.socket) -> None:
        plain.settimeout(10)
        with suppress(OSError), plain, tls.wrap_socket(plain, server_side=True) as peer:
            if not caller or (peer.getpeercert() or {}).get("subject") == ((("commonName", caller),),):
                peer.sendall(GREETING)
                if use:
                    use(peer)

    while True:
        threading.Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()

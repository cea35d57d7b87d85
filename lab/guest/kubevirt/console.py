"""The stand-in handler's ports. There is no VM, so a caller who is let in reads only a greeting."""

import socket
import ssl
import threading
from contextlib import suppress

from lab.guest.kubevirt import certificates

CONSOLE, METRICS = 8186, 8443
# The real one opens some free ports, and only while a VM migrates to its node.
MIGRATION = 49152
GREETING = b"welcome\n"


def listen() -> None:
    """As upstream, a port asks for a certificate of KubeVirt's CA with one name, and the metrics for none."""
    for port, key in (
        (CONSOLE, certificates.CONSOLE_CLIENT),
        (MIGRATION, certificates.MIGRATION_CLIENT),
        (METRICS, ""),
    ):
        caller = certificates.CLIENTS.get(key, "")
        tls = certificates.serving(certificates.HANDLER_SERVER)
        tls.verify_mode = ssl.CERT_REQUIRED if caller else ssl.CERT_NONE
        threading.Thread(target=_serve, args=(socket.create_server(("", port)), tls, caller), daemon=True).start()


def _serve(listener: socket.socket, tls: ssl.SSLContext, caller: str) -> None:
    while True:
        with suppress(OSError), listener.accept()[0] as plain:
            plain.settimeout(10)
            with tls.wrap_socket(plain, server_side=True) as peer:
                if not caller or (peer.getpeercert() or {}).get("subject") == ((("commonName", caller),),):
                    peer.sendall(GREETING)

"""`python -m gpufleet.hub`, as gpufleet-hub.service runs it."""

import argparse
import logging
import socket
import ssl
import sys
import tempfile
import threading
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import tls
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.lightkube_transport import LightkubeTransport

from . import chores, connections
from .app import create_app


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gpufleet.hub", description="Serve the hub's REST API and pages.")
    parser.add_argument("--kubeconfig", type=Path, required=True, help="of the hub's ServiceAccount")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--address", default="", help="to listen on; default: all")
    options = parser.parse_args()
    logging.basicConfig(format="%(levelname)s %(message)s")
    try:
        api = KubeClient(options.kubeconfig, manager="gpufleet-hub", transport=LightkubeTransport)
        serve(Store(api), api, options.port, options.address)
    except (FleetError, OSError) as error:
        sys.exit(f"The hub cannot start: {error}")


def serve(store: Store, rest: KubeClient, port: int, address: str = "") -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    load_certificate(store, context)
    app = create_app(store, rest)
    app.state.addresses = store.settings().addresses  # `site` restarts the hub when they change.
    both = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family, dualstack_ipv6=both)
    # asyncio leaves Nagle's algorithm on for such a socket, and a body then waits for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    work = (store, app.state.joins_begun, lambda: load_certificate(store, context))
    threading.Thread(target=chores.run, args=work, daemon=True).start()
    app.state.cache.start()
    connections.Server(app, context).run([listener])


def load_certificate(store: Store, context: ssl.SSLContext) -> None:
    identity = tls.read(store)
    if not identity:
        raise FleetError("The cluster holds no key for the hub. Run the site playbook.")
    # The ssl module reads only files. This one has no name.
    with tempfile.TemporaryFile("w") as file:
        file.write(identity.key + identity.chain(store.settings().addresses))
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")


if __name__ == "__main__":
    main()

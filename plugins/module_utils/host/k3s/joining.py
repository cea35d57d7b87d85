"""Whether a machine must join, for which it needs a token."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from ...errors import Problem, Refused
from ..manifest import Manifest
from ..system import Host
from . import certificates, tokens
from .layout import DATA, KUBELET_CERTIFICATE, NODE_PASSWORD, SERVER_TOKEN, TOKEN_FILE, UNITS

# Pending from when a token is written until k3s has come up with it.
JOINING = "k3s-join"
# Pending on a server from when a restore stops it until it holds the backup, or nothing.
RESTORING = "k3s-restore"


def must_join(host: Host, name: str, role: str, server: Mapping[str, Any]) -> bool:
    """Raises Refused if it must and cannot. `server` is as `describe_cluster` gives it."""
    pin = tokens.ca_hash(host.read(TOKEN_FILE) or host.read(SERVER_TOKEN))
    end = certificates.expiry(host, KUBELET_CERTIFICATE)
    if end and pin and pin != (server.get("ca_hash") or pin):
        message = "This machine belongs to another cluster than the first server does."
        fix = f"Check the inventory. If its cluster is gone for good, stop {UNITS[role]} and delete {DATA}."
        raise Refused([Problem("other_cluster", message, fix)])
    known = name in server["nodes"] if "nodes" in server else None
    if known and not host.exists(NODE_PASSWORD):
        message = f"The cluster already has a node named {name}, and this machine does not have its password."
        cure = f"run `gpufleet node delete {name}` or `kubectl delete node {name}`"
        fix = f"If that machine is gone for good, {cure}; if not, set gpufleet_node_name."
        raise Refused([Problem("duplicate_name", message, fix)])
    # A server has the CA, and signs new certificates for itself.
    credentials = role == "server" or (end is not None and end > time.time() and known is not False)
    if credentials and tokens.ca_hash(host.read(TOKEN_FILE)) and JOINING not in Manifest(host).section("pending"):
        return False
    if not server.get("version"):
        message = f"This machine must join, but the first server is not ready: {server.get('error')}."
        raise Refused([Problem("no_server", message, "Mend that server, and run again.")])
    return True

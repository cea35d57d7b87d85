"""Bootstrap tokens: one for each joining agent, short-lived and pinned to the cluster's CA."""

from __future__ import annotations

import json
import re
import secrets
import string
import tempfile
import time
from collections.abc import Sequence

from ...errors import FleetError
from ..system import Host
from .kubectl import get, kubectl
from .layout import SERVER_TOKEN

LABEL = "gpufleet.io/join-token-for"
_FORMS = {"agent": r"[a-z0-9]{6}\.[a-z0-9]{16}", "server": r"server:\S+"}


def ca_hash(token: str | None) -> str:
    """The public part of a token, which tells one cluster from another."""
    match = re.match(r"K10([0-9a-f]{64})::", token or "")
    return match[1] if match else ""


def checked_token(token: str, role: str) -> str:
    token = token.strip()
    if not ca_hash(token):
        raise FleetError("The join token does not start with K10 and a CA hash, so the server could not be verified.")
    if not re.fullmatch(_FORMS[role], token.partition("::")[2]):
        wanted = "a whole bootstrap token" if role == "agent" else "the server token"
        raise FleetError(f"The join token is not {wanted}, which is all that a k3s {role} may hold.")
    return token


def server_token(host: Host) -> str:
    token = host.read(SERVER_TOKEN)
    if not token:
        raise FleetError(f"{SERVER_TOKEN} is missing, so this is no running k3s server. Run the site playbook on it.")
    return token


def holders(host: Host) -> list[str]:
    """The node names for which a token of ours exists."""
    found = get(host, f"/api/v1/namespaces/kube-system/secrets?labelSelector={LABEL}")
    return sorted({secret["metadata"]["labels"][LABEL] for secret in found["items"]})


def mint(host: Host, nodes: Sequence[str], seconds: int) -> dict[str, str]:
    pin = ca_hash(server_token(host))
    end = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))
    pairs = {node: (_random(6), _random(16)) for node in nodes}
    items = [_secret(node, *pair, end) for node, pair in pairs.items()]
    # A file that only root reads keeps the secrets out of the process list.
    with tempfile.NamedTemporaryFile("w", dir=host.path("/run"), prefix="gpufleet-", suffix=".json") as file:
        json.dump({"apiVersion": "v1", "kind": "List", "items": items}, file)
        file.flush()
        kubectl(host, "create", "--validate=false", f"--filename={file.name}")
    return {node: f"K10{pin}::{name}.{secret}" for node, (name, secret) in pairs.items()}


def revoke(host: Host, nodes: Sequence[str]) -> None:
    kubectl(host, "delete", "secrets", "--namespace=kube-system", f"--selector={LABEL} in ({','.join(nodes)})")


def _random(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def _secret(node: str, name: str, secret: str, end: str) -> dict[str, object]:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": f"bootstrap-token-{name}", "namespace": "kube-system", "labels": {LABEL: node}},
        "stringData": {
            "description": f"Lets {node} join",
            "token-id": name,
            "token-secret": secret,
            "expiration": end,
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": "system:bootstrappers:k3s:default-node-token",
        },
    }

"""The tokens with which k3s joins, each pinned to the cluster's CA."""

from __future__ import annotations

import re

from ....base.errors import FleetError
from ...engine.k3s_layout import SERVER_TOKEN
from ...engine.system import Host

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

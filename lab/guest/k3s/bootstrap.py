"""A further server's first step: the cluster's keys, fetched from a running server with the server token."""

import json
from dataclasses import asdict
from pathlib import Path

from . import log, paths, tokens
from .join import JoinError, Session
from .log import FatalError
from .settings import Cluster

_FAILED = "starting kubernetes: preparing server"


def fetch(url: str, token: str, cluster: Cluster, folder: Path) -> str:
    """Store the shared files under DATA/server, and return the address of that server's etcd."""
    if not token:
        raise FatalError(f"{_FAILED}: K3S_TOKEN is required to join a cluster")
    try:
        session = Session(url, token, "server")
        answer = json.loads(session.request("server-bootstrap"))
    except (JoinError, tokens.TokenError) as error:
        raise FatalError(f"{_FAILED}: failed to validate token: {error}") from error
    if not answer["etcd"]:
        raise FatalError(f"{_FAILED}: {url}/v1-k3s/server-bootstrap: etcd disabled")
    differing = [name for name, value in asdict(cluster).items() if answer["cluster"][name] != value]
    for name in differing:
        log.warning(f"critical configuration mismatched: {name.replace('_', '-')}")
    if differing:
        raise FatalError(
            f"{_FAILED}: failed to validate server configuration: critical configuration value mismatch between servers"
        )
    for name, content in answer["files"].items():
        paths.write(folder / name, content, 0o644 if name.endswith(".crt") else 0o600)
    return str(answer["etcd"])

"""The datastore. It is etcd with or without `cluster-init`, since the lab has nothing that puts SQLite in its place."""

import os
import platform
from pathlib import Path

from . import paths, processes
from .config import Config
from .settings import Node

CLIENT_PORT = 2379
PEER_PORT = 2380


def is_embedded(config: Config) -> bool:
    """Whether real k3s would be using etcd."""
    return config.switch("cluster-init") or (config.data / "server/db/etcd").exists()


def start(config: Config, node: Node, tls: Path) -> None:
    folder, single = config.data / "server/db/etcd", config.data / "server/db/state.db.stand-in"
    hosts = ["127.0.0.1"]
    if is_embedded(config):
        hosts.append(node.ips[0])
        if single.exists() and not folder.exists():
            single.rename(folder)
    else:
        folder = single
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    peer = f"https://{hosts[-1]}:{PEER_PORT}"
    options = {
        "name": node.name,
        "data-dir": folder,
        "listen-client-urls": ",".join(f"https://{host}:{CLIENT_PORT}" for host in hosts),
        "advertise-client-urls": f"https://{hosts[-1]}:{CLIENT_PORT}",
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"{node.name}={peer}",
        "client-cert-auth": "true",
        "trusted-ca-file": tls / "etcd/server-ca.crt",
        "cert-file": tls / "etcd/server-client.crt",
        "key-file": tls / "etcd/server-client.key",
        "peer-client-cert-auth": "true",
        "peer-trusted-ca-file": tls / "etcd/peer-ca.crt",
        "peer-cert-file": tls / "etcd/peer-server-client.crt",
        "peer-key-file": tls / "etcd/peer-server-client.key",
        "logger": "zap",
        "log-level": "error",
    }
    if platform.machine() == "aarch64":
        os.environ["ETCD_UNSUPPORTED_ARCH"] = "arm64"
    processes.start(paths.KUBERNETES / "etcd", processes.arguments(options, config.each("etcd-arg")))

"""`k3s server --cluster-reset --cluster-reset-restore-path=FILE`: a cluster of one member, from a snapshot."""

import subprocess
import time
from pathlib import Path

from . import etcd, log, paths, processes, stored_keys, tokens
from .config import Config
from .log import FatalError, NotCoveredError
from .members import EtcdError, etcdctl
from .settings import Node

# Under DATA/server. It tells the next start that the cluster may know another password for this node.
FLAG = "db/reset-flag"
# The certificates that etcd needs are inside it. Real k3s makes passing ones; this reads it without TLS.
_PLAIN = f"http://127.0.0.1:{etcd.CLIENT_PORT}"


def run(config: Config) -> None:
    if not config.switch("cluster-reset"):
        raise FatalError("invalid flag use; --cluster-reset required with --cluster-reset-restore-path")
    if config.text("server"):
        raise FatalError(
            "cannot perform cluster-reset while server URL is set - remove server from configuration before resetting"
        )
    if not config.text("cluster-reset-restore-path") or config.switch("etcd-s3"):
        raise NotCoveredError("--cluster-reset without a local snapshot")
    folder, snapshot = config.data / "server", Path(config.text("cluster-reset-restore-path"))
    password = _password(config, folder / "token")
    if not snapshot.is_file():
        raise FatalError(f"etcd: snapshot path does not exist: {snapshot}")
    if etcd.is_listening():
        raise FatalError(f"listen tcp 127.0.0.1:{etcd.CLIENT_PORT}: bind: address already in use")

    node, data = Node.of(config), folder / "db/etcd"
    if data.exists():
        old = data.rename(f"{data}-old-{int(time.time())}")
        log.info(f"Pre-restore etcd database moved to {old}")
    data.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    peer = etcd.peer_url(node)
    member = (f"--name={node.name}", f"--initial-cluster={node.name}={peer}", f"--initial-advertise-peer-urls={peer}")
    try:
        etcdctl(_PLAIN, None, "snapshot", "restore", str(snapshot), f"--data-dir={data}", *member)
        paths.write(folder / FLAG, "")
        files = _read_keys(node, data, password)
    except EtcdError as error:
        raise FatalError(f"starting kubernetes: failed to start cluster: {error}") from error
    # What was signed by other authorities is of no use now.
    for stale in (folder / "tls").rglob("*.crt"):
        stale.unlink()
    for name, content in files.items():
        paths.write(folder / name, content, 0o644 if name.endswith(".crt") else 0o600)
    log.info(
        "Managed etcd cluster membership has been reset, restart without --cluster-reset flag now. "
        "Backup and delete ${datadir}/server/db on each peer etcd server and rejoin the nodes"
    )


def _password(config: Config, token_file: Path) -> str:
    # k3s looks for this file even if --token-file names another.
    if not config.text("token") and not token_file.exists():
        raise FatalError(f"{token_file} does not exist, please pass --token to complete the restoration")
    try:
        return tokens.parse(config.secret("token") or token_file.read_text().strip()).secret
    except tokens.TokenError as error:
        raise FatalError(f"failed to normalize server token: {error}") from error


def _read_keys(node: Node, data: Path, password: str) -> dict[str, str]:
    options = {"name": node.name, "data-dir": data, "listen-client-urls": _PLAIN, "advertise-client-urls": _PLAIN}
    command = ["/usr/bin/setpriv", "--pdeathsig", "KILL", str(paths.KUBERNETES / "etcd"), *processes.arguments(options)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=etcd.environment()) as server:
        try:
            processes.wait_until(lambda: server.poll() is not None or _is_healthy())
            return stored_keys.load(_PLAIN, None, password) or {}
        finally:
            server.terminate()


def _is_healthy() -> bool:
    try:
        etcdctl(_PLAIN, None, "endpoint", "health")
    except EtcdError:
        return False
    return True

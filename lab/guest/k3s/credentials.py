"""A server's authorities, certificates, passwords and encryption key, under DATA/server."""

import base64
import csv
import io
import json
import secrets
from pathlib import Path

from . import kube, paths, pki, tokens
from .log import FatalError
from .pki import Identity

# Stem under tls/, and the name in the certificate.
AUTHORITIES = {
    "server-ca": "k3s-server-ca",
    "client-ca": "k3s-client-ca",
    "request-header-ca": "k3s-request-header-ca",
    "etcd/server-ca": "etcd-server-ca",
    "etcd/peer-ca": "etcd-peer-ca",
}
# What every server of a cluster holds alike.
_SHARED_FILES = (
    *(f"tls/{stem}.{suffix}" for stem in AUTHORITIES for suffix in ("crt", "key")),
    "tls/service.key",
    "cred/passwd",
    "cred/encryption-config.json",
)
_CLIENTS = {
    "admin": Identity("system:admin", ["system:masters"]),
    "supervisor": Identity("system:k3s-supervisor", ["system:masters"]),
    "kube-apiserver": Identity("system:apiserver", ["system:masters"]),
    "controller": Identity("system:kube-controller-manager"),
    "scheduler": Identity("system:kube-scheduler"),
    "k3s-cloud-controller": Identity("k3s-cloud-controller-manager"),
}


class Credentials:
    def __init__(self, folder: Path) -> None:
        self.folder, self.tls, self.cred = folder, folder / "tls", folder / "cred"
        for each in (self.folder, self.tls, self.cred):
            each.mkdir(parents=True, exist_ok=True)
            each.chmod(0o700)
        self.authorities = {stem: pki.Authority(self.tls / stem, name) for stem, name in AUTHORITIES.items()}
        self.server_ca, self.client_ca = self.authorities["server-ca"], self.authorities["client-ca"]
        pki.ensure_key(self.tls / "service.key")

    def issue(self, api_hosts: set[str], etcd_hosts: set[str], api_port: int) -> None:
        """Create the leaf certificates, and renew those that are due."""
        for name, identity in _CLIENTS.items():
            stem = self.tls / f"client-{name}"
            self.client_ca.ensure(stem, identity)
            paths.write(self.cred / f"{name}.kubeconfig", kube.kubeconfig(api_port, self.server_ca.path, stem))
        both, members = pki.SERVER + pki.CLIENT, frozenset(etcd_hosts)
        for authority, leaf, identity in (
            ("server-ca", "serving-kube-apiserver", Identity("kube-apiserver", (), pki.SERVER, frozenset(api_hosts))),
            ("request-header-ca", "client-auth-proxy", Identity("system:auth-proxy")),
            ("etcd/server-ca", "etcd/client", Identity("etcd-client")),
            ("etcd/server-ca", "etcd/server-client", Identity("etcd-server", (), both, members)),
            ("etcd/peer-ca", "etcd/peer-server-client", Identity("etcd-peer", (), both, members)),
        ):
            self.authorities[authority].ensure(self.tls / leaf, identity)

    def passwords(self) -> dict[str, str]:
        """The passwords of the users `server` and `node`."""
        path = self.cred / "passwd"
        return {row[1]: row[0] for row in csv.reader(path.read_text().splitlines())} if path.exists() else {}

    def set_tokens(self, token: str, agent_token: str) -> None:
        stored = self.passwords().get("server")
        server = self._password(token) if token else stored or secrets.token_hex(16)
        if stored and stored != server:
            raise FatalError(
                "starting kubernetes: preparing server: bootstrap data already found and encrypted with different token"
            )
        node = self._password(agent_token) if agent_token else server
        table = io.StringIO()
        csv.writer(table).writerows([[node, "node", "node", "k3s:agent"], [server, "server", "server", "k3s:server"]])
        paths.write(self.cred / "passwd", table.getvalue())

        token_file = paths.write(self.folder / "token", tokens.pinned(self.server_ca.pem, f"server:{server}") + "\n")
        paths.link(self.folder / "node-token", token_file)
        if node == server:
            paths.link(self.folder / "agent-token", token_file)
        else:
            paths.write(self.folder / "agent-token", tokens.pinned(self.server_ca.pem, f"node:{node}") + "\n")

    def encryption_config(self) -> Path:
        path = self.cred / "encryption-config.json"
        if not path.exists():
            key = {"name": "aescbckey", "secret": base64.b64encode(secrets.token_bytes(32)).decode()}
            config = {
                "kind": "EncryptionConfiguration",
                "apiVersion": "apiserver.config.k8s.io/v1",
                "resources": [{"resources": ["secrets"], "providers": [{"aescbc": {"keys": [key]}}, {"identity": {}}]}],
            }
            paths.write(path, json.dumps(config))
        return path

    def shared(self) -> dict[str, str]:
        return {name: (self.folder / name).read_text() for name in _SHARED_FILES if (self.folder / name).exists()}

    def _password(self, text: str) -> str:
        try:
            token = tokens.parse(text)
            token.check(self.server_ca.pem)
        except tokens.TokenError as error:
            raise FatalError(f"starting kubernetes: preparing server: {error}") from error
        if token.is_bootstrap:
            raise FatalError(
                "failed to normalize server token; must be in format K10<CA-HASH>::<USERNAME>:<PASSWORD> or <PASSWORD>"
            )
        return token.secret

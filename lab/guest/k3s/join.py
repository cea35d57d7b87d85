"""The joining side: verify the server, then fetch settings and certificates, retrying for ever as k3s does."""

import http.client
import json
import secrets
import ssl
import time
from collections.abc import Mapping
from contextlib import closing
from datetime import timedelta
from http import HTTPStatus
from pathlib import Path

from . import kube, log, paths, pki, tokens
from .balancer import address_of
from .settings import Cluster, Node

_TIMEOUT = 10
_RETRY = 2


class JoinError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Session:
    """A connection to a server whose CA matches the token."""

    def __init__(self, url: str, token: str, user: str, is_local: bool = False) -> None:
        self.url, self.is_local = url.rstrip("/"), is_local
        parsed = tokens.parse(token)
        if not url.startswith("https://"):
            raise JoinError(f"only https:// URLs are supported, invalid scheme: {url}")
        self._authorization = parsed.authorization(user)
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        try:
            self._ca = self._send("/cacerts", unverified, {}, None)
        except JoinError as error:
            raise JoinError(f"failed to get CA certs: {error}") from error
        try:
            self._send("/cacerts", kube.tls_context(self._ca), {}, None)
        except (JoinError, ssl.SSLError) as error:
            raise JoinError(f"CA cert validation failed: {error}") from error
        if not parsed.ca_hash:
            log.warning(
                "Cluster CA certificate is not trusted by the host CA bundle, but the token does not include a CA hash."
            )
        parsed.check(self._ca)

    def request(
        self, route: str, stem: Path | None = None, headers: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> bytes:
        """Call a route with the token, and with the client certificate `<stem>.crt` if that can be used."""
        headers = {"Authorization": self._authorization, **(headers or {})}
        return self._send(f"/v1-k3s/{route}", self._context(stem), headers, body)

    def _context(self, stem: Path | None) -> ssl.SSLContext:
        # A real server passes over a certificate that it cannot verify. Ours would end the handshake.
        try:
            if stem and _issued_here(stem, self._ca):
                return kube.tls_context(self._ca, stem)
        except (OSError, ValueError):
            pass
        return kube.tls_context(self._ca)

    def _send(self, path: str, context: ssl.SSLContext, headers: Mapping[str, str], body: bytes | None) -> bytes:
        host, port = address_of(self.url)
        call = f'{"Post" if body else "Get"} "{self.url}{path}"'
        try:
            with closing(http.client.HTTPSConnection(host, port, context=context, timeout=_TIMEOUT)) as connection:
                connection.request("POST" if body else "GET", path, body, headers)
                response = connection.getresponse()
                content = response.read()
        except TimeoutError as error:
            raise JoinError(
                f"{call}: context deadline exceeded (Client.Timeout exceeded while awaiting headers)"
            ) from error
        except ssl.SSLCertVerificationError as error:
            raise JoinError(f"{call}: tls: failed to verify certificate: x509: {error.verify_message}") from error
        except ConnectionRefusedError as error:
            raise JoinError(f"{call}: dial tcp {host}:{port}: connect: connection refused") from error
        except (OSError, http.client.HTTPException) as error:
            raise JoinError(f"{call}: read tcp {host}:{port}: read: connection reset by peer") from error
        if response.status != 200:
            raise JoinError(_explain(self.url + path, response.status, content), response.status)
        return content


def join(
    url: str, shown_url: str, token: str, node: Node, folder: Path, is_local: bool = False
) -> tuple[Session, Cluster]:
    """Fill the agent's folder with fresh certificates. Does not return until a server has accepted the node."""
    while True:
        try:
            session = Session(url, token, "node", is_local)
        except (JoinError, tokens.TokenError) as error:
            log.error(f"Failed to validate connection to cluster at {shown_url}: {error}")
        else:
            try:
                return session, fetch(session, node, folder, paths.NODE_PASSWORD)
            except JoinError as error:
                log.info(f"Waiting to retrieve agent configuration; server is not ready: {error}")
        time.sleep(_RETRY)


def fetch(session: Session, node: Node, folder: Path, password_file: Path) -> Cluster:
    kubelet = folder / "client-kubelet"
    try:
        cluster = Cluster.decode(session.request("config", kubelet))
    except JoinError as error:
        raise JoinError(f"failed to retrieve configuration from server: {error}") from error
    for name in ("client-ca.crt", "server-ca.crt"):
        paths.write(folder / name, session.request(name, kubelet))

    if not password_file.exists():
        paths.write(password_file, secrets.token_hex(16) + "\n")
    headers = {
        "k3s-Node-Name": node.name,
        "k3s-Node-Password": password_file.read_text().strip(),
        "k3s-Node-IP": ",".join(node.ips + node.external_ips),
    }
    for name in ("serving-kubelet.crt", "client-kubelet.crt"):
        path = folder / name
        try:
            paths.write(path, _node_certificate(session, path, kubelet, headers))
        except JoinError as error:
            reason = f"{session.url}/v1-k3s/{name}: {_status_text(error.status)}" if error.status else str(error)
            if error.status == 403:
                reason = (
                    f"Node password rejected, duplicate hostname or contents of '{password_file}' may not match "
                    "server node-passwd entry, try enabling a unique node name with the --with-node-id flag"
                )
            raise JoinError(f"{path}: {reason}") from error
    for name in ("client-kube-proxy.crt", "client-k3s-controller.crt"):
        paths.write(folder / name, session.request(name, kubelet, body=_signing_request(folder / name)))
    return cluster


def _node_certificate(session: Session, path: Path, kubelet: Path, headers: Mapping[str, str]) -> bytes:
    body = _signing_request(path)
    try:
        return session.request(path.name, kubelet, headers, body)
    except JoinError as error:
        if error.status != 401 or not kubelet.with_suffix(".crt").exists():
            raise
    if session.is_local:  # A server vouches for its own node.
        return session.request(path.name, None, headers, body)
    # k3s means to fall back on the token, but sends the same request again with its body already spent.
    # So after its Node is deleted, an agent joins only once client-kubelet.crt is gone, whatever its token.
    log.info("Node authorization rejected, retrying without client certificate authentication")
    raise JoinError(f'Post "{session.url}/v1-k3s/{path.name}": http: ContentLength={len(body)} with Body length 0')


def _signing_request(certificate: Path) -> bytes:
    return pki.signing_request(pki.ensure_key(certificate.with_suffix(".key")))


def _issued_here(stem: Path, server_ca: bytes) -> bool:
    """Whether the certificate is current and came from the cluster that has this CA."""
    current = pki.remaining(pki.read(stem.with_suffix(".crt"))) > timedelta(0)
    known_ca = stem.with_name("server-ca.crt").read_bytes() == server_ca
    return (
        current and known_ca and stem.with_name("client-ca.crt").read_bytes() in stem.with_suffix(".crt").read_bytes()
    )


def _explain(url: str, status: int, content: bytes) -> str:
    try:
        return str(json.loads(content)["message"])
    except (ValueError, KeyError, TypeError):
        return f"{url}: {_status_text(status)}"


def _status_text(status: int) -> str:
    return f"{status} {HTTPStatus(status).phrase}"

"""The routes that a node joins by: /cacerts, /ping and /v1-k3s/."""

import base64
import hmac
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from http import HTTPStatus

from cryptography import x509

from . import endpoints, kube, log, node_passwords, pki
from .credentials import Credentials
from .pki import Identity
from .settings import Cluster

_AGENT_GROUPS = {"k3s:agent", "system:bootstrappers", "system:nodes"}
_PASSWORD_GROUPS = {"node": "k3s:agent", "server": "k3s:server"}


@dataclass(frozen=True)
class Request:
    path: str
    headers: Mapping[str, str]
    body: bytes = b""
    certificate: Identity | None = None


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes


class _RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def refusal(status: int, message: str) -> Response:
    reason = HTTPStatus(status).phrase.replace(" ", "")
    body = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": message, "reason": reason}
    return Response(status, json.dumps({**body, "code": status}).encode())


class Supervisor:
    def __init__(self, credentials: Credentials, cluster: Cluster, api: kube.Client, etcd_url: str = "") -> None:
        self._credentials, self._cluster, self._api, self._etcd_url = credentials, cluster, api, etcd_url
        self.ready = False

    def answer(self, request: Request) -> Response:
        try:
            return Response(200, self._route(request))
        except _RefusedError as error:
            log.error(f"Sending HTTP {error.status} response for {request.path}: {error}")
            return refusal(error.status, str(error))
        except kube.ApiError:
            return refusal(503, "apiserver not ready")

    def _route(self, request: Request) -> bytes:
        server_ca, client_ca = self._credentials.server_ca, self._credentials.client_ca
        if request.path == "/cacerts":
            return server_ca.pem
        if request.path == "/ping":
            return b"pong"
        if not self.ready:
            raise _RefusedError(503, "starting")

        route = request.path.removeprefix("/v1-k3s/")
        caller = request.certificate or self._authenticate(request.headers.get("authorization", ""))
        if not ({"k3s:server"} if route == "server-bootstrap" else _AGENT_GROUPS).intersection(caller.groups):
            raise _RefusedError(403, "forbidden")
        match route:
            case "readyz":
                return b"ok"
            case "config":
                return self._cluster.encode()
            case "apiservers":
                return json.dumps(endpoints.addresses(self._api)).encode()
            case "server-bootstrap":
                shared = {"files": self._credentials.shared(), "cluster": asdict(self._cluster), "etcd": self._etcd_url}
                return json.dumps(shared).encode()
            case "server-ca.crt":
                return server_ca.pem
            case "client-ca.crt":
                return client_ca.pem
            case "client-kube-proxy.crt":
                return _sign(client_ca, Identity("system:kube-proxy"), request)
            case "client-k3s-controller.crt":
                return _sign(client_ca, Identity("system:k3s-controller"), request)
            case "client-kubelet.crt":
                name = self._node_name(request, caller)
                return _sign(client_ca, Identity(f"system:node:{name}", ["system:nodes"]), request)
            case "serving-kubelet.crt":
                name = self._node_name(request, caller)
                hosts = {name, "localhost", "127.0.0.1", "::1", *request.headers.get("k3s-node-ip", "").split(",")}
                return _sign(server_ca, Identity(name, (), pki.SERVER, frozenset(hosts - {""})), request)
        raise _RefusedError(404, "page not found")

    def _authenticate(self, authorization: str) -> Identity:
        scheme, _, value = authorization.partition(" ")
        if scheme == "Basic":
            for user, password in self._credentials.passwords().items():
                if hmac.compare_digest(value.encode(), base64.b64encode(f"{user}:{password}".encode())):
                    return Identity(user, [_PASSWORD_GROUPS[user]])
        elif scheme == "Bearer" and value:
            review = self._api.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": value}})
            if review["status"].get("authenticated"):
                return Identity(review["status"]["user"]["username"], review["status"]["user"]["groups"])
        raise _RefusedError(401, "not authorized")

    def _node_name(self, request: Request, caller: Identity) -> str:
        """The name that the caller asks for, once it has shown its right to it."""
        name = request.headers.get("k3s-node-name", "").lower()
        password = request.headers.get("k3s-node-password", "")
        if not name or not password:
            raise _RefusedError(400, f"node {'password' if name else 'name'} not set")
        if "system:nodes" in caller.groups:
            if caller.user != f"system:node:{name}":
                raise _RefusedError(400, "header node name does not match auth node name")
            if not self._api.find(f"{kube.NODES}/{name}"):
                raise _RefusedError(401, f'unable to verify node identity: nodes "{name}" not found')
        if not node_passwords.accepts(self._api, name, password):
            raise _RefusedError(403, f"unable to verify password for node {name}: hash does not match")
        return name


def _sign(authority: pki.Authority, identity: Identity, request: Request) -> bytes:
    try:
        key = x509.load_der_x509_csr(request.body).public_key()
    except ValueError as error:
        raise _RefusedError(400, "the body is not a certificate request") from error
    return authority.sign(identity, key)

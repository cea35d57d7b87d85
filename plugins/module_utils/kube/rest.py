"""A minimal Kubernetes client for commands that must answer at once.

Importing lightkube takes several times as long as a whole `kubectl cordon`, and these commands send three requests.
"""

from __future__ import annotations

import base64
import http.client
import json
import os
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlencode, urlsplit

from ..base.errors import FleetError

Json = dict[str, Any]
FORBIDDEN, NOT_FOUND, CONFLICT, GONE, TOO_MANY = 403, 404, 409, 410, 429


class Api(Protocol):
    def request(self, method: str, path: str, body: object = None) -> Any:
        """The decoded answer. A PATCH is a JSON merge patch. Raises ApiRefused or ApiUnreachable."""


class ApiUnreachable(FleetError):
    pass


class ApiRefused(FleetError):
    def __init__(self, code: int, status: Mapping[str, Any]) -> None:
        self.code = code
        self.message = str(status.get("message") or f"HTTP {code}")
        self.causes = [str(cause.get("message")) for cause in (status.get("details") or {}).get("causes") or []]
        super().__init__(f"The Kubernetes API refused: {self.message}")


class _Connection(http.client.HTTPConnection):
    """Unlike HTTPSConnection, it can expect a name other than the one it dials (`tls-server-name`)."""

    def __init__(self, address: tuple[str, int], timeout: float, tls: ssl.SSLContext, name: str) -> None:
        super().__init__(*address, timeout=timeout)
        self._tls, self._name = tls, name

    def connect(self) -> None:
        super().connect()
        self.sock = self._tls.wrap_socket(self.sock, server_hostname=self._name)


class Rest:
    """The current context of a kubeconfig, read once. Each thread keeps one connection. Proxies are ignored."""

    def __init__(self, kubeconfig: Path, timeout: float = 10, config: Json | None = None) -> None:
        """`config` is the file's content, from a caller that has parsed it."""
        self._timeout = timeout
        self._local = threading.local()
        try:
            cluster, user = _current_context(config or _parse(kubeconfig))
            self._server = urlsplit(cluster["server"])
            if self._server.scheme != "https":
                raise FleetError(f"The kubeconfig {kubeconfig} names a server without TLS. Use an https:// address.")
            if "exec" in user or "auth-provider" in user:
                fix = "Use one with a certificate or a token, or run `gpufleet login`."
                raise FleetError(f"The kubeconfig {kubeconfig} logs in through a plugin. {fix}")
            self._address = (str(self._server.hostname), self._server.port or 443)
            self._name = cluster.get("tls-server-name") or self._address[0]
            self._tls = _tls(cluster, user, kubeconfig.parent)
            token = (kubeconfig.parent / user["tokenFile"]).read_text() if "tokenFile" in user else user.get("token")
            self._login = {"Authorization": f"Bearer {''.join(token.split())}"} if token else {}
        except OSError as error:
            raise FleetError(f"The kubeconfig {kubeconfig} cannot be used: {error}") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            # A parser's message would quote the file, which may hold a key.
            raise FleetError(f"{kubeconfig} is not a complete kubeconfig. Check it with `kubectl version`.") from None

    def request(self, method: str, path: str, body: object = None) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": kind, "User-Agent": "gpufleet", **self._login}
        data = None if body is None else json.dumps(body).encode()
        try:
            code, answer = self._exchange(method, self._server.path.rstrip("/") + path, data, headers)
        except (OSError, http.client.HTTPException) as error:
            raise ApiUnreachable(f"The Kubernetes API at {self._server.netloc} cannot be reached: {error}") from None
        document = _decoded(answer)
        if code >= 300 or document is None:
            raise ApiRefused(code, document or {})
        return document

    @property
    def server(self) -> str:
        return self._server.netloc

    def watch(self, path: str, seconds: int = 300, **query: str) -> Iterator[bytes]:
        """Each event of a collection, undecoded, until the server ends the watch.

        Without a `resourceVersion` in the query, it starts with what the server's cache has. Asking for the newest
        state instead fails on a quiet collection, wherever the datastore does not tell that cache of its progress.
        """
        connection = _Connection(self._address, self._timeout, self._tls, self._name)
        try:
            parameters = urlencode({"watch": "true", "timeoutSeconds": seconds, "resourceVersion": "0", **query})
            headers = {"User-Agent": "gpufleet", **self._login}
            connection.request("GET", f"{self._server.path.rstrip('/')}{path}?{parameters}", headers=headers)
            connection.sock.settimeout(seconds + self._timeout)
            response = connection.getresponse()
            if response.status != 200:
                raise ApiRefused(response.status, _decoded(response.read()) or {})
            yield from response
        except (OSError, http.client.HTTPException) as error:
            raise ApiUnreachable(f"The Kubernetes API at {self._server.netloc} cannot be reached: {error}") from None
        finally:
            connection.close()

    def _exchange(self, method: str, path: str, data: bytes | None, headers: dict[str, str]) -> tuple[int, bytes]:
        def send(connection: _Connection) -> tuple[int, bytes]:
            self._local.connection = None
            try:
                connection.request(method, path, data, headers)
                response = connection.getresponse()
                answer = response.read()
            except BaseException:
                connection.close()
                raise
            self._local.connection = connection
            return response.status, answer

        if kept := getattr(self._local, "connection", None):
            with suppress(ConnectionError, ssl.SSLEOFError):  # The server may have closed it while it was idle.
                return send(kept)
        return send(_Connection(self._address, self._timeout, self._tls, self._name))


def find(api: Api, path: str) -> Json | None:
    """None if the object, or its kind, is not there."""
    try:
        return dict(api.request("GET", path))
    except ApiRefused as error:
        if error.code != NOT_FOUND:
            raise
    return None


def pages(api: Api, path: str, size: int = 500, **query: str) -> Iterator[Json]:
    """A listing in parts, all of one moment, so that a large one is never in memory at once."""
    position: dict[str, str] = {}
    while True:
        page = api.request("GET", f"{path}?{urlencode({'limit': size, **query, **position})}")
        position = {"continue": page["metadata"].get("continue")}
        yield page
        if not position["continue"]:
            return


def _decoded(answer: bytes) -> Json | None:
    try:
        document = json.loads(answer)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


def _parse(kubeconfig: Path) -> Any:
    import yaml

    from ..base import safe_yaml

    try:
        return safe_yaml.load(kubeconfig.read_bytes())
    except safe_yaml.Excessive as error:
        raise FleetError(error.about(kubeconfig)) from None
    except yaml.YAMLError:
        raise ValueError from None


def _current_context(config: Json) -> tuple[Json, Json]:
    def named(kind: str, name: str) -> Json:
        return dict({entry["name"]: entry[kind] for entry in config[f"{kind}s"]}[name])

    context = named("context", config["current-context"])
    return named("cluster", context["cluster"]), named("user", context["user"])


def _tls(cluster: Json, user: Json, folder: Path) -> ssl.SSLContext:
    def pem(section: Json, key: str) -> bytes:
        if section.get(f"{key}-data"):
            return base64.b64decode(section[f"{key}-data"])
        return Path(folder, section[key]).read_bytes() if section.get(key) else b""

    context = ssl.create_default_context(cadata=pem(cluster, "certificate-authority").decode() or None)
    # Python 3.13 turns this on, and it refuses certificates that Kubernetes' own clients accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate := pem(user, "client-certificate"):
        with _as_file(certificate + b"\n" + pem(user, "client-key")) as path:
            context.load_cert_chain(path)
    return context


@contextmanager
def _as_file(secret: bytes) -> Iterator[str]:
    """OpenSSL reads a key only from a path. Where the system can, that path is in memory."""
    with ExitStack() as stack:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("key")
            stack.callback(os.close, descriptor)
            path = f"/proc/self/fd/{descriptor}"
        else:
            from tempfile import NamedTemporaryFile

            path = stack.enter_context(NamedTemporaryFile()).name
        Path(path).write_bytes(secret)
        yield path

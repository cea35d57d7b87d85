"""A small Kubernetes client. Lab hosts have no client library, and kubectl is too slow to start for each call."""

import base64
import http.client
import json
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import yaml

Object = dict[str, Any]

SECRETS = "/api/v1/namespaces/kube-system/secrets"
NODES = "/api/v1/nodes"


class ApiError(Exception):
    """A refusal, or with status 0 no answer at all."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def amount(quantity: object) -> float:
    found = re.fullmatch(r"(.*?)(?:([mkKMGTPE])(i?))?", str(quantity))
    assert found
    number, prefix, binary = found.groups()
    power = -1 if prefix == "m" else " KMGTPE".index((prefix or " ").upper())
    return float(number) * (1024.0 if binary else 1000.0) ** power


def tls_context(ca: bytes, stem: Path | None = None) -> ssl.SSLContext:
    """Trusts one CA, and presents `<stem>.crt` if given."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=ca.decode())
    if stem:
        context.load_cert_chain(stem.with_suffix(".crt"), stem.with_suffix(".key"))
    return context


def kubeconfig(port: int, ca: Path, stem: Path, embed: bool = False) -> str:
    def entry(key: str, path: Path) -> dict[str, str]:
        return {f"{key}-data": base64.b64encode(path.read_bytes()).decode()} if embed else {key: str(path)}

    cluster_name, user_name, context_name = ("default",) * 3 if embed else ("local", "user", "Default")
    cluster = {"server": f"https://127.0.0.1:{port}", **entry("certificate-authority", ca)}
    user = entry("client-certificate", stem.with_suffix(".crt")) | entry("client-key", stem.with_suffix(".key"))
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster_name, "cluster": cluster}],
            "users": [{"name": user_name, "user": user}],
            "contexts": [{"name": context_name, "context": {"cluster": cluster_name, "user": user_name}}],
            "current-context": context_name,
        }
    )


class Client:
    def __init__(self, port: int, ca: Path, stem: Path | None, host: str = "127.0.0.1", token: str = "") -> None:
        self._address = (host, port)
        self._context = tls_context(ca.read_bytes(), stem)
        self._login = {"Authorization": f"Bearer {token}"} if token else {}

    def call(self, method: str, path: str, body: Object | None = None) -> Object:
        content = b"".join(self._lines(method, path, body))
        return json.loads(content) if content.startswith(b"{") else {}

    def find(self, path: str) -> Object | None:
        try:
            return self.call("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def discard(self, path: str) -> None:
        try:
            self.call("DELETE", path)
        except ApiError as error:
            if error.status != 404:
                raise

    def answers(self, path: str) -> bool:
        try:
            self.call("GET", path)
        except ApiError:
            return False
        return True

    def snapshots(self, path: str, key: str = "name") -> Iterator[dict[str, Object]]:
        """All objects of a collection: at first, after each change, and at least once a minute.

        `key` is the field of their metadata that they are listed by. Across namespaces, only `uid` tells them apart.
        """
        while True:
            try:
                listing = self.call("GET", path)
                objects = {item["metadata"][key]: item for item in listing["items"]}
                yield dict(objects)
                since = listing["metadata"]["resourceVersion"]
                query = f"{'&' if '?' in path else '?'}watch=1&timeoutSeconds=60&resourceVersion={since}"
                for line in self._lines("GET", path + query):
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        break
                    name = event["object"]["metadata"][key]
                    objects[name] = event["object"]
                    if event["type"] == "DELETED":
                        del objects[name]
                    yield dict(objects)
            except (ApiError, json.JSONDecodeError):
                time.sleep(1)

    def _lines(self, method: str, path: str, body: Object | None = None) -> Iterator[bytes]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection = http.client.HTTPSConnection(*self._address, context=self._context, timeout=75)
        try:
            with closing(connection):
                headers = {"Content-Type": kind, **self._login}
                connection.request(method, path, None if body is None else json.dumps(body), headers)
                response = connection.getresponse()
                if response.status >= 300:
                    raise ApiError(response.status, response.read().decode(errors="replace"))
                yield from response
        except (OSError, http.client.HTTPException) as error:
            raise ApiError(0, f"{method} {path}: {error}") from error

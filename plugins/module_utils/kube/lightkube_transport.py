"""Requests through lightkube, which knows the other ways to log in, such as the exec plugins of EKS, GKE and OIDC."""

from __future__ import annotations

import json
import ssl
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import ConnectionParams, ExecAuth
from lightkube.config.models import NameValue, UserExec

from ..base.errors import FleetError
from .kubeconfig import Context, with_one_context


class LightkubeTransport:
    failures: tuple[type[Exception], ...] = (httpx2.HTTPError, OSError)

    def __init__(self, context: Context, timeout: float) -> None:
        # Of a file and data of the same name, lightkube would take the file.
        cluster = {key: value for key, value in context.cluster.items() if not context.cluster.get(f"{key}-data")}
        content = with_one_context("one", cluster, context.user)
        config: Any = KubeConfig.from_dict(content, context.file).get()
        try:
            options = ConnectionParams(httpx2.Timeout(timeout), trust_env=False).httpx_params(config)
        except ConfigError as error:
            fix = "Use one with a certificate, a token or an exec plugin."
            raise FleetError(f"The kubeconfig {context.file} cannot be used: {error}. {fix}") from None
        if isinstance(options["auth"], ExecAuth):
            options["auth"] = _Plugin(context, config.user.exec)
        options["verify"].verify_flags &= ~ssl.VERIFY_X509_STRICT
        # The API server takes longer to compress a large listing than to send it.
        self._client = httpx2.Client(**options, headers={"Accept-Encoding": "identity"})
        self._timeout, self._extensions = timeout, {"sni_hostname": context.cluster.get("tls-server-name")}

    def send(self, method: str, path: str, data: bytes | None, headers: dict[str, str]) -> tuple[int, bytes]:
        response = self._client.request(method, path, content=data, headers=headers, extensions=self._extensions)
        return response.status_code, response.content

    @contextmanager
    def stream(self, path: str, headers: dict[str, str], silence: float) -> Iterator[tuple[int, Iterator[bytes]]]:
        timeout = httpx2.Timeout(self._timeout, read=silence)
        with self._client.stream("GET", path, headers=headers, timeout=timeout, extensions=self._extensions) as answer:
            yield answer.status_code, _lines(answer.iter_bytes())


class _Plugin(ExecAuth):
    """Adds what kubectl does: version v1, KUBERNETES_EXEC_INFO, and a path from the kubeconfig's folder."""

    def __init__(self, context: Context, given: UserExec) -> None:
        self._subject = f"The login plugin {given.command} of the kubeconfig {context.file}"
        self._hint = given.installHint or "Install it."
        info: dict[str, Any] = {"apiVersion": given.apiVersion, "kind": "ExecCredential"}
        info["spec"] = {"interactive": False}
        if context.user["exec"].get("provideClusterInfo"):
            info["spec"]["cluster"] = context.cluster
        variables = [*(given.env or ()), NameValue("KUBERNETES_EXEC_INFO", json.dumps(info))]
        command = str(context.file.absolute().parent / given.command) if "/" in given.command else given.command
        # lightkube only checks this version, and the answer is the same in all.
        super().__init__(UserExec("client.authentication.k8s.io/v1beta1", command, variables, given.args))

    def sync_auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        try:
            yield from super().sync_auth_flow(request)
        except OSError as error:
            raise FleetError(f"{self._subject} cannot be run: {error.strerror}. {self._hint}") from None
        except ConfigError as error:
            raise FleetError(f"{self._subject} failed. Log in with kubectl first. {str(error).strip()}") from None
        except (KeyError, TypeError, ValueError):
            raise FleetError(f"{self._subject} gave no token. Use a plugin that gives one.") from None


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """httpx2's own would also split at characters that JSON leaves as they are."""
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from (line + b"\n" for line in whole)
    if rest:
        yield rest

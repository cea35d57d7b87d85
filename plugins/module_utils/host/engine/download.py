"""Downloads, checked before they are used. Without a proxy of the machine's, the usual environment variables count."""

from __future__ import annotations

import base64
import hashlib
import http.client
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from ...base.errors import FleetError
from .proxy import URL_SETTING, Proxy, load

ATTEMPTS = 3
T = TypeVar("T")


class NotThere(FleetError):
    """The server has answered that it has no such file."""


class BadRange(FleetError):
    """The file is shorter than the part that was said to be here already."""


class _ProxyHandler(urllib.request.ProxyHandler):
    """Decides anew after each redirect, and knows ranges."""

    def __init__(self, proxy: Proxy) -> None:
        super().__init__({"http": proxy.url, "https": proxy.url})
        self._proxy = proxy

    def proxy_open(self, req: urllib.request.Request, proxy: str, type: str) -> Any:
        if self._proxy.bypasses(urlsplit(req.full_url).hostname or ""):
            req.remove_header("Proxy-authorization")
            return None
        return super().proxy_open(req, proxy, type)


def shown(url: str) -> str:
    """The address without a password."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def transfer(
    url: str,
    setting: str,
    consume: Callable[[Any], T],
    proxy: Proxy | None = None,
    headers: Callable[[], Mapping[str, str]] = dict,
) -> T:
    """What `consume` makes of the response. It and `headers` are called again for each attempt.

    `setting` names the mirror variable, for the error message. `proxy` is by default the machine's.
    """
    proxy = proxy or load()
    opener = urllib.request.build_opener(*([_ProxyHandler(proxy)] if proxy.url else []))
    login = urlsplit(url).netloc.rpartition("@")[0]
    attempt = 0
    while True:
        attempt += 1
        request = urllib.request.Request(shown(url), headers={"User-Agent": "gpufleet", **headers()})
        if login:
            basic = base64.b64encode(unquote(login).encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {basic}")
        try:
            with opener.open(request, timeout=30) as response:
                return consume(response)
        except (OSError, http.client.HTTPException) as error:
            code = error.code if isinstance(error, urllib.error.HTTPError) else None
            absent = code in (404, 410) or isinstance(getattr(error, "reason", None), FileNotFoundError)
            if attempt == ATTEMPTS or absent or (code and code < 500):
                kind = NotThere if absent else BadRange if code == 416 else FleetError
                raise kind(_failure(url, setting, proxy, error)) from None
            time.sleep(attempt)


def _failure(url: str, setting: str, proxy: Proxy, error: Exception) -> str:
    parts = urlsplit(url)
    if proxy.url and parts.scheme != "file" and not proxy.bypasses(parts.hostname or ""):
        way, suspect = " through the proxy", f", {URL_SETTING}"
    else:
        way = suspect = ""
    fix = f"Check the version{suspect} and the network, or point {setting} at a mirror."
    return f"Cannot download {shown(url)}{way}: {error}. {fix}"


def fetch(url: str, setting: str, sha256: str = "", proxy: Proxy | None = None) -> bytes:
    content: bytes = transfer(url, setting, lambda response: response.read(), proxy)
    found = hashlib.sha256(content).hexdigest()
    if sha256 and found != sha256:
        raise FleetError(
            f"{shown(url)} has the SHA-256 digest {found}, not {sha256}, and was not used. Check {setting}."
        )
    return content


def read_sums(text: bytes) -> dict[str, str]:
    """By name, the digests in a list as `sha256sum` writes it."""
    rows = (line.split() for line in text.decode("utf-8-sig", errors="replace").splitlines())
    return {words[1].lstrip("*"): words[0].lower() for words in rows if len(words) == 2}


def published_digest(sums_url: str, asset: str, setting: str) -> str:
    """The digest of exactly that file."""
    digest = read_sums(fetch(sums_url, setting)).get(asset)
    if not digest:
        raise FleetError(f"{shown(sums_url)} lists no digest for {asset}. Check {setting}.")
    return digest

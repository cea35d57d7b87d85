"""Downloads, checked before they are used. Proxies come from the usual environment variables."""

from __future__ import annotations

import base64
import hashlib
import http.client
import time
import urllib.error
import urllib.request
from urllib.parse import unquote, urlsplit

from ..errors import FleetError

ATTEMPTS = 3


def shown(url: str) -> str:
    """The address without a password."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def fetch(url: str, setting: str, sha256: str = "") -> bytes:
    """`setting` names the mirror variable, for the error message."""
    request = urllib.request.Request(shown(url), headers={"User-Agent": "gpufleet"})
    login = urlsplit(url).netloc.rpartition("@")[0]
    if login:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}")
    for attempt in range(1, ATTEMPTS + 1):
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                content: bytes = response.read()
            break
        except (OSError, http.client.HTTPException) as error:
            if attempt == ATTEMPTS or (isinstance(error, urllib.error.HTTPError) and error.code < 500):
                raise FleetError(
                    f"Cannot download {shown(url)}: {error}. Check the version and the network, "
                    f"or point {setting} at a mirror."
                ) from None
            time.sleep(attempt)
    found = hashlib.sha256(content).hexdigest()
    if sha256 and found != sha256:
        raise FleetError(
            f"{shown(url)} has the SHA-256 digest {found}, not {sha256}, and was not used. Check {setting}."
        )
    return content


def published_digest(sums_url: str, asset: str, setting: str) -> str:
    """The digest of exactly that file in a list as `sha256sum` writes it."""
    for line in fetch(sums_url, setting).decode("utf-8-sig", errors="replace").splitlines():
        words = line.split()
        if len(words) == 2 and words[1].lstrip("*") == asset:
            return words[0].lower()
    raise FleetError(f"{shown(sums_url)} lists no digest for {asset}. Check {setting}.")

"""The Secrets that tie a node name to the machine that first used it."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Container
from datetime import UTC, datetime, timedelta

from . import kube, log

_SUFFIX = ".node-password.k3s"
_TYPE = "k3s.cattle.io/node-password"
_ORPHAN_LIFE = timedelta(minutes=10)


def accepts(api: kube.Client, node: str, password: str) -> bool:
    """Whether the password is the name's own. The first one seen becomes that."""
    secret = api.find(f"{kube.SECRETS}/{node}{_SUFFIX}")
    if secret:
        stored = base64.b64decode(secret["data"]["hash"]).decode()
        return hmac.compare_digest(stored, _hash(password, stored.split(":")[1]))
    body = {
        "metadata": {"name": node + _SUFFIX},
        "type": _TYPE,
        "immutable": True,
        "stringData": {"hash": _hash(password, secrets.token_hex(8))},
    }
    try:
        api.call("POST", kube.SECRETS, body)
    except kube.ApiError as error:
        if error.status not in (403, 422):
            raise
        log.warning(f"Failed to ensure node-password secret for node {node}: {error}")
    return True


def forget(api: kube.Client, node: str) -> None:
    api.discard(f"{kube.SECRETS}/{node}{_SUFFIX}")


def forget_orphans(api: kube.Client, nodes: Container[str]) -> None:
    for secret in api.call("GET", f"{kube.SECRETS}?fieldSelector=type={_TYPE}")["items"]:
        node = secret["metadata"]["name"].removesuffix(_SUFFIX)
        age = datetime.now(UTC) - datetime.fromisoformat(secret["metadata"]["creationTimestamp"])
        if node not in nodes and age > _ORPHAN_LIFE:
            forget(api, node)


def _hash(password: str, salt: str) -> str:
    digest = hashlib.scrypt(password.encode(), salt=salt.encode(), n=2**10, r=8, p=1, dklen=64)
    return f"$1:{salt}:10:8:1:{base64.b64encode(digest).decode().rstrip('=')}"

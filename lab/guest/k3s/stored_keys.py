"""k3s' bootstrap data: the cluster's keys, kept in etcd under the server token, so that a snapshot holds them too."""

import base64
import hashlib
import json
import secrets
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from .log import FatalError
from .members import etcdctl

_PREFIX = "/bootstrap"
_NONCE = 12


def save(endpoint: str, tls: Path, password: str, files: dict[str, str]) -> None:
    if load(endpoint, tls, password) is None:
        etcdctl(endpoint, tls, "put", _key(password), stdin=seal(password, files))


def load(endpoint: str, tls: Path | None, password: str) -> dict[str, str] | None:
    found = json.loads(etcdctl(endpoint, tls, "get", "--prefix", _PREFIX, "--write-out=json")).get("kvs", [])
    stored = {base64.b64decode(each["key"]).decode(): base64.b64decode(each["value"]).decode() for each in found}
    if not stored:
        return None
    if _key(password) not in stored:
        raise FatalError("bootstrap data already found and encrypted with different token")
    salt, _, text = stored[_key(password)].partition(":")
    sealed = base64.b64decode(text)
    return dict(json.loads(_cipher(password, salt).decrypt(sealed[:_NONCE], sealed[_NONCE:], None)))


def seal(password: str, files: dict[str, str]) -> str:
    salt, nonce = secrets.token_hex(8), secrets.token_bytes(_NONCE)
    sealed = nonce + _cipher(password, salt).encrypt(nonce, json.dumps(files).encode(), None)
    return f"{salt}:{base64.b64encode(sealed).decode()}"


def _key(password: str) -> str:
    return f"{_PREFIX}/{hashlib.sha256(password.encode()).hexdigest()[:12]}"


def _cipher(password: str, salt: str) -> AESGCM:
    return AESGCM(hashlib.pbkdf2_hmac("sha1", password.encode(), salt.encode(), 4096, 32))

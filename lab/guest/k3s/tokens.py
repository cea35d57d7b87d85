"""k3s' token forms: `K10<CA hash>::<user>:<password>`, `K10<CA hash>::<id>.<secret>`, and either one bare."""

import base64
import hashlib
import re
from dataclasses import dataclass

_BOOTSTRAP = re.compile(r"[a-z0-9]{6}\.[a-z0-9]{16}")


class TokenError(Exception):
    pass


@dataclass(frozen=True)
class Token:
    ca_hash: str
    secret: str
    is_bootstrap: bool

    def authorization(self, user: str) -> str:
        """The HTTP header. k3s picks the user by the joining role, whatever user the token names."""
        if self.is_bootstrap:
            return f"Bearer {self.secret}"
        return "Basic " + base64.b64encode(f"{user}:{self.secret}".encode()).decode()

    def check(self, ca: bytes) -> None:
        if self.ca_hash and self.ca_hash != hash_ca(ca):
            raise TokenError(
                f"token CA hash does not match the Cluster CA certificate hash: {self.ca_hash} != {hash_ca(ca)}"
            )


def parse(text: str) -> Token:
    if not text:
        raise TokenError("token must not be empty")
    if not text.startswith("K10"):
        return Token("", text, is_bootstrap=bool(_BOOTSTRAP.fullmatch(text)))
    ca_hash, separator, credentials = text.removeprefix("K10").partition("::")
    if not separator:
        ca_hash, credentials = "", ca_hash
    if len(ca_hash) not in (0, 64):
        raise TokenError("invalid token CA hash length")
    if _BOOTSTRAP.fullmatch(credentials):
        return Token(ca_hash, credentials, is_bootstrap=True)
    password = credentials.partition(":")[2]
    if not password:
        raise TokenError("invalid token format")
    return Token(ca_hash, password, is_bootstrap=False)


def hash_ca(ca: bytes) -> str:
    return hashlib.sha256(ca).hexdigest()


def pinned(ca: bytes, credentials: str) -> str:
    return f"K10{hash_ca(ca)}::{credentials}"

import base64
import hashlib

import pytest

BLOB = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"


class Keys:
    """Synthetic keys: the right form, and no use for signing."""

    @staticmethod
    def public(seed):
        return f"ssh-ed25519 {base64.b64encode(BLOB + hashlib.sha256(seed.encode()).digest()).decode()}"

    @staticmethod
    def private(seed):
        body = base64.encodebytes(b"openssh-key-v1\0" + BLOB + hashlib.sha256(seed.encode()).digest() + bytes(64))
        return f"-----BEGIN OPENSSH PRIVATE KEY-----\n{body.decode()}-----END OPENSSH PRIVATE KEY-----\n"


@pytest.fixture
def key():
    return Keys


@pytest.fixture
def registration():
    def make(name, port, **spec):
        usual = {"owner": "ann", "tunnelPort": port, "tunnelKey": Keys.public(name), "hostKey": Keys.public(f"{name}!")}
        return {
            "metadata": {"name": name, "creationTimestamp": f"2026-01-01T00:00:{port % 60:02}Z"},
            "spec": usual | spec,
        }

    return make

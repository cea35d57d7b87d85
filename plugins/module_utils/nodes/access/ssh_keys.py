"""SSH keys. All are Ed25519, so a public key has exactly one valid spelling."""

from __future__ import annotations

import base64
import re

_TYPE = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"
_KEY_BYTES = 32


def is_public(text: object) -> bool:
    """Whether `text` is a bare public key, and so safe to put in a file that sshd or ssh reads."""
    pattern = r"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI[A-P][A-Za-z0-9+/]{42}"
    return isinstance(text, str) and re.fullmatch(pattern, text) is not None


def public_of(private: str | None) -> str | None:
    """The public half, which OpenSSH's format holds in the clear. None for a missing or damaged key."""
    armour = r"-----BEGIN OPENSSH PRIVATE KEY-----(.+)-----END OPENSSH PRIVATE KEY-----"
    match = re.fullmatch(armour, (private or "").strip(), re.DOTALL)
    try:
        key = base64.b64decode(match[1] if match else "").partition(_TYPE)[2][:_KEY_BYTES]
    except ValueError:
        return None
    return f"ssh-ed25519 {base64.b64encode(_TYPE + key).decode()}" if len(key) == _KEY_BYTES else None

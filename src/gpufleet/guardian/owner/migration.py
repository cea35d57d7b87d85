"""Rewrites, once, a policy file with a word processor's quotes or invisible characters, which release 0.1.0 took.

The guardian's unit runs it before the guardian, and outside its sandbox, in which /etc cannot be written.
"""

import sys
from contextlib import suppress

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.text import decode
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import POLICY, STATE_DIR
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from . import policy_file, reclaims
from .policy import Policy

ORIGINAL = f"{STATE_DIR}/policy.yaml.orig"
LOCK_SECONDS = 3
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"", "\u200b\ufeff")


def migrated(content: bytes) -> bytes:
    """The same bytes, unless only their plain form gives the policy that they stood for."""
    with suppress(FleetError):
        plain = decode(content, POLICY).translate(_PLAIN).encode()
        if policy_file.parse(plain, POLICY) != _meaning(content):
            return plain
    return content


def migrate(host: Host) -> None:
    """If the file cannot be written, the guardian's last good policy stays in force, and is the same."""
    with reclaims.lock(host, LOCK_SECONDS):
        if (content := host.read_bytes(POLICY)) and (plain := migrated(content)) != content:
            host.write(ORIGINAL, content, 0o600)
            policy_file.write(host, plain)
            print(f"{POLICY} has been rewritten in plain characters. The original is {ORIGINAL}.")


def _meaning(content: bytes) -> Policy | None:
    with suppress(FleetError):
        return policy_file.parse(content, POLICY)
    return None


if __name__ == "__main__":
    try:
        migrate(Host())
    except OSError as error:
        sys.exit(f"{POLICY} cannot be rewritten in plain characters: {error.strerror}. Use straight quotes in it.")

"""The files that gpufleet keeps for ssh on a user's own machine."""

import os
import tempfile
from pathlib import Path

from ..base.errors import FleetError
from ..nodes.access import ssh_keys


def write(path: Path, text: str) -> None:
    """For the user alone, and in one step: another run may be reading it."""
    nearest = next(folder for folder in path.parents if folder.exists())
    if os.geteuid() == 0 and nearest.stat().st_uid != 0:
        raise FleetError(f"{nearest} is another user's, so root keeps no key there. Run this without sudo.")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("wb", dir=path.parent, delete=False) as draft:
        draft.write(os.fsencode(text))
    Path(draft.name).replace(path)


def own_public_key(path: Path) -> str:
    """The pair is made when it is first asked for."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    if not public_of(path):
        made = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
        write(path, made.decode())
    return public_of(path)


def public_of(path: Path) -> str:
    return (path.exists() and ssh_keys.public_of(path.read_text())) or ""


def quoted(path: Path) -> str:
    """For a setting in which ssh replaces tokens such as %h."""
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

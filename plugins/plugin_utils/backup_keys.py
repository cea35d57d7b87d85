"""What a backup is encrypted to, and what opens it. No message here repeats a value, since it may be a secret."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from ..module_utils.base.errors import FleetError
from ..module_utils.base.values import BadSetting
from ..module_utils.host.engine.k3s_layout import UNITS
from ..module_utils.host.engine.system import Host
from ..module_utils.host.engine.systemd import HEADER, UNIT_DIR
from ..module_utils.host.lifecycle.backup.envelope import Envelope
from . import age_keys
from .backups import typed_path

KEY_FILE = "~/.config/gpufleet/backup.key"
_SHORTEST = 12


class Lock(NamedTuple):
    """`key_file` has the recipients' keys, if gpufleet knows of them. It is `new` if this run makes it."""

    passphrase: str = ""
    recipients: tuple[str, ...] = ()
    key_file: str = ""
    new: bool = False

    @property
    def note(self) -> str:
        if self.key_file:
            opener = f"the key in {self.key_file} on the controller. Copy that file"
        else:
            opener = f"{'your passphrase' if self.passphrase else 'the key of one of its recipients'}. Copy that"
        return f"The backup opens only with {opener} to a safe place, apart from the servers and the backups."


def choose(passphrase: object, recipients: object, key_file: object, controller: Host, check_mode: bool) -> Lock:
    phrase, named = _passphrase(passphrase, "backup_passphrase"), _recipients(recipients)
    if phrase and named:
        raise BadSetting("backup_passphrase", "is set, and so is backup_recipients", "age takes one or the other.")
    if phrase and len(phrase) < _SHORTEST:
        raise BadSetting("backup_passphrase", "is short enough to guess", f"Use at least {_SHORTEST} characters.")
    if phrase or named:
        return Lock(phrase, named)
    path = typed_path(key_file, "backup_key_file", "Name a file, or set backup_passphrase or backup_recipients.")
    if new := not os.path.lexists(path):
        if HEADER.strip() in (controller.read(f"{UNIT_DIR}/{UNITS['server']}") or ""):
            raise FleetError(
                "This controller is a server, and a key made here would be lost with it. Set backup_passphrase, "
                "or set backup_recipients to the public half of an age or SSH key that you keep elsewhere."
            )
        if check_mode:
            return Lock(key_file=str(path), new=True)
        _make(path)
    return Lock("", tuple(_identities(path, "backup_key_file", "Name another.")), str(path), new)


def opener(envelope: Envelope, passphrase: object, key_file: object) -> dict[str, str]:
    """The one `passphrase` or `identity` that a server needs in order to open this backup."""
    if not envelope.sealed:
        return {}
    if not envelope.recipients:
        name = "restore_passphrase"
        if not (phrase := _passphrase(passphrase, name)):
            raise BadSetting(name, "is not set, and the backup is encrypted to a passphrase", "Set it.")
        if not age_keys.passphrase_fits(envelope.sealed, phrase):
            raise BadSetting(name, "does not open this backup", "Give the one that it was made with.")
        return {"passphrase": phrase}
    name, then = "restore_key_file", f" It was in {envelope.key_file}." if envelope.key_file else ""
    fix = f"Name the file with the key of {' or '.join(envelope.recipients)}.{then}"
    found = _identities(path := typed_path(key_file, name, fix), name, fix)
    for recipient in found.keys() & envelope.recipients:
        return {"identity": found[recipient]}
    raise BadSetting(name, f"is {path}, which does not open this backup", fix)


def _passphrase(value: object, name: str) -> str:
    if value is not None and not isinstance(value, str):
        raise BadSetting(name, "was not read as text", "Put it in quotes.")
    return value or ""


def _recipients(value: object) -> tuple[str, ...]:
    """A list, or text as in age's recipients files and in authorized_keys."""
    lines = "\n".join(map(str, value if isinstance(value, list) else [value or ""])).splitlines()
    found: list[str] = []
    for line in (line.partition("#")[0].strip() for line in lines):
        found += [" ".join(line.split()[:2])] if line.startswith("ssh-") else line.replace(",", " ").split()
    if not all(map(age_keys.is_recipient, found)) or (not found and any(map(str.strip, lines))):
        fix = "Give whole public keys, which start with age1, ssh-ed25519 or ssh-rsa."
        raise BadSetting("backup_recipients", "has an entry that is no public key", fix)
    return tuple(dict.fromkeys(found))


def _identities(path: Path, name: str, fix: str) -> dict[str, str]:
    try:
        found = age_keys.identities(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise BadSetting(name, f"is {path}, which cannot be read: {error.strerror}", fix) from None
    if not found:
        raise BadSetting(name, f"is {path}, which holds no key of age's, nor an SSH key without a passphrase", fix)
    return found


def _make(path: Path) -> None:
    """A link never replaces a file, so of two runs at once both use the first one's key."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as draft:
            draft.write(age_keys.generate())
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    except OSError as error:
        if not os.path.lexists(path):
            found = f"is {path}, which cannot be written: {error.strerror}"
            raise BadSetting("backup_key_file", found, "Name another.") from None

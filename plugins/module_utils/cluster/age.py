"""Encryption in age's format. It needs pyrage, which gpufleet's runtime has, and a controller may not."""

from collections.abc import Sequence
from typing import Any

from ..base.errors import FleetError


def encrypt(plain: bytes, passphrase: str, recipients: Sequence[str]) -> bytes:
    """To one or the other. What it returns has been decrypted again."""
    age = _library()
    try:
        if passphrase:
            sealed: bytes = age.passphrase.encrypt(plain, passphrase)
            opened = age.passphrase.decrypt(sealed, passphrase)
        else:
            # The recipients' keys are not here, so one more is made for reading back, and forgotten.
            passing = age.x25519.Identity.generate()
            theirs = [(age.x25519 if r.startswith("age1") else age.ssh).Recipient.from_str(r) for r in recipients]
            sealed = age.encrypt(plain, [*theirs, passing.to_public()])
            opened = age.decrypt(sealed, [passing])
    except (age.RecipientError, age.EncryptError, age.DecryptError) as error:
        raise FleetError(f"The backup could not be encrypted: {error}. Check backup_recipients.") from None
    if opened != plain:
        raise FleetError("The encrypted backup did not read back as it was written. Check this server's memory.")
    return sealed


def decrypt(sealed: bytes, passphrase: str, identity: str) -> bytes:
    """`identity` is one of age's secret keys, or a private key of OpenSSH's."""
    age = _library()
    try:
        if passphrase:
            return bytes(age.passphrase.decrypt(sealed, passphrase))
        if identity.startswith("AGE-"):
            return bytes(age.decrypt(sealed, [age.x25519.Identity.from_str(identity)]))
        return bytes(age.decrypt(sealed, [age.ssh.Identity.from_buffer(identity.encode())]))
    except (age.IdentityError, age.DecryptError, OSError) as error:
        raise FleetError(f"The backup is damaged, or this is not its key ({error}). Use another.") from None


def _library() -> Any:
    try:
        import pyrage
    except ImportError:
        raise FleetError("This server lacks the library that opens backups. Apply the role runtime first.") from None
    return pyrage

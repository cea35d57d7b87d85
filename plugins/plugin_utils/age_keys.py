"""age's keys, on a controller that has only what ansible-core needs. A server does the encrypting and decrypting."""

import base64
import re
from contextlib import suppress
from functools import reduce

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

_PUBLIC, _SECRET = "age", "age-secret-key-"
# Bech32, as in BIP 173.
_LETTERS = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
_GENERATOR = (0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)
# 32 bytes fill this many letters, with four bits to spare.
_KEY_LETTERS, _SPARE_BITS = 52, 4
# As in age itself. It takes 4 GiB.
_MOST_WORK = 22


def generate() -> str:
    """A key file, as age-keygen writes it."""
    key = X25519PrivateKey.generate()
    public, secret = _encode(_PUBLIC, key.public_key().public_bytes_raw()), _encode(_SECRET, key.private_bytes_raw())
    return f"# public key: {public}\n{secret.upper()}\n"


def identities(text: str) -> dict[str, str]:
    """The secret keys in a key file of age's or OpenSSH's, by their recipients."""
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_ssh_private_key(text.encode(), None).public_key()
        public = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
        return {public: text} if is_recipient(public) else {}
    keys = ((line, _decode(_SECRET, line.lower())) for line in map(str.strip, text.splitlines()))
    return {
        _encode(_PUBLIC, X25519PrivateKey.from_private_bytes(raw).public_key().public_bytes_raw()): line.upper()
        for line, raw in keys
        if raw
    }


def is_recipient(text: str) -> bool:
    with suppress(ValueError, UnsupportedAlgorithm):
        if text.startswith(("ssh-ed25519 ", "ssh-rsa ")):
            return bool(serialization.load_ssh_public_key(text.encode()))
    return bool(_decode(_PUBLIC, text))


def passphrase_fits(sealed: bytes, passphrase: str) -> bool:
    """Whether it unwraps the key in the header of an age file."""
    stanza = re.match(rb"age-encryption.org/v1\n-> scrypt ([\w+/]{22}) ([1-9][0-9]?)\n([\w+/]{43})\n", sealed)
    if not stanza or int(stanza[2]) > _MOST_WORK:
        return False
    try:
        salt, wrapped = base64.b64decode(stanza[1] + b"=="), base64.b64decode(stanza[3] + b"=")
        key = Scrypt(b"age-encryption.org/v1/scrypt" + salt, 32, 2 ** int(stanza[2]), 8, 1).derive(passphrase.encode())
        ChaCha20Poly1305(key).decrypt(bytes(12), wrapped, None)
    except (InvalidTag, ValueError):
        return False
    return True


def _encode(prefix: str, key: bytes) -> str:
    def step(state: int, value: int) -> int:
        terms = (term for bit, term in enumerate(_GENERATOR) if state >> (25 + bit) & 1)
        return reduce(int.__xor__, terms, (state & 0x1FFFFFF) << 5 ^ value)

    values = _fives(int.from_bytes(key) << _SPARE_BITS, _KEY_LETTERS)
    named = [*(ord(letter) >> 5 for letter in prefix), 0, *(ord(letter) & 31 for letter in prefix)]
    checksum = _fives(reduce(step, [*named, *values, *[0] * 6], 1) ^ 1, 6)
    return f"{prefix}1{''.join(_LETTERS[value] for value in (*values, *checksum))}"


def _decode(prefix: str, text: str) -> bytes | None:
    if not (match := re.fullmatch(f"{prefix}1([{_LETTERS}]{{{_KEY_LETTERS}}}).{{6}}", text)):
        return None
    key = (reduce(lambda number, letter: number << 5 | _LETTERS.index(letter), match[1], 0) >> _SPARE_BITS).to_bytes(32)
    return key if _encode(prefix, key) == text else None


def _fives(number: int, count: int) -> list[int]:
    return [number >> (5 * place) & 31 for place in reversed(range(count))]

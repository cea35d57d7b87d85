"""The text of registration tokens, access keys and machine credentials. Reading one needs no network."""

import base64
import hashlib
import re
import secrets
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from ...base.errors import Denied, FleetError

TOKEN, KEY, MACHINE = "gft", "gfk", "gfm"
NOUNS = {TOKEN: "registration token", KEY: "access key"}
FORMAT = "1"
PIN_PREFIX = "sha256//"
_ID, _SECRET, _PIN = 5, 20, 32  # bytes
_CHECKSUM = 7  # characters
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# What mail, chat and editors put around a token or break it with.
_NOISE = re.compile("[\\s\"'`<>\u00ab\u00bb\u00ad\u200b-\u200f\u2018-\u201f\u2060\ufeff]")


class BadCredential(FleetError):
    """The message never quotes the credential."""


class Credential(NamedTuple):
    """A registration token or an access key. `pin` is as curl's --pinnedpubkey takes it; addresses are host:port."""

    kind: str
    id: str
    secret: str
    pin: str
    addresses: tuple[str, ...]
    user: str = ""

    @property
    def text(self) -> str:
        payload = bytes.fromhex(self.id + self.secret) + base64.b64decode(self.pin.removeprefix(PIN_PREFIX))
        body = f"{self.kind}{FORMAT}_{_base32(payload + ' '.join([self.user, *self.addresses]).encode())}"
        return body + _checksum(body)

    def __repr__(self) -> str:
        return f"<{NOUNS[self.kind]} {self.id}>"


def generate(kind: str, pin: str, addresses: Sequence[str], user: str = "", request: str = "") -> Credential:
    """The same `request` gives the same id, by which a form that is sent twice is known."""
    id_ = hashlib.sha256(request.encode()).digest()[:_ID].hex() if request else secrets.token_hex(_ID)
    return Credential(kind, id_, secrets.token_hex(_SECRET), pin, tuple(addresses), user)


def made_already(credential: Credential) -> Denied:
    fix = "It cannot be shown again. If you have not copied it, revoke it and make another."
    return Denied(
        409, "made_already", f"This form has made the {NOUNS[credential.kind]} {credential.id} already. {fix}"
    )


def parse_token(text: str) -> Credential:
    return _parse(text, TOKEN)


def parse_key(text: str) -> Credential:
    return _parse(text, KEY)


def user_name(typed: str) -> str:
    name = typed.strip().lower()
    if len(name) > 63 or not re.fullmatch(r"[a-z0-9]+([.-][a-z0-9]+)*", name):
        fix = "Use at most 63 letters and digits, with single hyphens or dots between them."
        raise FleetError(f"{typed[:80]!r} cannot be a user's name. {fix}")
    return name


def lifetime(ttl: str, noun: str, longest: timedelta) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,7}) ?([smhd])", ttl.strip().lower())
    found = timedelta(seconds=int(match[1]) * _UNITS[match[2]]) if match else timedelta()
    if not timedelta() < found <= longest:
        fix = f"Give a number with a unit, such as 90m, 24h or 7d, of at most {longest.days} days."
        raise Denied(422, "bad_ttl", f"{ttl[:80]!r} cannot be a {noun}'s lifetime. {fix}")
    return found


def digest(secret: str) -> str:
    """What is stored. Secrets are long and random, so a slow hash would add nothing."""
    return f"sha256:{hashlib.sha256(secret.encode()).hexdigest()}"


def pin_of(public_key: bytes) -> str:
    """The pin of a SubjectPublicKeyInfo in DER."""
    return PIN_PREFIX + base64.b64encode(hashlib.sha256(public_key).digest()).decode()


def new_machine_key() -> str:
    return f"{MACHINE}{FORMAT}_{secrets.token_hex(32)}"


def is_machine_key(text: str) -> bool:
    return bool(re.fullmatch(rf"{MACHINE}{FORMAT}_[0-9a-f]{{64}}", text))


def machine_credential(key: str, node: str) -> str:
    """What a node presents to the hub."""
    return f"{key}@{node}"


def _parse(pasted: str, kind: str) -> Credential:
    noun, text = NOUNS[kind], _NOISE.sub("", pasted).lower()
    if not text:
        raise BadCredential(f"The {noun} is empty. Paste all of it: it starts with {kind}{FORMAT}_.")
    if text.startswith("k10"):
        raise BadCredential(f"This is a k3s token. Give gpufleet's {noun}, which starts with {kind}{FORMAT}_.")
    if kind == TOKEN and text.startswith(f"{KEY}{FORMAT}_"):
        raise BadCredential("This is an access key, not a registration token. Make one: `gpufleet node token create`.")
    if kind == KEY and text.startswith(f"{TOKEN}{FORMAT}_"):
        raise BadCredential("This is a registration token, not an access key. Give it to `gpufleet node install`.")
    body = text[:-_CHECKSUM]
    if not re.fullmatch(rf"{kind}[0-9]_[a-z2-7]+", text) or _checksum(body) != text[-_CHECKSUM:]:
        raise BadCredential(f"The {noun} is mistyped or cut short. Copy all of it again, from {kind}{FORMAT}_ on.")
    prefix, _, encoded = body.partition("_")
    if prefix != kind + FORMAT:
        raise BadCredential(f"The {noun} comes from another release of gpufleet. Install the hub's release.")
    try:
        payload = base64.b32decode(encoded.upper() + "=" * (-len(encoded) % 8))
        user, *addresses = payload[_ID + _SECRET + _PIN :].decode("ascii").split(" ")
    except ValueError:
        user, addresses = "", []
    if not addresses or not all(re.fullmatch(r"[a-z0-9.:\[\]-]+:[0-9]{1,5}", address) for address in addresses):
        raise BadCredential(f"The {noun} names no hub. Ask for a new one.")
    pin = PIN_PREFIX + base64.b64encode(payload[_ID + _SECRET : _ID + _SECRET + _PIN]).decode()
    return Credential(kind, payload[:_ID].hex(), payload[_ID : _ID + _SECRET].hex(), pin, tuple(addresses), user)


def _base32(data: bytes) -> str:
    return base64.b32encode(data).decode().rstrip("=").lower()


def _checksum(body: str) -> str:
    return _base32(hashlib.sha256(body.encode()).digest())[:_CHECKSUM]


def no_such_user(name: str) -> Denied:
    return Denied(404, "not_found", f"There is no user {name[:80]}. Add one with `gpufleet user add`.")

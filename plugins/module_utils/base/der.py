"""The two things that are read from a certificate where only the standard library is at hand."""

from datetime import datetime, timezone
from typing import NamedTuple

_UTC_TIME = 0x17
_EXPLICIT_VERSION = 0xA0


class _Element(NamedTuple):
    tag: int
    content: bytes
    whole: bytes


def not_after(certificate: bytes) -> float:
    """Like `public_key`, it raises IndexError or ValueError for what is no certificate."""
    end = _elements(_fields(certificate)[3].content)[1]
    form = "%y%m%d%H%M%SZ" if end.tag == _UTC_TIME else "%Y%m%d%H%M%SZ"
    return datetime.strptime(end.content.decode(), form).replace(tzinfo=timezone.utc).timestamp()


def public_key(certificate: bytes) -> bytes:
    return _fields(certificate)[5].whole


def _fields(certificate: bytes) -> list[_Element]:
    """Serial number, algorithm, issuer, validity, subject, public key and the rest."""
    signed = _elements(_elements(certificate)[0].content)[0]
    fields = _elements(signed.content)
    return fields[1:] if fields[0].tag == _EXPLICIT_VERSION else fields


def _elements(der: bytes) -> list[_Element]:
    found = []
    while der:
        start, length = 2, der[1]
        # OpenSSL also takes BER's open lengths. Misreading one could make us pin another key than it verified.
        if length == 0x80 or der[0] & 0x1F == 0x1F:
            raise ValueError("not DER")
        if length & 0x80:
            start += length & 0x7F
            length = int.from_bytes(der[2:start], "big")
        found.append(_Element(der[0], der[start : start + length], der[: start + length]))
        der = der[start + length :]
    return found

"""PCI addresses, as programs and people write them."""

from __future__ import annotations

import re

from .values import BadSetting, as_text

_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[01][0-9a-f]\.[0-7])")


def canonical(text: str) -> str | None:
    """The sysfs form of an address as sysfs, lspci or NVML writes it, or None if it is no address."""
    match = _ADDRESS.fullmatch(text.strip().lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def parse_address(value: object, name: str = "The PCI address") -> str:
    """Like `canonical`, for a value that a person gave."""
    text = as_text(value, name)
    address = canonical(text)
    if address is None:
        raise BadSetting(name, f"is {text!r}", 'Write it as `lspci -D` does, in quotes: "0000:41:00.0".')
    return address

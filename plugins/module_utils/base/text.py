"""How bytes that a person has saved become text."""

import json

from .errors import FleetError


def decode(content: bytes, subject: object, errors: str = "strict") -> str:
    """As `json.loads` reads bytes: UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return content.decode(json.detect_encoding(content), errors)
    except UnicodeDecodeError:
        raise FleetError(f"{subject} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None

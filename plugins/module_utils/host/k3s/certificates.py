"""When k3s' certificates end. k3s renews them only as it starts."""

from __future__ import annotations

import base64
import re
import time
from datetime import datetime, timezone

from ...errors import FleetError
from ..system import Host
from ..systemd import unit_state
from .layout import DATA, KUBELET_CERTIFICATE, UNITS

# A server renews within 120 days of the end (90 in older releases), so a restart any earlier would do nothing.
RENEW_SECONDS = 60 * 86400
LEAVES = (
    KUBELET_CERTIFICATE,
    f"{DATA}/agent/serving-kubelet.crt",
    f"{DATA}/server/tls/client-admin.crt",
    f"{DATA}/server/tls/serving-kube-apiserver.crt",
)
_UTC_TIME = 0x17
_EXPLICIT_VERSION = 0xA0


def expiry(host: Host, path: str) -> float | None:
    """The end of the file's first certificate, or None if it has none. The standard library has no parser for this."""
    match = re.search(r"-----BEGIN CERTIFICATE-----([^-]+)-----END", host.read(path) or "")
    try:
        certificate = _elements(base64.b64decode(match[1]) if match else b"")[0][1]
        fields = [field for field in _elements(_elements(certificate)[0][1]) if field[0] != _EXPLICIT_VERSION]
        kind, text = _elements(fields[3][1])[1]  # serial number, algorithm, issuer, validity
        end = datetime.strptime(text.decode(), "%y%m%d%H%M%SZ" if kind == _UTC_TIME else "%Y%m%d%H%M%SZ")
    except (IndexError, ValueError):
        return None
    return end.replace(tzinfo=timezone.utc).timestamp()


def expiring(host: Host) -> list[str]:
    ends = {path: expiry(host, path) for path in LEAVES}
    return [path for path, end in ends.items() if end is not None and end - time.time() < RENEW_SECONDS]


def renew(host: Host) -> str:
    """Restart a running k3s whose certificates are near their end, and say what happened. Pods keep running."""
    if not expiring(host):
        return "No certificate is near its end."
    running = [unit for unit in UNITS.values() if unit_state(host, unit).active]
    if not running:
        return "k3s is not running. It renews its certificates when it starts."
    host.must("systemctl", "try-restart", *running, timeout=900)
    if expiring(host):
        raise FleetError(
            f"k3s restarted but did not renew {', '.join(expiring(host))}. See journalctl -u {running[0]}."
        )
    return "Restarted k3s, which renewed its certificates."


def _elements(der: bytes) -> list[tuple[int, bytes]]:
    """The tag and content of each DER element at one level."""
    found = []
    while der:
        start, length = 2, der[1]
        if length & 0x80:
            start += length & 0x7F
            length = int.from_bytes(der[2:start], "big")
        found.append((der[0], der[start : start + length]))
        der = der[start + length :]
    return found

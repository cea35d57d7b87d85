"""When k3s' certificates end. k3s renews them only as it starts."""

from __future__ import annotations

import base64
import re
import time

from ....base import der
from ....base.errors import FleetError
from ....base.waiting import wait_until
from ...engine.k3s_layout import DATA, KUBELET_CERTIFICATE, UNITS
from ...engine.system import Host
from ...engine.systemd import unit_state

# A server renews within 120 days of the end (90 in older releases), so a restart any earlier would do nothing.
RENEW_SECONDS = 60 * 86400
LEAVES = (
    KUBELET_CERTIFICATE,
    f"{DATA}/agent/serving-kubelet.crt",
    f"{DATA}/server/tls/client-admin.crt",
    f"{DATA}/server/tls/serving-kube-apiserver.crt",
)


def expiry(host: Host, path: str) -> float | None:
    """The end of the file's first certificate, or None if it has none."""
    match = re.search(r"-----BEGIN CERTIFICATE-----([^-]+)-----END", host.read(path) or "")
    try:
        return der.not_after(base64.b64decode(match[1])) if match else None
    except (IndexError, ValueError):
        return None


def expiring(host: Host) -> list[str]:
    ends = {path: expiry(host, path) for path in LEAVES}
    return [path for path, end in ends.items() if end is not None and end - time.time() < RENEW_SECONDS]


def renew(host: Host, timeout: float = 300) -> str:
    """Restart a running k3s whose certificates are near their end, and say what happened. Pods keep running."""
    if not expiring(host):
        return "No certificate is near its end."
    running = [unit for unit in UNITS.values() if unit_state(host, unit).active]
    if not running:
        return "k3s is not running. It renews its certificates when it starts."
    host.must("systemctl", "try-restart", *running, timeout=900)
    # A server counts as started before its own agent has fetched new certificates.
    if not wait_until(lambda: not expiring(host), timeout, interval=1):
        raise FleetError(
            f"k3s restarted but did not renew {', '.join(expiring(host))}. See journalctl -u {running[0]}."
        )
    return "Restarted k3s, which renewed its certificates."

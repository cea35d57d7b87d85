"""Starting k3s and watching it. Left alone, a k3s that cannot join retries for ever."""

from __future__ import annotations

import re
import time

from ....base.errors import FleetError
from ....base.waiting import wait_until
from ...engine.k3s_layout import UNITS
from ...engine.system import Host
from ...engine.systemd import journal, unit_state
from .readiness import Readiness
from .settings import Settings

# What k3s logs, whether waiting can cure it, and what it means.
_CAUSES = (
    (
        "Node password rejected",
        False,
        "the cluster knows another machine as {name}. If that one is gone for good, run `kubectl delete node {name}`; "
        "if not, set gpufleet_node_name.",
    ),
    (
        "CA hash does not match",
        False,
        "{url} is not the cluster that its token is for. Check gpufleet_hub_address.",
    ),
    (
        "401 Unauthorized|not authorized|Node authorization rejected",
        True,
        "{url} rejects its token or certificate. Check the clocks, and run again.",
    ),
    (
        "failed to get CA certs|connection refused|no route to host|i/o timeout|no such host",
        True,
        "it cannot reach {url}. Check gpufleet_hub_address, and the firewalls on the way.",
    ),
)
_CRASHES_ALLOWED = 1


def launch(host: Host, settings: Settings, url: str | None) -> None:
    """`url` is the server to join, if any."""
    unit = UNITS[settings.role]
    host.must("systemctl", "stop", unit, timeout=180)
    since = time.time()
    readiness = Readiness(host, settings, since)
    host.must("systemctl", "start", "--no-block", unit)

    def hopeless() -> bool:
        state = unit_state(host, unit)
        log = "\n".join(journal(host, unit, since))
        refused = any(re.search(pattern, log) for pattern, curable, _ in _CAUSES if not curable)
        return refused or state.activity == "failed" or state.restarts > _CRASHES_ALLOWED

    wait_until(lambda: unit_state(host, unit).active or hopeless(), settings.timeout, interval=0.5)
    # A server counts as active once its API answers, and can still die of its network settings.
    if unit_state(host, unit).active:
        wait_until(lambda: readiness.check() or hopeless(), settings.timeout, interval=1)
    if not unit_state(host, unit).active or hopeless():
        raise FleetError(f"{unit} did not start: {explain(journal(host, unit, since), settings, url)}")
    readiness.insist()


def explain(log: list[str], settings: Settings, url: str | None) -> str:
    fatal = [line for line in log if "level=fatal" in line]
    # A first server logs refused connections to itself while it starts.
    for pattern, _, meaning in _CAUSES if url else ():
        lines = [line for line in fatal or log if re.search(pattern, line)]
        if lines:
            return f"{meaning.format(name=settings.node_name, url=url)}\nk3s said: {lines[-1]}"
    if fatal:
        return f"k3s gave up. Check k3s_config, and the files in /etc/rancher/k3s.\nk3s said: {fatal[-1]}"
    ending = "\n".join(log[-10:])
    return f"it crashed, or was not ready within {settings.timeout} seconds (k3s_timeout). Its log ends:\n{ending}"

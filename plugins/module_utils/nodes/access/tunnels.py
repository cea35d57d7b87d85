"""What the cluster knows of the tunnels. Each server's keeper reports under its own name in one ConfigMap."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypedDict

from ...base.errors import FleetError
from ...kube.client import Json, KubeClient
from ...kube.errors import Forbidden, NotFound
from .tunnel_layout import REPORTS, REPORTS_PATH

FORMAT = 1
REPORT_SECONDS = 20
# A server that has gone silent vouches for nothing. The margin allows for clocks that differ.
STALE_SECONDS = 120
NO_ENDPOINT = "The hub has no tunnel endpoint. Its operator must run the site playbook on the servers."


class NoEndpoint(FleetError):
    pass


class Endpoint(TypedDict):
    port: int
    host_key: str
    admin_key: str


class TunnelState(TypedDict):
    state: str
    reason: str
    servers: dict[str, str]
    remote_admin: bool


def publish(api: KubeClient, server: str, endpoint: Endpoint, up: Iterable[str]) -> None:
    data = {server: json.dumps({"version": FORMAT, "time": int(time.time()), **endpoint, "up": sorted(up)})}
    try:
        api.patch(REPORTS_PATH, {"data": data})
    except NotFound:
        api.request("POST", REPORTS_PATH.rpartition("/")[0], {"metadata": {"name": REPORTS}, "data": data})


class Reports:
    def __init__(self, data: Mapping[str, str]) -> None:
        self._reports = {server: report for server, text in data.items() if (report := _parse(text))}
        oldest = time.time() - STALE_SECONDS
        self._up = {server: set(r["up"]) for server, r in sorted(self._reports.items()) if r["time"] >= oldest}

    @classmethod
    def read(cls, api: KubeClient) -> Reports:
        with suppress(Forbidden, NotFound):
            return cls(api.read(REPORTS_PATH).get("data") or {})
        return cls({})

    def endpoint(self) -> Endpoint:
        if not self._reports:
            raise NoEndpoint(NO_ENDPOINT)
        newest = max(self._reports.values(), key=lambda report: report["time"])
        return Endpoint(port=newest["port"], host_key=newest["host_key"], admin_key=newest["admin_key"])

    def state(self, registration: Json | None) -> TunnelState | None:
        """As host/tunnel/status.py gives it on the node. None for a node without a tunnel."""
        if not registration or not registration["spec"].get("tunnelKey"):
            return None
        servers = {
            server: "up" if registration["metadata"]["name"] in up else "down" for server, up in self._up.items()
        }
        down = [server for server, state in servers.items() if state == "down"]
        if not servers:
            state, reason = "unknown", "no server has reported lately"
        elif len(down) == len(servers):
            state, reason = "down", "no server has a working forward to it"
        else:
            state, reason = "up", ""
        remote_admin = bool(registration["spec"].get("remoteAdmin"))
        return {"state": state, "reason": reason, "servers": servers, "remote_admin": remote_admin}


def _parse(text: str) -> dict[str, Any] | None:
    try:
        report = json.loads(text)
    except ValueError:
        return None
    return report if isinstance(report, dict) and report.get("version") == FORMAT else None

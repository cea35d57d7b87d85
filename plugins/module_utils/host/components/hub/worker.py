"""The plan that runs the worker beside the hub."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...engine.k3s_layout import ADMIN_KUBECONFIG
from ...engine.layout import PYTHON, RELEASE
from ...engine.plan import Plan
from ...engine.systemd import HEADER
from .layout import CONFINEMENT

UNIT = "gpufleet-worker.service"


def plan_worker(plan: Plan, options: Mapping[str, Any]) -> None:
    """Its start ends only once it has read the operations."""
    server = plan.manifest.section("settings").get("k3s", {}).get("node_name", "")
    plan.unit(UNIT, unit(server), options["runtime_digest"] or plan.host.read(RELEASE) or "")


def unit(server: str) -> str:
    return f"""{HEADER}[Unit]
Description=gpufleet worker
After=network.target k3s.service
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={PYTHON} -I -m gpufleet.worker --kubeconfig {ADMIN_KUBECONFIG} --name {server}
Restart=always
RestartSec=2
TimeoutStartSec=120
TimeoutStopSec=10
# Its copy of the administrators' SSH key goes when it stops.
RuntimeDirectory=gpufleet-worker
RuntimeDirectoryMode=0700
Environment=HOME=%t/gpufleet-worker XDG_CONFIG_HOME=%t/gpufleet-worker
# It is root in order to read k3s' kubeconfig, and changes nothing on this machine.
CapabilityBoundingSet=
NoNewPrivileges=yes
UMask=0077
MemoryMax=2G
ProtectSystem=strict
ProtectHome=yes
InaccessiblePaths=-/var/lib/rancher -/var/lib/kubelet
PrivateTmp=yes
PrivateDevices=yes
{CONFINEMENT}

[Install]
WantedBy=multi-user.target
"""

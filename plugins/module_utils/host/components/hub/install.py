"""The plans that run the hub service on a server, and the worker beside it."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from ....base.errors import FleetError
from ....base.waiting import wait_until
from ....nodes.access.hub_client import HubClient
from ....nodes.access.hub_settings import Settings
from ...engine.k3s_layout import ADMIN_KUBECONFIG
from ...engine.layout import PYTHON, RELEASE
from ...engine.plan import Plan
from ...engine.systemd import HARDENING, HEADER, failure
from ..k3s.address import parse_address
from ..k3s.cluster import RESTORED
from .layout import DATA, KUBECONFIG, STATE, UNIT, USER, WORKER_UNIT
from .settings import NETWORK, ROLE, is_private, read_settings, weak_points

_OBJECTS = "bring the hub's objects in the cluster up to date"
# For the units of the hub and the worker alike.
CONFINEMENT = f"""\
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX
{HARDENING}"""


class Setup(Protocol):
    """The cluster's side, `cluster.setup.Setup`, which needs more than the standard library."""

    account_token: str
    addresses: list[str]
    outdated: list[dict[str, Any]]
    strays: list[str]
    warnings: list[str]

    @property
    def pin(self) -> str: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def lacks_admin_key(self) -> bool: ...
    def want(self, settings: Settings, cluster: dict[str, str], variables: dict[str, str]) -> None: ...
    def diffs(self) -> list[dict[str, str]]: ...
    def apply(self, seconds: float) -> None: ...
    def sweep(self, seconds: float) -> None: ...
    def kubeconfig(self) -> str: ...
    def check_bucket(self, port: int) -> None: ...
    def await_admission(self, hub_kubeconfig: Path, seconds: float) -> None: ...


def plan_hub(plan: Plan, options: Mapping[str, Any], look: Callable[[], Setup]) -> None:
    """`look` reads the cluster. In check mode that may fail, since k3s may be only planned."""
    k3s = plan.manifest.settings("k3s")
    cluster = {key: options["cluster"].get(key, "") for key in ("url", "version", "ca_hash")}
    if restored := options["cluster"].get(RESTORED):
        cluster[RESTORED] = restored
    joined_at = parse_address(cluster["url"] or k3s.get("url"))
    if not joined_at or (k3s.get("role") != "server" and not plan.check_mode):
        raise FleetError("The hub runs on k3s servers, and this machine is none. Run the site playbook.")
    recorded = plan.manifest.section("settings").get(ROLE)
    try:
        setup = look()
    except FleetError as error:
        if not plan.check_mode:
            raise
        setup = None
        if recorded:
            plan.warnings.append(f"The hub's objects in the cluster were not checked. {error}")
    settings = read_settings(options, joined_at, setup.addresses if setup else [])

    if settings.first:
        plan.warnings += weak_points(len(options["further_servers"]) + 1, settings.addresses, options["named"])
    if settings.first and setup:
        setup.want(settings, cluster, _shared_variables(plan, settings, k3s))
        if setup.outdated:
            plan.add(_OBJECTS, lambda: setup.apply(settings.timeout), diff=setup.diffs())
        if setup.strays:
            plan.add(f"clear the lent machines: {'; '.join(setup.strays)}", lambda: setup.sweep(settings.timeout))
    elif settings.first and not recorded:
        plan.add(_OBJECTS, lambda: None)
    elif setup and not setup.pin:
        raise FleetError("The first server has not set up the hub yet. Run the site playbook on that one too.")
    plan.settings(ROLE, {"port": settings.port})
    plan.user(USER, comment="gpufleet hub")
    _plan_kubeconfig(plan, setup)
    code = options["runtime_digest"] or plan.host.read(RELEASE) or ""
    inputs = hashlib.sha256(f"{code} {setup.fingerprint}".encode()).hexdigest() if setup else None
    plan.unit(
        UNIT, unit(settings.port, k3s.get("node_name", "")), inputs or plan.manifest.section("inputs").get(UNIT, "")
    )

    hub = {"addresses": setup.addresses, "pin": setup.pin} if setup else {"addresses": settings.addresses, "pin": ""}
    plan.result.update(hub=hub, needs_admin_key=settings.first and (setup.lacks_admin_key if setup else not recorded))
    if setup:
        plan.warnings += setup.warnings
        started = time.time()
        plan.verify(lambda: setup.await_admission(plan.host.path(KUBECONFIG), settings.timeout))
        plan.verify(lambda: _await_health(plan, settings, setup.pin, started))
        plan.verify(lambda: setup.check_bucket(settings.port))


def _shared_variables(plan: Plan, settings: Settings, k3s: Mapping[str, Any]) -> dict[str, str]:
    shared = {name: mirror for name, mirror in settings.mirrors.items() if mirror and not is_private(mirror)}
    for name in (name for name, mirror in settings.mirrors.items() if is_private(mirror)):
        plan.warnings.append(f"{name} holds a login, so the hub does not pass it on. Owners must set it themselves.")
    return {**shared, **{f"gpufleet_{name}": k3s[name] for name in NETWORK if name in k3s}}


def _plan_kubeconfig(plan: Plan, setup: Setup | None) -> None:
    def write() -> None:
        assert setup
        plan.put(KUBECONFIG, setup.kubeconfig().encode(), 0o640, group=USER)

    if setup and setup.account_token:
        plan.file(KUBECONFIG, setup.kubeconfig(), 0o640, group=USER, secret=True, triggers=[UNIT])
    elif setup or not plan.host.exists(KUBECONFIG):
        plan.add(f"write {KUBECONFIG}", write, [UNIT])


def _await_health(plan: Plan, settings: Settings, pin: str, since: float) -> None:
    def healthy() -> bool:
        try:
            HubClient([f"127.0.0.1:{settings.port}"], pin, timeout=10).request("GET", "/healthz")
        except FleetError:
            return False
        return True

    if not wait_until(healthy, settings.timeout):
        raise failure(plan.host, UNIT, since - 60, f"The hub was not healthy within {settings.timeout} seconds.")


def unit(port: int, server: str) -> str:
    capability = "CAP_NET_BIND_SERVICE" if port < 1024 else ""
    return f"""{HEADER}[Unit]
Description=gpufleet hub
After=network.target k3s.service
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={PYTHON} -I -m gpufleet.hub --kubeconfig {KUBECONFIG} --port {port} --data {DATA} --name {server}
Restart=always
RestartSec=2
User={USER}
StateDirectory={STATE}
StateDirectoryMode=0700
AmbientCapabilities={capability}
CapabilityBoundingSet={capability}
NoNewPrivileges=yes
UMask=0077
LimitNOFILE=16384
MemoryMax=1G
ProtectSystem=strict
ProtectHome=yes
InaccessiblePaths=-/etc/rancher -/var/lib/rancher -/var/lib/kubelet
PrivateTmp=yes
PrivateDevices=yes
ProtectProc=invisible
{CONFINEMENT}
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""


def plan_worker(plan: Plan, options: Mapping[str, Any]) -> None:
    """Its start ends only once it has read the operations."""
    server = plan.manifest.settings("k3s").get("node_name", "")
    plan.unit(WORKER_UNIT, worker_unit(server), options["runtime_digest"] or plan.host.read(RELEASE) or "")


def worker_unit(server: str) -> str:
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

"""A server's end of the tunnels: an unprivileged sshd of its own, and the keeper that tells it whom to let in."""

from __future__ import annotations

import base64
import json
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ....base.errors import FleetError
from ....base.values import as_text
from ....base.waiting import wait_until
from ....kube.errors import ApiError, NotFound
from ....nodes.access import ssh_keys, tunnel_layout
from ....nodes.access.tunnel_layout import (
    ENDPOINT_DIR,
    KEEPER_UNIT,
    KEYS_NAMESPACE,
    KEYS_SECRET,
    PORTS,
    SSHD_UNIT,
    SSHD_USER,
)
from ...engine.k3s_layout import ADMIN_KUBECONFIG
from ...engine.layout import PYTHON, RELEASE
from ...engine.names import node_name
from ...engine.plan import Plan
from ...engine.system import Host
from ...engine.systemd import HEADER, failure, main_pid
from ..k3s.api import connect
from . import openssh, templates
from .settings import read_port

_FILES = {"host_key": tunnel_layout.ENDPOINT_HOST_KEY, "admin_key": tunnel_layout.ADMIN_KEY}
_START_SECONDS = 90
_SELINUX_UNIT = "gpufleet-sshd-ports.service"
MODULE = "gpufleet_sshd"
POLICY = f"{ENDPOINT_DIR}/{MODULE}.cil"

# A policy module of our own leaves the administrator's labels alone, and a unit takes it out again at uninstall.
_SELINUX_TEXT = f"""{HEADER}[Unit]
Description=SELinux labels for the ports of gpufleet's tunnel endpoint
Before={SSHD_UNIT}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'semodule --list-modules | grep -qw {MODULE} || semodule --install {POLICY}'
# Rebuilding the policy is slow, so the module stays over a reboot.
ExecStop=/bin/sh -c '[ "$$(systemctl is-system-running)" = stopping ] || semodule --remove {MODULE}'

[Install]
WantedBy=multi-user.target
"""


def plan_endpoint(plan: Plan, options: Mapping[str, object]) -> None:
    host = plan.host
    port, name = read_port(options["port"]), node_name(host, options["node_name"])
    digest = as_text(options["runtime_digest"], "runtime_digest") or host.read(RELEASE) or ""
    # In check mode the roles that come earlier have not run yet.
    if not plan.check_mode and not (host.exists(PYTHON) and host.exists(ADMIN_KUBECONFIG)):
        raise FleetError("The tunnel's endpoint belongs on a k3s server. Run the roles runtime, k3s and hub first.")

    shared = _shared_keys(host) if host.exists(ADMIN_KUBECONFIG) else None
    openssh.need(plan, server=True)
    # sshd refuses a user whose shell is missing, and a minimal system has no nologin.
    plan.user(SSHD_USER, shell="/bin/false", comment="gpufleet tunnel endpoint")
    plan.directory(tunnel_layout.ENDPOINT_DIR)
    plan.directory(tunnel_layout.GRANTS_DIR)
    _plan_keys(plan, shared)
    plan_selinux(plan, port)
    plan.file(tunnel_layout.ENDPOINT_CONFIG, templates.endpoint_config(port), triggers=[SSHD_UNIT])
    plan.unit(KEEPER_UNIT, templates.keeper_unit(port, name), digest)
    plan.unit(SSHD_UNIT, templates.SSHD_UNIT)
    if plan.steps:
        plan.verify(lambda: _observe(host, name, port))


def _plan_keys(plan: Plan, shared: dict[str, str] | None) -> None:
    host = plan.host

    def adopt() -> None:
        current = shared or _create_keys(host)
        plan.put(tunnel_layout.ENDPOINT_HOST_KEY, current["host_key"].encode(), 0o640, group=SSHD_USER)
        plan.put(tunnel_layout.ADMIN_KEY, current["admin_key"].encode(), 0o600)

    if shared is None or any(host.read(path) != shared[name].strip() for name, path in _FILES.items()):
        plan.add("take the tunnel keys that the servers share", adopt, triggers=[SSHD_UNIT, KEEPER_UNIT])
    else:
        plan.permissions(tunnel_layout.ENDPOINT_HOST_KEY, 0o640, group=SSHD_USER)
        plan.permissions(tunnel_layout.ADMIN_KEY, 0o600)


def public_keys(host: Host) -> dict[str, str]:
    """Those that the cluster holds. Empty if it has none yet."""
    return {name: str(ssh_keys.public_of(text)) for name, text in (_shared_keys(host) or {}).items()}


def _shared_keys(host: Host) -> dict[str, str] | None:
    try:
        data = connect(host).read(tunnel_layout.KEYS_PATH).get("data") or {}
    except NotFound:
        return None
    except ApiError as error:
        raise FleetError(f"The tunnel's keys cannot be read from the cluster: {error}") from None
    found = {name: base64.b64decode(data.get(name, "")).decode(errors="replace") for name in _FILES}
    if not all(map(ssh_keys.public_of, found.values())):
        raise FleetError(f"The Secret {KEYS_NAMESPACE}/{KEYS_SECRET} is damaged. Delete it, and run again.")
    return found


def _create_keys(host: Host) -> dict[str, str]:
    """Nodes have pinned the keys that this server may still hold, so those come before new ones."""
    held = {name: host.read(path) for name, path in _FILES.items()}
    data = {
        name: f"{text}\n" if ssh_keys.public_of(text) else openssh.generate_key(host) for name, text in held.items()
    }
    metadata = {"name": KEYS_SECRET, "namespace": KEYS_NAMESPACE}
    refusal = ""
    for each in (
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": KEYS_NAMESPACE}},
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data},
    ):
        try:
            connect(host).create(each)
        except ApiError as error:
            # Of servers that get here at once, the first wins and all read its keys.
            refusal = str(error)
    shared = _shared_keys(host)
    if shared is None:
        raise FleetError(f"The tunnel's keys cannot be stored in the cluster: {refusal}")
    return shared


def _observe(host: Host, name: str, port: int) -> None:
    since = time.time() - 30
    wanted = {"port": port, **{key: ssh_keys.public_of(host.read(path)) for key, path in _FILES.items()}}

    def answers() -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 5) as connection:
            greets = connection.recv(4) == b"SSH-"
            # If another sshd has the port, ours has ended.
            return greets and "[listener]" in (host.read(f"/proc/{main_pid(host, SSHD_UNIT)}/cmdline") or "")
        return False

    def published() -> bool:
        with suppress(ApiError, KeyError, ValueError):
            report: dict[str, Any] = json.loads(connect(host).read(tunnel_layout.REPORTS_PATH)["data"][name])
            return wanted.items() <= report.items()
        return False

    for unit, condition, fault in (
        (SSHD_UNIT, answers, f"does not answer on port {port}"),
        (KEEPER_UNIT, published, "has not reported to the cluster"),
    ):
        if not wait_until(condition, _START_SECONDS, 0.3):
            raise failure(host, unit, since, f"{unit} {fault}.")


def plan_selinux(plan: Plan, port: int) -> None:
    """SELinux lets sshd listen only on ports that are labelled for it."""
    if not plan.host.exists("/sys/fs/selinux/enforce"):
        return
    context = "(system_u object_r ssh_port_t ((s0) (s0)))"
    ports = (port, f"({PORTS[0]} {PORTS[-1]})")
    plan.file(POLICY, "".join(f"(portcon tcp {each} {context})\n" for each in ports), triggers=[_SELINUX_UNIT])
    plan.unit(_SELINUX_UNIT, _SELINUX_TEXT)

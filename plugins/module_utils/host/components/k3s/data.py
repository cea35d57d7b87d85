"""k3s' data folder. Started without it, a server founds a new cluster, and an agent gives its pods empty volumes."""

import tempfile
import time
from pathlib import Path

from ....base.errors import Problem
from ...engine.k3s_layout import (
    DATA,
    ETCD,
    JOINING,
    KUBELET_CERTIFICATE,
    KUBELET_KUBECONFIG,
    RESTORING,
    SERVER_TOKEN,
    UNITS,
)
from ...engine.manifest import Manifest
from ...engine.plan import Plan
from ...engine.system import Host
from ...engine.systemd import HEADER, UNIT_DIR, unit_state

MISSING = "data_missing"
NEW_CLUSTER, REJOIN = "gpufleet_allow_new_cluster", "gpufleet_allow_rejoin"
RESTORE = "run the playbook gpufleet.core.restore with a backup"
# What is there once k3s has run. k3s itself tells by the first whether a server has a database.
SIGNS = {"server": f"{ETCD}/member/wal", "agent": KUBELET_KUBECONFIG}
# What makes a server a member of one cluster. Its snapshots and the operator's manifests stay where they are.
_MEMBERSHIP = (ETCD, f"{DATA}/server/tls", f"{DATA}/server/cred", SERVER_TOKEN, KUBELET_CERTIFICATE)


def is_missing(host: Host, role: str) -> bool:
    """False if that cannot be seen, as without root."""
    try:
        host.path(SIGNS[role]).stat()
    except OSError as error:
        return isinstance(error, (FileNotFoundError, NotADirectoryError))
    return False


def is_lost(host: Host, manifest: Manifest) -> bool:
    """Whether the machine has been in a cluster, and its data is gone without gpufleet's doing."""
    role, pending = manifest.settings("k3s").get("role"), manifest.section("pending")
    if not role or not is_missing(host, role) or JOINING in pending or RESTORING in pending:
        return False
    return "uninstall" not in pending or unit_state(host, UNITS[role]).enabled


def loss(role: str, first: bool) -> Problem:
    what = "the cluster's database" if role == "server" else "its credentials and volumes"
    message = f"This machine has been a k3s {role}, but {DATA} no longer holds {what}."
    fix = "Mount its disk, or put the folder back, with k3s stopped. If the data is lost for good, "
    if first:
        fix += f"list a server that lives first in gpufleet_servers, or {RESTORE}. "
        fix += f"To found a new, empty cluster instead, set {NEW_CLUSTER}=true."
    else:
        fix += f"join afresh with {REJOIN}=true."
        fix += f" If no server is left, {RESTORE}." if role == "server" else ""
    return Problem(MISSING, message, fix)


def guard_file(role: str) -> str:
    return f"{UNIT_DIR}/{UNITS[role]}.d/gpufleet-data.conf"


def guard_text(role: str) -> str:
    """Not an assertion of systemd's: this is retried, so k3s starts by itself once the data is back."""
    complaint = f"{SIGNS[role]} is missing, so k3s does not start. Run gpufleet node doctor."
    return f"""{HEADER}[Unit]
RequiresMountsFor={DATA}

[Service]
ExecStartPre=/bin/sh -c 'test -e {SIGNS[role]} || {{ echo {complaint} >&2; exit 1; }}'
"""


def plan_guard(plan: Plan, role: str, lifted: bool) -> None:
    """It follows the start that makes the data, and takes no restart. `lifted` says that this plan removes it first."""
    path, text, reload = guard_file(role), guard_text(role), "k3s-guard"
    if lifted:
        plan.add(f"write {path}", lambda: plan.put(path, text.encode()), [reload])
    else:
        plan.file(path, text, triggers=[reload])
    summary = f"keep k3s from starting without its data in {DATA}"
    plan.follow_up(reload, summary, lambda: plan.host.must("systemctl", "daemon-reload"))


def lift_guard(host: Host, role: str) -> None:
    """For a start that is meant to find no data. Each start reloads systemd first."""
    host.path(guard_file(role)).unlink(missing_ok=True)


def set_aside(host: Host, before: str) -> None:
    """Move a stopped server's database and keys into a new folder, whose name says what they came `before`."""
    if found := [path for path in _MEMBERSHIP if host.exists(path)]:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        folder = Path(tempfile.mkdtemp(prefix=f"before-{before}-{stamp}-", dir=host.path(DATA)))
        for path in map(host.path, found):
            path.rename(folder / path.name)

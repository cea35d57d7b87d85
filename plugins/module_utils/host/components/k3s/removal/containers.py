"""The cluster's own containers, which outlive k3s. The owner's Docker and containerd have other shims and cgroups."""

import os
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .....base.errors import FleetError
from .....base.waiting import wait_until
from ....engine import mounts, undo
from ....engine.k3s_layout import CNI_RESULTS, DATA, RUN_DIR
from ....engine.plan import Plan
from ....engine.system import Host

TASKS = f"{RUN_DIR}/containerd/io.containerd.runtime.v2.task/k8s.io"
RUNC_STATE = "/run/containerd/runc/k8s.io"
CGROUPS = "/sys/fs/cgroup"
GRACE_SECONDS = 5
KILL_SECONDS = 60
# At the top of the tree. A cluster that the owner runs in Docker has its own, further down.
_POD_CGROUP = re.compile(r"^[0-9]+:[^:]*:/kubepods(\.slice)?(/|$)", re.MULTILINE)


def running_pods(host: Host) -> list[str]:
    """As `namespace/name`. It asks neither the cluster nor containerd, which may both be gone."""
    pods = set()
    for task in host.names(TASKS):
        labels = host.read_json(f"{TASKS}/{task}/config.json").get("annotations", {})
        alive = _in_a_pod(host, host.read(f"{TASKS}/{task}/init.pid") or "none")
        if alive and labels.get("io.kubernetes.cri.container-type") == "container":
            pods.add("/".join(labels.get(f"io.kubernetes.cri.sandbox-{key}", "?") for key in ("namespace", "name")))
    return sorted(pods)


def processes(host: Host) -> list[int]:
    """Those in pods, and those of the programs that k3s unpacks: containerd and its shims."""
    programs, own = f"{mounts.real(host, DATA)}/data/", host.link("/proc/self/ns/pid")

    def is_ours(pid: str) -> bool:
        # A k3s inside a container shows the same path.
        unpacked = host.link(f"/proc/{pid}/exe").startswith(programs) and host.link(f"/proc/{pid}/ns/pid") == own
        return (unpacked or _in_a_pod(host, pid)) and not _is_dead(host, pid)

    return [int(name) for name in host.names("/proc") if name.isdigit() and is_ours(name)]


def end(host: Host) -> None:
    def in_pods() -> list[int]:
        return [pid for pid in processes(host) if _in_a_pod(host, str(pid))]

    def send(pids: list[int], number: int) -> list[int]:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids

    send(in_pods(), signal.SIGTERM)
    wait_until(lambda: not in_pods(), GRACE_SECONDS)
    if not wait_until(lambda: not send(processes(host), signal.SIGKILL), KILL_SECONDS):
        stuck = ", ".join(f"{pid} ({host.read(f'/proc/{pid}/comm')})" for pid in processes(host))
        raise FleetError(
            f"These processes of the cluster do not end: {stuck}. They are stuck in the kernel, as on a dead network "
            "volume or a hung card. Reboot, then run the uninstall again."
        )
    _remove_cgroups(host)


def clear(plan: Plan, folders: Sequence[str]) -> None:
    """Once they have ended: unmount all that lies in these folders, and delete what they left elsewhere."""
    namespaces = network_namespaces(plan.host)
    mounts.unmount(plan.host, [*mounts.below(plan.host, folders), *namespaces])
    undo.delete(plan, *namespaces, *leftovers(plan.host))


def leftovers(host: Host) -> list[str]:
    """The containers' files in folders that other runtimes share."""
    found = []
    for task in host.names(TASKS):
        # containerd 1 keeps the shim's socket in the first of these files, and containerd 2 in the second.
        texts = (host.read(f"{TASKS}/{task}/{name}") or "" for name in ("address", "bootstrap.json"))
        found += [f"{RUNC_STATE}/{task}", *re.findall(r"/run/containerd/s/[0-9a-f]+", " ".join(texts))]
    for result in _networked(host):
        sandbox = result.get("containerId", "")
        found += [f"{CNI_RESULTS}/cni-loopback-{sandbox}-lo"] if re.fullmatch(r"[0-9a-f]+", sandbox) else []
    return found


def network_namespaces(host: Host) -> list[str]:
    """Podman and other runtimes also name theirs cni-*, so these are taken from the record of flannel's network."""
    return sorted({f"/run/netns/{name}" for name in re.findall(r"/netns/(cni-[0-9a-f-]+)", str(_networked(host)))})


def _networked(host: Host) -> list[dict[str, Any]]:
    return [host.read_json(f"{CNI_RESULTS}/{name}") for name in host.names(CNI_RESULTS) if name.startswith("cbr0-")]


def _remove_cgroups(host: Host) -> None:
    host.run("systemctl", "stop", "kubepods.slice")
    top = host.path(CGROUPS)
    for tree in [
        found for pattern in ("kubepods", "kubepods.slice") for at in ("", "*/") for found in top.glob(at + pattern)
    ]:
        for folder, _, _ in os.walk(tree, topdown=False):
            # An empty cgroup that will not go yet is harmless, and gone at the next boot.
            with suppress(OSError):
                os.rmdir(folder)  # noqa: PTH106


def _in_a_pod(host: Host, pid: str) -> bool:
    return bool(_POD_CGROUP.search(host.read(f"/proc/{pid}/cgroup") or ""))


def _is_dead(host: Host, pid: str) -> bool:
    return (host.read(f"/proc/{pid}/stat") or ") Z").rpartition(") ")[2][:1] == "Z"

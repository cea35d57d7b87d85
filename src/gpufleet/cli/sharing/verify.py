"""`gpufleet sharing verify`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.offers import counted
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.verify import Trial
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.holds import as_node_name

from ..common import access
from ..common.outcomes import needs_kubeconfig
from ..common.output import Format, emit, say, table


def reach(kubeconfig: Path | None, namespace: str) -> tuple[KubeClient, Callable[[str], str]]:
    """The cluster, and a function that reads the log of a pod in that namespace."""
    way = access.resolve(kubeconfig)
    if way.hub or not way.kubeconfig:
        raise needs_kubeconfig()
    api = KubeClient(way.kubeconfig)
    return api, partial(api.pod_log, namespace)


def run(
    kubeconfig: Path | None, node: str, pods: int | None, image: str, namespace: str, seconds: int, output: Format
) -> None:
    node, (api, read_log) = as_node_name(node), reach(kubeconfig, namespace)
    trial = Trial(api, read_log, namespace, node)
    counts = trial.counts(pods)
    say(f"Running pods on {node} for {counted(counts)}.")
    seen = trial.run(counts, image, seconds)
    failed = sum(bool(each["problem"]) for each in seen)
    rows = [[each["pod"], each["resource"], ",".join(each["uuids"]) or "-", each["problem"] or "ok"] for each in seen]
    emit({"node": node, "ok": not failed, "pods": seen}, output, lambda: table(["POD", "ASKED", "GOT", "RESULT"], rows))
    if failed:
        raise FleetError(f"{failed} of {len(seen)} pods did not get their device. All have been removed.")
    say("The pods have been removed.")

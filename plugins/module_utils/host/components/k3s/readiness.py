"""Whether this machine's Node is Ready. It goes on reading as Ready for a while after its kubelet has stopped."""

from __future__ import annotations

import time

from ....base.errors import FleetError
from ....base.waiting import wait_until
from ...engine.k3s_layout import KUBELET_KUBECONFIG, UNITS
from ...engine.system import Host
from .kubectl import ApiError, get
from .settings import Settings

_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_NOT_ASKED = "k3s has not started"


class Readiness:
    """With `since`, the time at which k3s was started, only what the new kubelet says counts."""

    def __init__(self, host: Host, settings: Settings, since: float = 0) -> None:
        self._host, self._settings = host, settings
        # Kubelet writes its times by this machine's clock, in UTC. Up to the second they sort as text.
        self._since = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since)) if since else ""
        self._renewals: set[str] = set()
        self._why_not = _NOT_ASKED

    def check(self) -> bool:
        try:
            self._why_not = self._unready()
        except ApiError as error:
            self._why_not = str(error)
        return not self._why_not

    def insist(self) -> None:
        """Raises unless the last check passed."""
        if self._why_not:
            raise FleetError(
                f"Node {self._settings.node_name} is not Ready: {self._why_not}. "
                f"Check that the servers are up, and see journalctl -u {UNITS[self._settings.role]}."
            )

    def _unready(self) -> str:
        node = get(self._host, f"/api/v1/nodes/{self._settings.node_name}", KUBELET_KUBECONFIG)
        status = node["status"]
        if any(taint["key"] == _UNINITIALIZED for taint in node["spec"].get("taints", [])):
            return "k3s has not finished setting it up, so it takes no pods (a restart of k3s cures that)"
        if status.get("nodeInfo", {}).get("bootID") != self._host.read("/proc/sys/kernel/random/boot_id"):
            return "kubelet has not reported since the machine started"
        condition: dict[str, str] = next((c for c in status.get("conditions", []) if c["type"] == "Ready"), {})
        if condition.get("status") != "True":
            return condition.get("message") or "kubelet has not reported"
        if self._since and not (self._is_new(condition.get("lastHeartbeatTime")) or self._renewed_twice()):
            return "kubelet has not reported since k3s started"
        return ""

    def _renewed_twice(self) -> bool:
        """Some kubelets write no status at their start if nothing differs. They look as often as they renew."""
        if len(self._renewals) > 1:  # By an earlier check, so that the Node was read after the second renewal.
            return True
        renewed = get(self._host, f"{_LEASES}/{self._settings.node_name}", KUBELET_KUBECONFIG)["spec"].get("renewTime")
        if self._is_new(renewed):
            self._renewals.add(renewed)
        return False

    def _is_new(self, stamp: str | None) -> bool:
        return (stamp or "")[: len(self._since)] > self._since


def await_ready(host: Host, settings: Settings, seconds: float) -> None:
    readiness = Readiness(host, settings)
    wait_until(readiness.check, seconds, interval=1)
    readiness.insist()

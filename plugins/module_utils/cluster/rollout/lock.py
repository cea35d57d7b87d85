"""One rollout at a time: a Lease that its holder renews for as long as it lives.

No clock is compared with another. A Lease counts as dead only once a newcomer has watched it stand still, with the
API answering throughout. So neither a server's restart nor a wrong clock frees it, and one from a backup does no harm.
"""

from __future__ import annotations

import json
import time
from datetime import UTC, datetime

from ...base.errors import Problem, Refused
from ...base.values import printable
from ...kube.client import Json, KubeClient
from ...kube.errors import Conflict
from ...nodes.names import NAMESPACE
from . import marks

NAME = "gpufleet-rollout"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
SECONDS = 45
RENEWALS = 6  # In that time.
_OBJECT = ("leases.coordination.k8s.io", NAME, f"--namespace={NAMESPACE}")


def take(api: KubeClient, holder: str, seconds: int = SECONDS) -> None:
    """Refuses as soon as the present holder shows a sign of life."""
    watched: Json = {}
    since = 0.0
    while True:
        lease = api.get(LEASES, NAME)
        if other := _holder(lease):
            assert lease
            if watched and lease["spec"] != watched:
                began = printable(str(lease["spec"].get("acquireTime")))[:19]
                message = f"Another rollout is under way: {printable(other)}, since {began}Z."
                raise Refused([Problem("rollout_running", message, "Let it end, or stop it, and run again.")])
            if not watched:
                watched, since = lease["spec"], time.monotonic()
            if time.monotonic() - since < _patience(watched):
                time.sleep(0.5)
                continue
        spec = {"holderIdentity": holder, "leaseDurationSeconds": seconds, "acquireTime": _now(), "renewTime": _now()}
        if _write(api, lease, spec):
            marks.clear(api)
            return


def confirm(api: KubeClient, holder: str) -> None:
    """Before a step, since a holder that was cut off from the cluster may have been taken for dead."""
    if (found := _holder(api.get(LEASES, NAME))) != holder:
        now = f"{printable(found)} has it" if found else "it was taken over or deleted"
        message = f"This rollout has lost its lock: {now}."
        raise Refused([Problem("lock_lost", message, "Run again, once no other rollout is under way.")])


def give_back(api: KubeClient, holder: str) -> None:
    if _holder(api.get(LEASES, NAME)) == holder:
        marks.clear(api)
    while _holder(lease := api.get(LEASES, NAME)) == holder and not _write(api, lease, {}):
        pass


class Vigil:
    """Tells when no rollout is alive. It counts its looks and not the time, so an outage of the API counts as one."""

    def __init__(self, pause: float = 5) -> None:
        self.pause, self._watched, self._looks = pause, dict[str, object](), 0

    def finds_life(self, api: KubeClient) -> bool:
        """To be asked every `pause` seconds while it does."""
        lease = api.get(LEASES, NAME)
        if not (lease and _holder(lease)):
            return False
        self._looks = self._looks + 1 if lease["spec"] == self._watched else 0
        self._watched = lease["spec"]
        return self._looks * self.pause < _patience(lease["spec"])


def renewal(holder: str) -> list[str]:
    """kubectl's arguments. It serves in place of our own code, which the rollout replaces meanwhile."""
    return _patch(holder, {"op": "replace", "path": "/spec/renewTime", "value": _now()})


def surrender(holder: str) -> list[str]:
    return _patch(holder, {"op": "replace", "path": "/spec", "value": {}})


def inquiry() -> list[str]:
    """kubectl's arguments to print the holder."""
    return ["get", *_OBJECT, "--ignore-not-found", "--output=jsonpath={.spec.holderIdentity}"]


def _patch(holder: str, change: Json) -> list[str]:
    only_ours = {"op": "test", "path": "/spec/holderIdentity", "value": holder}
    return ["patch", *_OBJECT, "--type=json", f"--patch={json.dumps([only_ours, change])}"]


def _write(api: KubeClient, seen: Json | None, spec: Json) -> bool:
    """Says whether it came first."""
    try:
        if seen:
            api.request("PUT", f"{LEASES}/{NAME}", {**seen, "spec": spec})
        else:
            api.request("POST", LEASES, {"metadata": {"name": NAME}, "spec": spec})
    except Conflict:
        return False
    return True


def _patience(spec: Json) -> int:
    return int(min(spec.get("leaseDurationSeconds") or SECONDS, 10 * SECONDS))


def _holder(lease: Json | None) -> str:
    return str(((lease or {}).get("spec") or {}).get("holderIdentity") or "")


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

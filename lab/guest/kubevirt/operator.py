"""virt-operator's stand-in: it rolls the components out in the real order, and sets the status by the real rules."""

import os
import sys
import threading

from lab.guest.k3s.kube import ApiError, Client, Object
from lab.guest.kubevirt import components, pods
from lab.guest.kubevirt.components import API, CONTROLLER, HANDLER
from lab.guest.kubevirt.pods import NAMESPACE, RESOURCES

FINALIZER = "kubevirt.io/foregroundDeleteKubeVirt"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
DAEMON_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
ORDER = (API, CONTROLLER, HANDLER)


class Operator:
    def __init__(self, api: Client, image: str) -> None:
        self._api = api
        self._registry, self._version = image.rpartition("/")[0], image.rpartition(":")[2]
        self._marks = components.marks(self._version, self._registry)

    def sync(self) -> None:
        for resource in self._api.call("GET", RESOURCES)["items"]:
            if "deletionTimestamp" in resource["metadata"]:
                self._remove(resource)
            else:
                self._deploy(resource)

    def _deploy(self, resource: Object) -> None:
        finalizers = resource["metadata"].get("finalizers", [])
        if FINALIZER not in finalizers:
            self._api.call("PATCH", _path(resource), {"metadata": {"finalizers": [*finalizers, FINALIZER]}})
        status = {"phase": "Deploying", **resource.get("status", {}), "operatorVersion": self._version}
        status |= {"targetKubeVirtVersion": self._version, "targetKubeVirtRegistry": self._registry}
        observed = (status.get("observedKubeVirtVersion"), status.get("observedKubeVirtRegistry"))
        updating = observed[0] is not None and observed != (self._version, self._registry)
        if self._roll_out(resource, upgrade=observed[0] not in (None, self._version)):
            status |= {"observedKubeVirtVersion": self._version, "observedKubeVirtRegistry": self._registry}
            status |= {"phase": "Deployed", "observedGeneration": resource["metadata"]["generation"]}
            status["conditions"] = _conditions("AllComponentsReady", "All components are ready.", True, False, False)
        elif updating:
            message = f"Transitioning from previous version {observed[0]} to target version {self._version}"
            status["conditions"] = _conditions("UpdateInProgress", message, True, True, True)
        else:
            message = f"Deploying version {self._version} with registry {self._registry}"
            status["conditions"] = _conditions("DeploymentInProgress", message, False, True, False)
        if status != resource.get("status"):
            self._api.call("PATCH", f"{_path(resource)}/status", {"status": status})

    def _roll_out(self, resource: Object, upgrade: bool) -> bool:
        """An upgrade starts with the handlers, and each stage waits for the one before it."""
        for each in components.groundwork():
            if not self._api.find(_path(each)):
                self._api.call("POST", _path(each).rpartition("/")[0], each)
        listed = self._api.call("GET", PODS)["items"]
        for stage in ([HANDLER], [CONTROLLER], [API]) if upgrade else ([API], [CONTROLLER, HANDLER]):
            stored = [self._store(components.component(name, resource, self._marks)) for name in stage]
            if not all(self._is_ready(each, listed) for each in stored):
                return False
        return True

    def _store(self, wanted: Object) -> Object:
        found = self._api.find(_path(wanted))
        if not found:
            return self._api.call("POST", _path(wanted).rpartition("/")[0], wanted)
        if wanted["metadata"]["annotations"].items() <= found["metadata"]["annotations"].items():
            return found
        return self._api.call("PUT", _path(wanted), wanted)

    def _is_ready(self, workload: Object, listed: list[Object]) -> bool:
        """A pod on a node that is off stays Running, and so holds everything up if it is outdated."""
        own = [pod for pod in listed if workload["metadata"]["name"] in pod["metadata"]["name"]]
        running = [pod for pod in own if pod["status"].get("phase") == "Running"]
        if not all(self._marks.items() <= pod["metadata"].get("annotations", {}).items() for pod in running):
            return False
        ready = sum(all(each["ready"] for each in pod["status"].get("containerStatuses", [])) for pod in running)
        status = workload["status"]
        if workload["kind"] == "Deployment":
            return bool(ready and status.get("readyReplicas"))
        return bool(0 < status["desiredNumberScheduled"] == status["numberReady"] <= ready)

    def _remove(self, resource: Object) -> None:
        conditions = _conditions("DeletionInProgress", "Deletion was triggered", False, False, True)
        self._api.call(
            "PATCH", f"{_path(resource)}/status", {"status": {"phase": "Deleting", "conditions": conditions}}
        )
        # With their definitions go all virtual machines.
        for each in [*(components.component(name, resource, {}) for name in ORDER), *components.groundwork()]:
            self._api.discard(_path(each))
        others = [name for name in resource["metadata"].get("finalizers", []) if name != FINALIZER]
        self._api.call("PATCH", _path(resource), {"metadata": {"finalizers": others}})


def _conditions(reason: str, message: str, *states: bool) -> list[Object]:
    named = zip(("Available", "Progressing", "Degraded"), states, strict=True)
    return [{"type": kind, "status": str(state), "reason": reason, "message": message} for kind, state in named]


def _path(found: Object) -> str:
    version, metadata = found["apiVersion"], found["metadata"]
    space = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"/api{'s' * ('/' in version)}/{version}{space}/{found['kind'].lower()}s/{metadata['name']}"


def main() -> None:
    api, changed = pods.connect(), threading.Event()
    operator = Operator(api, os.environ["VIRT_OPERATOR_IMAGE"])

    def watch(path: str) -> None:
        for _ in api.snapshots(path):
            changed.set()

    for path in (RESOURCES, PODS, DAEMON_SETS, DEPLOYMENTS):
        threading.Thread(target=watch, args=(path,), daemon=True).start()
    pause = None
    while True:
        changed.wait(pause)
        changed.clear()
        try:
            operator.sync()
            pause = None
        except ApiError as error:
            print(error, file=sys.stderr, flush=True)
            pause = 1


if __name__ == "__main__":
    main()

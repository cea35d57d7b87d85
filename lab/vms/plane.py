"""KubeVirt's stand-in on a control plane with no hosts. No guest boots, and it has no console or port-forward."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from lab.control_plane import ControlPlane
from lab.guest.k3s.kube import ApiError, Client, Object
from lab.guest.kubevirt import components, guests, instances, pods, rights, template
from lab.guest.kubevirt.controller import Controller
from lab.guest.kubevirt.instances import is_leaving, phase_of
from lab.standins.kubevirt import VERSIONS
from lab.system import wait_until

REGISTRY = "quay.io/kubevirt"
LAUNCHER_IMAGE = f"{REGISTRY}/virt-launcher:{VERSIONS[-1]}"
# What a Node needs, for the scheduler to put a launcher there.
NODE_LABELS = {**template.NODE_LABELS, "kubernetes.io/arch": "amd64"}
NODE_RESOURCES = {**dict.fromkeys(template.DEVICES, "1k"), "ephemeral-storage": "1Ti"}
PAUSE, PATIENCE = 0.1, 120


class PlaneKubeVirt:
    """Stores the definitions, the accounts and virt-controller's Deployment, and runs that controller in a thread.

    An instance follows its pod's phase, as if a handler saw it. A test writes that, or calls `boot` and `power_off`.
    """

    def __init__(self, plane: ControlPlane) -> None:
        self._plane, self._stopped = plane, threading.Event()
        self._admin = plane.client("system:admin", "system:masters")
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> Self:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": pods.NAMESPACE}}
        resource: Object = {"metadata": {}}
        marks = components.marks(VERSIONS[-1], REGISTRY, resource)
        controller = components.component(components.CONTROLLER, resource, marks)
        self._plane.apply(namespace, components.definition("KubeVirt"), *components.groundwork(), controller)
        wait_until(lambda: all(map(self._admin.answers, (instances.VMS, instances.VMIS))), PATIENCE, "the definitions")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def launcher(self, namespace: str, name: str) -> Object | None:
        path = f"/api/v1/namespaces/{namespace}/pods?labelSelector=vmi.kubevirt.io/id={name}"
        return next(iter(self._admin.call("GET", path)["items"]), None)

    def boot(self, namespace: str, name: str) -> None:
        """Wait until the VM's pod has a node, start it as kubelet would, and wait until the instance runs."""
        self._until(lambda: (self.launcher(namespace, name) or {}).get("spec", {}).get("nodeName"), f"{name}'s pod")
        self._write(namespace, name, "Running", {"running": {"startedAt": instances.timestamp()}})

    def power_off(self, namespace: str, name: str, phase: str = "Succeeded") -> None:
        """The guest goes off, or with `Failed` it crashes. A pod that was being deleted then goes."""
        listed = (self.launcher(namespace, name) or {})["status"]["containerStatuses"]
        ended = {**listed[0]["state"]["running"], "finishedAt": instances.timestamp()}
        self._write(namespace, name, phase, {"terminated": {**ended, "exitCode": int(phase == "Failed")}})
        if (pod := self.launcher(namespace, name)) and is_leaving(pod):
            self._admin.discard(f"/api/v1/namespaces/{namespace}/pods/{pod['metadata']['name']}?gracePeriodSeconds=0")

    def _write(self, namespace: str, name: str, phase: str, state: Object) -> None:
        pod, ready = self.launcher(namespace, name) or {}, phase == "Running"
        kept = [each for each in pod["status"].get("conditions", []) if each["type"] != "Ready"]
        status = {"phase": phase, "conditions": [*kept, {"type": "Ready", "status": str(ready)}]}
        status["containerStatuses"] = [{"name": "compute", "image": LAUNCHER_IMAGE, "ready": ready, "state": state}]
        path = f"{instances.GROUP}/namespaces/{namespace}/virtualmachineinstances/{name}"
        if not ready:
            self._until(lambda: self._end(path, phase), f"{name} to end")
        self._admin.call(
            "PATCH", f"/api/v1/namespaces/{namespace}/pods/{pod['metadata']['name']}/status", {"status": status}
        )
        if ready:
            self._until(lambda: phase_of(self._admin.find(path)) == phase, f"{name} to run")

    def _end(self, path: str, phase: str) -> bool:
        """The handler knows before kubelet does."""
        with suppress(ApiError):
            guests.report(self._admin, self._admin.call("GET", path), phase, "")
            return True
        return False

    def _until(self, ready: Callable[[], object], what: str) -> None:
        wait_until(lambda: bool(ready()), PATIENCE, what)

    def _serve(self) -> None:
        client = self._plane.client(f"system:serviceaccount:{pods.NAMESPACE}:{rights.CONTROLLER}")
        controller = Controller(client, LAUNCHER_IMAGE)
        while not self._stopped.wait(PAUSE):
            with suppress(ApiError):
                _play_handlers(self._admin)
                controller.sync()


def _play_handlers(api: Client) -> None:
    vmis = [vmi for vmi in api.call("GET", instances.VMIS)["items"] if phase_of(vmi) in guests.ACTIVE]
    for pod in api.call("GET", instances.LAUNCHERS)["items"] if vmis else ():
        for vmi in vmis:
            is_own = pod["metadata"]["labels"].get(instances.CREATED_BY) == vmi["metadata"]["uid"]
            if is_own and phase_of(pod) in ("Running", *instances.FINAL) and phase_of(pod) != phase_of(vmi):
                guests.report(api, vmi, phase_of(pod), pod["status"].get("podIP", "192.0.2.2"))

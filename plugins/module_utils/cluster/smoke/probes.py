"""A pod or a VM that asks for one GPU on one node, and what became of it."""

from typing import NamedTuple

from ...kube.client import Json, KubeClient
from ...kube.objects import condition, dig, is_ready
from .targets import Target
from .verify import SPARE_SECONDS, Seen, Trial, placement

VM_API = "kubevirt.io/v1"


class Settings(NamedTuple):
    namespace: str
    image: str
    vm_image: str
    seconds: int
    """For each probe."""
    parallel: int


class Sight(NamedTuple):
    """Until it is `final`, a problem is only why it has not passed yet."""

    final: bool
    problem: str
    proof: str = ""


class PodProbe(Trial):
    """The pod of `sharing verify`, for a caller that watches many nodes at once."""

    def __init__(self, api: KubeClient, settings: Settings, target: Target, name: str) -> None:
        super().__init__(api, settings.namespace, target.node)
        self._seen = Seen(pod=name, resource=str(target.resource), uuids=[], cuda_started=False, problem="")
        self.path = self._path
        self.manifest = self._pod(name, self._seen["resource"], settings.image, settings.seconds + SPARE_SECONDS)

    def look(self, pod: Json) -> Sight:
        if final := self._examine(pod, self._seen):
            self._judge([self._seen])
        cuda = "CUDA starts" if self._seen["cuda_started"] else "CUDA was not tried, as the image has no python3"
        return Sight(final, self._seen["problem"], f"{cuda}. It got {', '.join(self._seen['uuids'])}.")


class VmProbe:
    """KubeVirt starts no VM without every card that it asked for, so one that runs has its card."""

    def __init__(self, settings: Settings, target: Target, name: str) -> None:
        self._node = target.node
        self.path = vms_path(settings.namespace)
        self.manifest = virtual_machine(name, target, settings.vm_image, settings.seconds + SPARE_SECONDS)

    def look(self, vm: Json) -> Sight:
        phase, node = dig(vm, "status", "phase") or "Pending", dig(vm, "status", "nodeName")
        if phase == "Running" and is_ready(vm):
            return Sight(True, "" if node == self._node else f"It runs on {node} instead.", "It runs, with its card.")
        conditions = (condition(vm, kind) for kind in ("Synchronized", "PodScheduled", "Ready"))
        why = next(
            (each["message"] for each in conditions if each.get("status") == "False" and each.get("message")), ""
        )
        return Sight(phase in ("Succeeded", "Failed"), f"It is {phase}: {why[:400] or 'no reason is given'}")


def vms_path(namespace: str) -> str:
    return f"/apis/{VM_API}/namespaces/{namespace}/virtualmachineinstances"


def virtual_machine(name: str, target: Target, image: str, seconds: int) -> Json:
    """A bare instance, which nothing starts again."""
    domain = {
        "memory": {"guest": "256Mi"},
        # The memory windows of large cards do not fit under a BIOS.
        "firmware": {"bootloader": {"efi": {"secureBoot": False}}},
        "devices": {
            "gpus": [{"name": "gpu", "deviceName": target.resource}],
            "disks": [{"name": "root", "disk": {"bus": "virtio"}}],
            "interfaces": [{"name": "default", "masquerade": {}}],
        },
    }
    spec = {
        "domain": domain,
        "networks": [{"name": "default", "pod": {}}],
        "volumes": [{"name": "root", "containerDisk": {"image": image}}],
        "evictionStrategy": "None",
        "terminationGracePeriodSeconds": 0,
        # A VM has no deadline. Should this process die, a probe that cannot pass ends it and frees the card.
        "livenessProbe": {"tcpSocket": {"port": 9}, "initialDelaySeconds": seconds},
        **placement(target.node),
    }
    return {"apiVersion": VM_API, "kind": "VirtualMachineInstance", "metadata": {"name": name}, "spec": spec}

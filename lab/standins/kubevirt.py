"""Publishes the KubeVirt stand-in on the lab's mirror, as releases of an operator manifest."""

import hashlib
import json
from pathlib import Path

from lab.guest.k3s.kube import Object
from lab.guest.kubevirt import certificates, components, placement, pods, rights
from lab.system import write

VERSIONS = ("v1.8.2", "v1.9.0")
ASSET = "kubevirt-operator.yaml"


def operator_objects(version: str = VERSIONS[-1], definition: Object | None = None) -> list[Object]:
    """What a release's manifest holds. `definition` takes the place of the stand-in's, which has no schema."""
    labels = {"kubevirt.io": "", "pod-security.kubernetes.io/enforce": "privileged"}
    image = {"name": "VIRT_OPERATOR_IMAGE", "value": f"quay.io/kubevirt/virt-operator:{version}"}
    variables = [image, pods.own("POD_NAME", "metadata.name")]
    pod = pods.running("virt-operator", rights.OPERATOR, components.SYSTEM_PYTHON, variables)
    pod = placement.placed(components.mounting(pod, [certificates.OPERATOR]), placement.ON_SERVERS)
    priority = {"name": "kubevirt-cluster-critical"}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": pods.NAMESPACE, "labels": labels}},
        definition or components.definition("KubeVirt"),
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": priority, "value": 1_000_000_000},
        *rights.of_operator(),
        components.workload("Deployment", "virt-operator", pod, {}, 2),
    ]


def manifest(version: str, definition: Object | None = None) -> bytes:
    objects = operator_objects(version, definition)
    head = f"# This is not KubeVirt. It is the gpufleet lab's stand-in for KubeVirt {version}.\n"
    return (head + "".join(f"---\n{json.dumps(each, indent=1)}\n" for each in objects)).encode()


def publish(www: Path, definition: Object | None = None) -> dict[str, str]:
    """Fill www/kubevirt, and return each version's digest."""
    releases = {version: manifest(version, definition) for version in VERSIONS}
    for version, content in releases.items():
        write(www / "kubevirt" / version / ASSET, content)
    return {version: hashlib.sha256(content).hexdigest() for version, content in releases.items()}

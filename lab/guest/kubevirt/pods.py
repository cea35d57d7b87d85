"""How a stand-in runs as a pod. The lab's one image has no Python, so the pod mounts its host's."""

from collections.abc import Sequence
from typing import NamedTuple

from lab.guest.k3s.kube import Object
from lab.guest.k3s.paths import LAB_IMAGE

NAMESPACE = "kubevirt"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
RESOURCES = f"/apis/kubevirt.io/v1/namespaces/{NAMESPACE}/kubevirts"


class Folder(NamedTuple):
    """One of the host's, in a pod."""

    path: str
    inside: str = ""
    writable: bool = False


_PYTHON = (Folder("/usr"), Folder("/usr/lib", "/lib"), Folder("/usr/lib64", "/lib64"), Folder("/opt"))


def sleeping(name: str) -> Object:
    container = {"name": name, "image": LAB_IMAGE, "imagePullPolicy": "IfNotPresent"}
    return {
        "priorityClassName": "kubevirt-cluster-critical",
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
        "containers": [container],
    }


def running(name: str, account: str, python: str, variables: list[Object], folders: Sequence[Folder] = ()) -> Object:
    """An ordinary container. The real handler is privileged, which here would reach the machine under the lab."""
    pod, named = sleeping(name), list(enumerate((*_PYTHON, *folders)))
    pod["containers"][0] |= {
        "command": [python, "-B", "-m", f"lab.guest.kubevirt.{name.removeprefix('virt-')}"],
        "env": [{"name": "PYTHONPATH", "value": "/opt/lab:/opt/lab-python"}, *variables],
        "volumeMounts": [
            {"name": f"host-{n}", "mountPath": each.inside or each.path, "readOnly": not each.writable}
            for n, each in named
        ],
    }
    volumes = [{"name": f"host-{n}", "hostPath": {"path": each.path, "type": "DirectoryOrCreate"}} for n, each in named]
    return pod | {"serviceAccountName": account, "volumes": volumes}


def own(variable: str, field: str) -> Object:
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": field}}}

"""How a stand-in runs as a pod. The lab's one image has no Python, so the pod steps into its host's file system."""

import os
import tempfile
from pathlib import Path

from lab.guest.k3s.kube import Client, Object
from lab.guest.k3s.paths import LAB_IMAGE

NAMESPACE = "kubevirt"
RESOURCES = f"/apis/kubevirt.io/v1/namespaces/{NAMESPACE}/kubevirts"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def sleeping(name: str) -> Object:
    container = {"name": name, "image": LAB_IMAGE, "imagePullPolicy": "IfNotPresent"}
    return {
        "priorityClassName": "kubevirt-cluster-critical",
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
        "containers": [container],
    }


def running(name: str, account: str, python: str, variables: list[Object]) -> Object:
    pod = sleeping(name)
    script = (
        f'export TOKEN="$(cat {_ACCOUNT}/token)" CA="$(cat {_ACCOUNT}/ca.crt)" PYTHONPATH=/opt/lab; '
        f"exec nsenter -t 1 -m -- {python} -B -m lab.guest.kubevirt.{name.removeprefix('virt-')}"
    )
    pod["containers"][0] |= {
        "command": ["sh", "-c", script],
        "env": variables,
        # Not privileged, as the real handler is: that would give it this machine's kernel settings and devices.
        "securityContext": {"capabilities": {"add": ["SYS_ADMIN", "SYS_PTRACE"]}},
    }
    return pod | {"serviceAccountName": account, "hostPID": True, "hostNetwork": True}


def connect() -> Client:
    """With the pod's own account."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    with tempfile.NamedTemporaryFile("w") as ca:
        print(os.environ["CA"], file=ca, flush=True)
        return Client(port, Path(ca.name), None, host, os.environ["TOKEN"])

"""Pods on a lab cluster, for the demo and the tests."""

import json
from typing import Any

from lab.control import Lab
from lab.system import wait_until

IMAGE = "localhost/busybox:lab"


def spec(script: str, gpus: int = 0, node: str = "", env: dict[str, str] | None = None, **more: Any) -> dict[str, Any]:
    container = {
        "name": "main",
        "image": IMAGE,
        "command": ["sh", "-c", script],
        "env": [{"name": name, "value": value} for name, value in (env or {}).items()],
        "resources": {"limits": {"nvidia.com/gpu": gpus} if gpus else {}},
    }
    selector = {"kubernetes.io/hostname": node} if node else {}
    return {"containers": [container], "nodeSelector": selector, "terminationGracePeriodSeconds": 1, **more}


def run(lab: Lab, name: str, pod_spec: dict[str, Any], server: str = "hub", keep: bool = False) -> str:
    """Run a pod to its end, and return what it printed."""
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {**pod_spec, "restartPolicy": "Never"},
    }
    lab.kubectl("delete", "pod", name, "--ignore-not-found", host=server)
    lab.kubectl("create", "-f", "-", host=server, input=json.dumps(pod))

    def ended() -> bool:
        phase = lab.kubectl("get", "pod", name, "-o", "jsonpath={.status.phase}", host=server).stdout
        return phase in ("Succeeded", "Failed")

    wait_until(ended, 180, f"pod {name} to end (see `scripts/lab kubectl describe pod {name}`)")
    printed = lab.kubectl("logs", name, host=server).stdout
    if not keep:
        lab.kubectl("delete", "pod", name, host=server)
    return printed

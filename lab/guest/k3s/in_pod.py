"""How a stand-in runs as a pod. The lab's image has no Python, so the pod mounts its host's."""

import os
import signal
from pathlib import Path

from .kube import Client, Object

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# The host's folder, by its place in the pod.
_PYTHON = {"/usr": "/usr", "/lib": "/usr/lib", "/lib64": "/usr/lib64", "/opt": "/opt"}


def with_python(pod: Object, module: str, python: str = "/usr/bin/python3") -> Object:
    """The pod, with its one container running a module of the lab's."""
    (container,) = pod["containers"]
    mounts, volumes = list(container.get("volumeMounts", [])), list(pod.get("volumes", []))
    for number, (inside, path) in enumerate(_PYTHON.items()):
        mounts.append({"name": f"python-{number}", "mountPath": inside, "readOnly": True})
        volumes.append({"name": f"python-{number}", "hostPath": {"path": path, "type": "DirectoryOrCreate"}})
    variables = [{"name": "PYTHONPATH", "value": "/opt/lab"}, *container.get("env", [])]
    container = container | {"command": [python, "-B", "-m", module], "env": variables, "volumeMounts": mounts}
    return pod | {"containers": [container], "volumes": volumes}


def connect() -> Client:
    """With the pod's own account."""
    # As a container's first process, it gets no signal that it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    return Client(port, _ACCOUNT / "ca.crt", None, host, (_ACCOUNT / "token").read_text())

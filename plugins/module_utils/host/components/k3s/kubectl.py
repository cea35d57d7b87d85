"""The Kubernetes API through k3s' own kubectl, which is there before anything else of ours."""

import json
from typing import Any

from ....base.errors import FleetError
from ...engine.k3s_layout import ADMIN_KUBECONFIG, BINARY
from ...engine.system import Host


class ApiError(FleetError):
    pass


def kubectl(host: Host, *arguments: str, kubeconfig: str = ADMIN_KUBECONFIG) -> str:
    # kubectl would otherwise leave its cache in root's home.
    options = (f"--kubeconfig={kubeconfig}", "--request-timeout=15s", "--cache-dir=/run/gpufleet-kubectl")
    result = host.run(BINARY, "kubectl", *options, *arguments, timeout=120)
    if not result.ok:
        raise ApiError(result.err.strip().rpartition("\n")[2] or f"kubectl ended with code {result.code}")
    return result.out


def get(host: Host, path: str, kubeconfig: str = ADMIN_KUBECONFIG) -> Any:
    return json.loads(kubectl(host, "get", "--raw", path, kubeconfig=kubeconfig))

"""The accounts that may reach a lent machine. Its owner can take the token of every pod there."""

from collections.abc import Collection

from ..kube.client import Json
from .kubevirt_names import NAMESPACE as KUBEVIRT
from .names import NAMESPACE

# k3s' provisioner gives the pods that make and delete a volume's folder its own account, which may create any pod.
PROVISIONER = "system:serviceaccount:kube-system:local-path-provisioner-service-account"
VOLUME_HELPER = "gpufleet-volume-helper"
BUILT_IN = (
    f"{KUBEVIRT}/kubevirt-handler",
    # These two have no rights. The second runs a rollout's trial pod.
    f"kube-system/{VOLUME_HELPER}",
    f"{NAMESPACE}/default",
)
SYSTEM_PREFIX, SYSTEM_NAMESPACES = "kube-", [NAMESPACE, KUBEVIRT, "gpu-operator"]

OBJECTS: list[Json] = [
    {
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": {"name": VOLUME_HELPER, "namespace": "kube-system"},
        "automountServiceAccountToken": False,
    }
]


def is_system(namespace: str) -> bool:
    return namespace.startswith(SYSTEM_PREFIX) or namespace in SYSTEM_NAMESPACES


def may_land(namespace: str, account: str, listed: Collection[str], pools: Collection[str]) -> bool:
    """For pods that are there already. `pods.py` says the same to the API server, for new ones."""
    ordinary = account == "default" and not is_system(namespace)
    return ordinary or namespace in pools or f"{namespace}/{account}" in listed

"""Where KubeVirt's objects are, and how they are marked."""

from __future__ import annotations

from ..kube.client import Json
from ..kube.objects import is_terminating, labels_of

NAMESPACE = "kubevirt"
NAME = "kubevirt"
OPERATOR = "virt-operator"
API = "virt-api"
HANDLER = "virt-handler"
COMPONENT_LABEL = "kubevirt.io"
HANDLER_SELECTOR = f"{COMPONENT_LABEL}={HANDLER}"
# A node offers this once its handler has found /dev/kvm.
KVM = "devices.kubevirt.io/kvm"
MANAGED_BY = "app.kubernetes.io/managed-by"
US = "gpufleet"
# On a Node that is to run no virt-handler. The value says who chose that.
LEFT_OUT_LABEL = "gpufleet.io/no-kubevirt"
# On a lent Node that is to run one. No kubelet may set or remove a label with this prefix.
VM_CARDS_LABEL = "node-restriction.kubernetes.io/gpufleet-vm-cards"

RESOURCES_PATH = f"/apis/kubevirt.io/v1/namespaces/{NAMESPACE}/kubevirts"
RESOURCE_PATH = f"{RESOURCES_PATH}/{NAME}"
DEFINITION_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/kubevirts.kubevirt.io"
NAMESPACE_PATH = f"/api/v1/namespaces/{NAMESPACE}"
PODS_PATH = f"{NAMESPACE_PATH}/pods"
APPS_PATH = f"/apis/apps/v1/namespaces/{NAMESPACE}"


def is_managed(found: Json | None) -> bool:
    """Whether it is ours, and not being removed."""
    return bool(labels_of(found).get(MANAGED_BY) == US and not is_terminating(found))


# The longest that a pool's guest may take to shut down, and its pod to end: KubeVirt gives that 30 seconds more.
# Both are within the five minutes that a drain has by default.
LONGEST_GUEST_GRACE = 240
LONGEST_POD_GRACE = LONGEST_GUEST_GRACE + 30

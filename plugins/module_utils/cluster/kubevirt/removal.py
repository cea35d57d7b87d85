"""Removing KubeVirt. The operator goes last, since only it can clear the resource's finalizer."""

from ...base.errors import FleetError, Problem, Refused
from ...base.waiting import wait_until
from ...kube.client import Json, KubeClient
from ...kube.objects import dig, is_terminating, listed
from ...kube.paths import NODES
from ...nodes import kubevirt_handlers
from ...nodes.kubevirt_names import (
    APPS_PATH,
    DEFINITION_PATH,
    NAME,
    NAMESPACE,
    NAMESPACE_PATH,
    OPERATOR,
    RESOURCE_PATH,
    VM_CARDS_LABEL,
)
from . import readiness, release
from .work import FOREIGN, POLL_SECONDS, Work

WORKLOADS = ("virtualmachines", "virtualmachineinstances", "virtualmachineinstancereplicasets")
_ADMISSION = "admissionregistration.k8s.io/v1"
# The operator can leave these. With nothing behind them they fail evictions, and keep namespaces from being deleted.
LEFTOVERS = (
    ("apiregistration.k8s.io/v1", "APIService", "", "v1.subresources.kubevirt.io"),
    ("apiregistration.k8s.io/v1", "APIService", "", "v1alpha3.subresources.kubevirt.io"),
    (_ADMISSION, "MutatingWebhookConfiguration", "", "virt-api-mutator"),
    (_ADMISSION, "ValidatingWebhookConfiguration", "", "virt-api-validator"),
    (_ADMISSION, "ValidatingWebhookConfiguration", "", "virt-operator-validator"),
)


def remove(work: Work, seconds: int) -> None:
    api = work.api
    record = release.recorded(api.get(NAMESPACE_PATH))
    if not record:
        if api.get(DEFINITION_PATH):
            raise Refused([Problem("kubevirt_foreign", FOREIGN, "Remove it the way that it was installed.")])
        return
    _refuse_workloads(api)
    if found := api.get(RESOURCE_PATH):
        if found["metadata"].get("finalizers") and not api.get(f"{APPS_PATH}/deployments/{OPERATOR}"):
            fix = f"Bring it back by applying {record.release}'s {release.ASSET}, then run again."
            raise Refused(
                [Problem("kubevirt_no_operator", f"Only {OPERATOR} can remove KubeVirt, and it is gone.", fix)]
            )
        work.changes.append("delete the KubeVirt resource")
        work.delete(("kubevirt.io/v1", "KubeVirt", NAMESPACE, NAME))
        _await_end(work, RESOURCE_PATH, "The KubeVirt resource", seconds)
    keep = not record.made_namespace or bool(api.list_if_served(f"{NAMESPACE_PATH}/persistentvolumeclaims"))
    if keep:
        why = "holds volume claims" if record.made_namespace else "was there before"
        work.warnings.append(f"The namespace {NAMESPACE} stays, since it {why}.")
    work.changes.append(f"remove KubeVirt's operator {record.release}")
    for each in (*LEFTOVERS, release.reference(kubevirt_handlers.network_policy()), *reversed(record.objects)):
        work.delete(each)
    _await_end(work, DEFINITION_PATH, "The kind KubeVirt", seconds)
    for node in api.list(NODES):
        _unmark(api, node)
    if keep:
        api.patch(NAMESPACE_PATH, {"metadata": {"annotations": {release.RECORD: None}}})
    else:
        if not is_terminating(api.get(NAMESPACE_PATH)):
            work.delete(("v1", "Namespace", "", NAMESPACE))
        _await_end(work, NAMESPACE_PATH, f"The namespace {NAMESPACE}", seconds)


def _refuse_workloads(api: KubeClient) -> None:
    """KubeVirt's own guard holds only in the phase Deployed, which a node that is off can keep it from reaching."""
    found = (each["metadata"] for kind in WORKLOADS for each in api.list_if_served(f"/apis/kubevirt.io/v1/{kind}"))
    if names := sorted({f"{each['namespace']}/{each['name']}" for each in found}):
        message = f"Removing KubeVirt would delete these virtual machines, stopped ones included: {listed(names)}."
        raise Refused([Problem("kubevirt_has_vms", message, "Save what you need of them, and delete them first.")])


def _await_end(work: Work, path: str, what: str, seconds: int) -> None:
    api = work.api

    def gone() -> bool:
        readiness.drop(api, readiness.stranded(api, None))
        return not api.get(path)

    if not work.check_mode and not wait_until(gone, seconds, POLL_SECONDS):
        conditions = dig(api.get(path), "status", "conditions") or []
        says = "".join(
            f" {text.rstrip('.')}." for text in dict.fromkeys(each.get("message") for each in conditions) if text
        )
        raise FleetError(f"{what} is still there after {seconds} s.{says} A rerun continues from here.")


def _unmark(api: KubeClient, node: Json) -> None:
    """A handler leaves its labels, among them the one that says that VMs may be scheduled there."""

    def is_left(key: str) -> bool:
        domain = key.partition("/")[0]
        handlers_own = "/" in key and (domain == "kubevirt.io" or f".{domain}".endswith(".node.kubevirt.io"))
        return handlers_own or key == VM_CARDS_LABEL

    parts = ("labels", "annotations")
    patch = {part: dict.fromkeys(filter(is_left, node["metadata"].get(part) or {})) for part in parts}
    if any(patch.values()):
        api.patch(f"{NODES}/{node['metadata']['name']}", {"metadata": patch})

"""Which pods kubelet has turned away for want of our devices, and nobody will miss."""

from collections.abc import Collection, Mapping
from typing import Any

REASON = "UnexpectedAdmissionError"


def is_removable(pod: Mapping[str, Any], resources: Collection[str]) -> bool:
    metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
    # The second reason is for a pod that was bound just before its card was withdrawn.
    too_late = status.get("reason") in [f"OutOf{name}" for name in resources]
    if status.get("phase") != "Failed" or not (status.get("reason") == REASON or too_late):
        return False
    # A bare pod is the only trace of its work, and a static pod's "controller" is the Node.
    if not any(owner.get("controller") and owner["kind"] != "Node" for owner in metadata.get("ownerReferences", [])):
        return False
    # A finalizer means that someone has yet to read it: a Job holds one until it has counted the failure.
    if metadata.get("finalizers") or metadata.get("deletionTimestamp"):
        return False
    asked = {
        name
        for container in (*spec["containers"], *spec.get("initContainers", []))
        for name, amount in container.get("resources", {}).get("limits", {}).items()
        if "/" in name and amount != "0"
    }
    # Kubelet names the resource, except when a call to its plugin broke off.
    blamed = asked & {word.strip(".,;:") for word in status.get("message", "").split()}
    return not (blamed or asked).isdisjoint(resources)

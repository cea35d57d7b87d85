"""Which pods kubelet has turned away for want of our devices, and nobody will miss."""

from collections.abc import Collection

from lightkube.resources.core_v1 import Pod

REASON = "UnexpectedAdmissionError"


def is_litter(pod: Pod, resources: Collection[str]) -> bool:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    if not (metadata and spec and status) or (status.phase, status.reason) != ("Failed", REASON):
        return False
    # A bare pod is the only trace of its work, and a static pod's "controller" is the Node.
    if not any(owner.controller and owner.kind != "Node" for owner in metadata.ownerReferences or []):
        return False
    # A finalizer means that someone has yet to read it: a Job holds one until it has counted the failure.
    if metadata.finalizers or metadata.deletionTimestamp:
        return False
    asked = {
        name
        for container in (*spec.containers, *(spec.initContainers or []))
        if container.resources
        for name, amount in (container.resources.limits or {}).items()
        if "/" in name and amount != "0"
    }
    # Kubelet names the resource, except when a call to its plugin broke off.
    blamed = asked & {word.strip(".,;:") for word in (status.message or "").split()}
    return not (blamed or asked).isdisjoint(resources)

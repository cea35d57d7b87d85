"""What the stand-ins of virt-controller, virt-handler and virt-api read of a VirtualMachineInstance."""

import time

from lab.guest.k3s.kube import Object

GROUP = "/apis/kubevirt.io/v1"
VMS, VMIS = f"{GROUP}/virtualmachines", f"{GROUP}/virtualmachineinstances"
LAUNCHERS = "/api/v1/pods?labelSelector=kubevirt.io=virt-launcher"
CREATED_BY, NODE_NAME = "kubevirt.io/created-by", "kubevirt.io/nodeName"
FINAL = ("Succeeded", "Failed")
DEFAULT_GRACE = 30


def path_of(found: Object) -> str:
    about = found["metadata"]
    return f"{GROUP}/namespaces/{about['namespace']}/{found['kind'].lower()}s/{about['name']}"


def phase_of(found: Object | None) -> str:
    return str((found or {}).get("status", {}).get("phase", ""))


def is_leaving(found: Object) -> bool:
    return "deletionTimestamp" in found["metadata"]


def timestamp(later: float = 0) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + later))


def enter(vmi: Object, phase: str) -> None:
    status = vmi.setdefault("status", {})
    if status.get("phase") != phase:
        status["phase"] = phase
        stamp = {"phase": phase, "phaseTransitionTimestamp": timestamp()}
        status.setdefault("phaseTransitionTimestamps", []).append(stamp)


def condition(found: Object | None, kind: str) -> Object:
    listed = (found or {}).get("status", {}).get("conditions") or []
    return next((each for each in listed if each["type"] == kind), {})


def set_condition(found: Object, kind: str, wanted: Object | None) -> None:
    """As upstream, one that keeps its status and its reason also keeps its first message."""
    old, status = condition(found, kind), found.setdefault("status", {})
    if [old.get(key) for key in ("status", "reason")] != [(wanted or {}).get(key) for key in ("status", "reason")]:
        new = [{"lastTransitionTime": timestamp(), **wanted, "type": kind}] if wanted else []
        status["conditions"] = [*(each for each in status.get("conditions", []) if each["type"] != kind), *new]


def false(reason: str, message: str) -> Object:
    return {"status": "False", "reason": reason, "message": message}


def owned_by(owner: Object) -> list[Object]:
    named = {key: owner["metadata"][key] for key in ("name", "uid")}
    head = {key: owner[key] for key in ("apiVersion", "kind")}
    return [{**head, **named, "controller": True, "blockOwnerDeletion": True}]


def cores(domain: Object) -> int:
    cpu = domain.get("cpu", {})
    return int(cpu.get("cores", 1) * cpu.get("sockets", 1) * cpu.get("threads", 1))


def guest_memory(domain: Object) -> object:
    resources = domain.get("resources", {})
    asked = resources.get("requests", {}).get("memory") or resources.get("limits", {}).get("memory", 0)
    return domain.get("memory", {}).get("guest", asked)


def hostname(vmi: Object) -> str:
    return str(vmi["spec"].get("hostname") or vmi["metadata"]["name"].partition(".")[0][:63])

"""virt-controller's stand-in: a VM gets its instance, and an instance its pod, with upstream's phases and words."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy

from lab.guest.k3s import in_pod
from lab.guest.k3s.kube import ApiError, Client, Object
from lab.guest.kubevirt import instances, leading, pods, template
from lab.guest.kubevirt.instances import FINAL, condition, false, is_leaving, path_of, phase_of, set_condition

OF_VM, OF_PODS = "kubevirt.io/virtualMachineControllerFinalize", "kubevirt.io/foregroundDeleteVirtualMachine"
WATCHED = (instances.VMS, instances.VMIS, instances.LAUNCHERS)
_PULLING = ("ErrImagePull", "ImagePullBackOff")
_RESTARTING = ("Always", "RerunOnFailure")


class Controller:
    def __init__(self, client: Client, launcher_image: str) -> None:
        self._api, self._image = client, launcher_image

    def sync(self) -> bool:
        """One step for each object. Returns whether one must be tried again even if nothing changes."""
        vms, vmis, launchers = (self._api.call("GET", path)["items"] for path in WATCHED)
        by_name = {_key(vmi): vmi for vmi in vmis}
        by_creator = defaultdict(list)
        for pod in launchers:
            by_creator[pod["metadata"]["labels"].get(instances.CREATED_BY)].append(pod)
        again = [_tried(self._sync_vm, vm, by_name.get(_key(vm))) for vm in vms]
        again += [_tried(self._sync_vmi, vmi, by_creator[vmi["metadata"]["uid"]]) for vmi in vmis]
        return any(again)

    def _sync_vm(self, vm: Object, vmi: Object | None) -> bool:
        held = vm["metadata"].get("finalizers", [])
        if is_leaving(vm) and not vmi:
            self._hold(vm, [name for name in held if name != OF_VM])
            return False
        if not is_leaving(vm) and OF_VM not in held:
            self._hold(vm, [*held, OF_VM])
            return False
        strategy = vm["spec"].get("runStrategy") or ("Always" if vm["spec"].get("running") else "Halted")
        new = {"status": deepcopy(vm.get("status", {}))}
        status, starting, refusal = new["status"], False, None
        _count_failures(status, vmi, strategy)
        backing_off = strategy in _RESTARTING and "startFailure" in status
        if vmi and (is_leaving(vm) or strategy == "Halted" or (strategy in _RESTARTING and phase_of(vmi) in FINAL)):
            if not is_leaving(vmi):
                self._api.discard(path_of(vmi))
                vmi = vmi | {"metadata": vmi["metadata"] | {"deletionTimestamp": instances.timestamp()}}
            if strategy == "RerunOnFailure" and phase_of(vmi) == "Failed":
                status["stateChangeRequests"] = [{"action": "Start"}]
        elif vmi:
            status.pop("stateChangeRequests", None)
        elif _is_due(strategy, status):
            try:
                self._api.call("POST", path_of(made := _instance(vm)).rpartition("/")[0], made)
                starting = True
            except ApiError as error:
                refusal = {"status": "True", "reason": "FailedCreate"}
                refusal["message"] = f"Failure while starting VMI: {_message(error)}"
        ready = condition(vmi, "Ready") or (vmi and false("VMIConditionMissing", "VMI is missing the Ready condition"))
        set_condition(new, "Ready", ready or false("VMINotExists", "VMI does not exist"))
        set_condition(new, "Failure", refusal)
        for kind in ("PodScheduled", "Synchronized", "LiveMigratable") if vmi else ():
            set_condition(new, kind, condition(vmi, kind))
        unbound = strategy in _RESTARTING and any(phase_of(each) != "Bound" for each in self._claims(vm).values())
        status |= {"runStrategy": strategy, "printableStatus": _printable(vm, vmi, status, starting, unbound)}
        status |= {"created": bool(vmi), "ready": condition(vmi, "Ready").get("status") == "True"}
        new["status"] = {key: value for key, value in status.items() if value}
        if new["status"] != vm.get("status"):
            self._api.call("PUT", f"{path_of(vm)}/status", vm | new)
        return bool(refusal) or backing_off or (unbound and not vmi)

    def _sync_vmi(self, found: Object, own: list[Object]) -> bool:
        vmi, phase, pod = deepcopy(found), phase_of(found), own[0] if own else None
        about, status, problem = vmi["metadata"], vmi.setdefault("status", {}), None
        if is_leaving(vmi):
            for each in own:
                if not is_leaving(each) or phase_of(each) in FINAL:
                    self._api.discard(_pod_path(each))
        elif not phase:
            about["finalizers"] = sorted({*about.get("finalizers", []), OF_PODS})
        elif phase == "Pending" and not pod:
            problem = self._launch(vmi)
        if pod and not condition(pod, template.UNPAUSED) and phase not in FINAL:
            self._open_gate(pod)
        status["activePods"] = {each["metadata"]["uid"]: each["spec"].get("nodeName", "") for each in own}
        set_condition(vmi, "Ready", _readiness(phase, pod))

        if phase in FINAL:
            # Its VM has noted in the same pass how it ended.
            lifted = (OF_VM,) if own else (OF_VM, OF_PODS)
            about["finalizers"] = [name for name in about.get("finalizers", []) if name not in lifted]
        elif phase in ("", "Pending"):
            instances.enter(vmi, "Scheduling" if pod else "Failed" if is_leaving(vmi) else "Pending")
            if problem and problem["reason"] == "FailedPvcNotFound":
                set_condition(vmi, "PodScheduled", problem | {"reason": "Unschedulable"})
        elif not pod or (phase == "Scheduling" and _is_down(pod)):
            instances.enter(vmi, "Failed")
        elif phase == "Scheduling":
            scheduled, state = condition(pod, "PodScheduled"), _compute(pod)
            set_condition(vmi, "PodScheduled", scheduled if scheduled.get("status") == "False" else None)
            if state.get("waiting", {}).get("reason") in _PULLING:
                problem = false(state["waiting"]["reason"], state["waiting"].get("message", ""))
            if phase_of(pod) == "Running" and "waiting" not in state and not is_leaving(vmi):
                self._hand_over(vmi, pod)
        if phase not in ("Scheduled", "Running"):
            set_condition(vmi, "Synchronized", problem)
        for holder, key in ((status, "activePods"), (about, "finalizers")):
            if not holder.get(key):
                holder.pop(key, None)
        if vmi != found:
            self._api.call("PUT", path_of(vmi), vmi)
        return bool(problem)

    def _launch(self, vmi: Object) -> Object | None:
        """Returns the condition that says why there is no pod."""
        space = f"/api/v1/namespaces/{vmi['metadata']['namespace']}"
        rendering = "failed to render launch manifest"
        configuration = (self._api.find(f"{pods.RESOURCES}/kubevirt") or {}).get("spec", {}).get("configuration", {})
        if (permitted := configuration.get("permittedHostDevices")) is not None:
            names = {each["resourceName"] for listed in permitted.values() for each in listed}
            for name in sorted(set(template.cards(vmi["spec"]["domain"])) - names):
                text = f"GPU {name} is not permitted in permittedHostDevices configuration"
                return false("FailedCreate", f"{rendering}: {text}")
        for name, claim in self._claims(vmi).items():
            if not claim:
                text = f"PVC {vmi['metadata']['namespace']}/{name} does not exist, waiting for it to appear"
                return false("FailedPvcNotFound", f"{rendering}: {text}")
        quotas = self._api.call("GET", f"{space}/resourcequotas")["items"]
        try:
            self._api.call("POST", f"{space}/pods", template.pod(vmi, self._image, quotas))
        except ApiError as error:
            return false("FailedCreate", f"failed to create virtual machine pod: {_message(error)}")
        return None

    def _hand_over(self, vmi: Object, pod: Object) -> None:
        """From here on the node's handler sets the phase."""
        instances.enter(vmi, "Scheduled")
        node, claims = pod["spec"]["nodeName"], self._claims(vmi)
        vmi["metadata"].setdefault("labels", {})[instances.NODE_NAME] = node
        sizes = {name: claim["spec"]["resources"]["requests"] for name, claim in claims.items() if claim}
        volumes = [
            {"name": volume, "target": "", "persistentVolumeClaimInfo": {"claimName": name, "requests": sizes[name]}}
            for volume, name in _claim_names(vmi["spec"]).items()
            if name in sizes
        ]
        vmi["status"] |= {"nodeName": node, "volumeStatus": volumes}

    def _open_gate(self, pod: Object) -> None:
        listed = [*pod["status"].get("conditions", []), {"type": template.UNPAUSED, "status": "True"}]
        patch = {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": {"conditions": listed}}
        self._api.call("PATCH", f"{_pod_path(pod)}/status", patch)

    def _claims(self, found: Object) -> dict[str, Object | None]:
        folder = f"/api/v1/namespaces/{found['metadata']['namespace']}/persistentvolumeclaims"
        names = _claim_names(found["spec"].get("template", found)["spec"]).values()
        return {name: self._api.find(f"{folder}/{name}") for name in names}

    def _hold(self, found: Object, finalizers: list[str]) -> None:
        version = found["metadata"]["resourceVersion"]
        self._api.call("PATCH", path_of(found), {"metadata": {"resourceVersion": version, "finalizers": finalizers}})


def _tried(step: Callable[..., bool], found: Object, *more: object) -> bool:
    """One object holds up no other. No webhook keeps a malformed one out, as upstream's does."""
    try:
        return step(found, *more)
    except (ApiError, LookupError, TypeError, ValueError) as error:
        if not isinstance(error, ApiError) or error.status not in (404, 409):
            print(f"{path_of(found)}: {error!r}", file=sys.stderr, flush=True)
        return True


def _key(found: Object) -> tuple[str, str]:
    return found["metadata"]["namespace"], found["metadata"]["name"]


def _pod_path(pod: Object) -> str:
    return "/api/v1/namespaces/{}/pods/{}".format(*_key(pod))


def _message(error: ApiError) -> str:
    return str(json.loads(str(error))["message"] if str(error).startswith("{") else error)


def _claim_names(spec: Object) -> dict[str, str]:
    claims = {each["name"]: each.get("persistentVolumeClaim") for each in spec.get("volumes", [])}
    return {name: claim["claimName"] for name, claim in claims.items() if claim}


def _instance(vm: Object) -> Object:
    wanted, (namespace, name) = deepcopy(vm["spec"]["template"]), _key(vm)
    wanted["spec"]["domain"].setdefault("firmware", {}).setdefault("uuid", vm["metadata"]["uid"])
    about = {"name": name, "namespace": namespace, "finalizers": [OF_VM], "ownerReferences": instances.owned_by(vm)}
    head = {"apiVersion": vm["apiVersion"], "kind": "VirtualMachineInstance"}
    return {**head, "metadata": wanted.get("metadata", {}) | about, "spec": wanted["spec"]}


def _is_due(strategy: str, status: Object) -> bool:
    """For a VM with no instance. So `Once` starts again when somebody deletes the one that ended."""
    if strategy == "Once":
        return True
    asked = "stateChangeRequests" in status or status.get("runStrategy") != strategy
    rested = status.get("startFailure", {}).get("retryAfterTimestamp", "") <= instances.timestamp()
    return rested and (strategy == "Always" or (strategy == "RerunOnFailure" and asked))


def _count_failures(status: Object, vmi: Object | None, strategy: str) -> None:
    phases = [each["phase"] for each in (vmi or {}).get("status", {}).get("phaseTransitionTimestamps", [])]
    last = status.get("startFailure", {})
    if "Running" in phases or strategy not in (*_RESTARTING, "Once"):
        status.pop("startFailure", None)
    elif vmi and phase_of(vmi) in FINAL and last.get("lastFailedVMIUID") != vmi["metadata"]["uid"]:
        count = last.get("consecutiveFailCount", 0) + 1
        status["startFailure"] = {"lastFailedVMIUID": vmi["metadata"]["uid"], "consecutiveFailCount": count}
        status["startFailure"]["retryAfterTimestamp"] = instances.timestamp(min(10 * count**2, 300))


def _printable(vm: Object, vmi: Object | None, status: Object, starting: bool, unbound: bool) -> str:
    active, trouble = bool(vmi) and phase_of(vmi) not in FINAL, condition(vmi, "Synchronized").get("reason")
    in_order = {
        "Terminating": is_leaving(vm),
        "Stopping": vmi and active and is_leaving(vmi),
        "Running": phase_of(vmi) == "Running",
        "ErrorPvcNotFound": trouble == "FailedPvcNotFound",
        "ErrorUnschedulable": condition(vmi, "PodScheduled").get("reason") == "Unschedulable",
        "WaitingForVolumeBinding": unbound,
        **{reason: trouble == reason for reason in _PULLING},
        "Starting": active or starting,
        "CrashLoopBackOff": "startFailure" in status,
    }
    return next((word for word, holds in in_order.items() if holds), "Stopped")


def _compute(pod: Object) -> Object:
    listed = pod["status"].get("containerStatuses", [])
    return next((each.get("state", {}) for each in listed if each["name"] == "compute"), {})


def _is_down(pod: Object) -> bool:
    return phase_of(pod) in FINAL or "terminated" in _compute(pod) or is_leaving(pod)


def _readiness(phase: str, pod: Object | None) -> Object:
    if not pod:
        return false("PodNotExists", "virt-launcher pod has not yet been scheduled")
    if _is_down(pod):
        return false("PodTerminating", "virt-launcher pod is terminating")
    if phase != "Running":
        return false("GuestNotRunning", "Guest VM is not reported as running")
    return condition(pod, "Ready") or false("PodConditionMissing", "virt-launcher pod is missing the Ready condition")


def main() -> None:
    client = in_pod.connect()
    controller = Controller(client, sys.argv[sys.argv.index("--launcher-image") + 1])
    leading.lead(client, "virt-controller", WATCHED, controller.sync)


if __name__ == "__main__":
    main()

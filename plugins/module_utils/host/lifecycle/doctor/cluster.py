"""The machine as the cluster sees it, read with the kubelet's credential."""

from __future__ import annotations

from collections import Counter

from ....base.errors import Problem
from ....base.quantities import count
from ....kube.client import Json
from ....nodes import holds as held
from ....nodes import passthrough_states, resources
from ....nodes import status as statuses
from ....nodes.kubevirt_names import HANDLER_SELECTOR, NAMESPACE
from ...components.vfio.layout import resting
from ...engine.k3s_layout import OPERATOR_ROLE
from .findings import REPAIR, Finding, judge
from .gpus import RESTART_GUARDIAN
from .patient import NoAnswer, Patient

PRESSURES = {
    "DiskPressure": "Free some space.",
    "MemoryPressure": "End what uses the memory.",
    "PIDPressure": "End what starts so many processes.",
    "NetworkUnavailable": "Check that the pod network's port is open between the nodes.",
}
# What the node is to blame for, unlike a wrong image or a program that crashes.
START_FAILURES = ("CreateContainerError", "UnexpectedAdmissionError")
_HOLD_FIXES = {
    held.CORDON: "`kubectl uncordon {name}` lifts it.",
    held.OWNER: "`sudo gpufleet node resume` lifts it.",
    held.ADMIN: "An admin lifts it with `gpufleet node resume {name}`.",
    held.UPGRADE: "If no rollout is running, run `gpufleet fleet upgrade` again.",
    held.MODE_SWITCH: "If no switch is running, the site playbook finishes it.",
    held.REPROVISION: "See `gpufleet operation list --node {name}`.",
    held.REPROVISION_FAILED: "Mend the cause, and run `gpufleet node reprovision {name}` again.",
}


def node(patient: Patient) -> Finding:
    name, unit = patient.k3s()["node_name"], patient.k3s_unit()
    logs = f"Read `journalctl -u {unit}`."
    try:
        found = patient.node()
    except NoAnswer as silence:
        if silence.gone:
            return judge("", [Problem("node_deleted", f"The cluster has no Node {name}.", REPAIR)])
        fix = f"Check that {unit} runs, and that {patient.k3s()['url']} can be reached from here. {logs}"
        return judge("", [Problem("no_api", f"{str(silence.error).rstrip('.')}.", fix)])
    state, reason = statuses.derive(found)
    conditions = {each["type"]: each["status"] for each in found["status"].get("conditions") or []}
    problems = (
        [] if conditions.get("Ready") == "True" else [Problem("not_ready", f"{name} is {state}: {reason}.", logs)]
    )
    for kind, fix in PRESSURES.items():
        if conditions.get(kind) == "True":
            problems.append(Problem("pressure", f"{name} reports {kind}, and takes no new pods.", fix))
    return judge(f"{name} is Ready.", problems)


def advertised(patient: Patient) -> Finding:
    patient.need_gpu_node()
    found = patient.node()
    amounts = found["status"].get("allocatable") or {}
    listed = {name: count(amount) for name, amount in amounts.items() if resources.is_gpu(name) and count(amount)}
    problems, warnings = [], []
    if OPERATOR_ROLE in patient.settings():
        if not any(not name.startswith(resources.VM_PREFIX) for name in listed):
            problems.append(Problem("not_advertised", "The Node lists no GPU.", "See the GPU Operator's pods on it."))
    elif not resting(patient.host):
        problems += _against_guardian(patient.guardian()["resources"], listed)
    for name, cards in Counter(resources.for_vms(c["pci_id"]) for c in passthrough_states.in_vfio(found)).items():
        if listed.get(name, 0) != cards:
            message = f"The Node lists {listed.get(name, 0)} {name}, and vfio-pci has {cards}."
            fix = (
                f"If KubeVirt runs here, delete this node's pod in {NAMESPACE} that has {HANDLER_SELECTOR}. If not, "
                "install it, or give the card back with `sudo gpufleet node gpu-mode nvidia`."
            )
            warnings.append(Problem("vm_card_not_advertised", message, fix))
    words = ", ".join(f"{number} {name}" for name, number in listed.items()) or "no card, and none is on offer"
    return judge(f"The Node lists {words}.", problems, warnings)


def holds(patient: Patient) -> Finding:
    """It leaves out a hold's reason, which is someone's own text, since this report goes into bundles."""
    found = patient.node()
    problems: list[Problem] = []
    warnings: list[Problem] = []
    for hold in held.read(found):
        since = f" since {hold['since']}" if hold["since"] else ""
        fix = _HOLD_FIXES.get(hold["holder"], "Its holder lifts it.").format(name=found["metadata"]["name"])
        problem = Problem("held", f"The hold {hold['holder']} keeps new work off{since}.", fix)
        (problems if hold["holder"] == held.REPROVISION_FAILED else warnings).append(problem)
    return judge("None stands.", problems, warnings)


def pods(patient: Patient) -> Finding:
    patient.need_gpu_node()
    name = patient.node()["metadata"]["name"]
    listing = patient.ask("GET", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")["items"]
    problems: list[Problem] = []
    warnings: list[Problem] = []
    ours = list(filter(_wants_gpu, listing))
    for pod in ours:
        status, (space, title) = pod["status"], (pod["metadata"][key] for key in ("namespace", "name"))
        waiting = (each["state"].get("waiting", {}).get("reason") for each in status.get("containerStatuses") or [])
        if reason := next((each for each in (status.get("reason"), *waiting) if each in START_FAILURES), None):
            fix = f"`kubectl describe pod -n {space} {title}` gives the cause."
            # One that was refused stays on show long after the cause has gone.
            kind = warnings if status.get("phase") == "Failed" else problems
            kind.append(Problem("pod_not_started", f"GPU pod {space}/{title} did not start: {reason}.", fix))
    running = sum(pod["status"].get("phase") == "Running" for pod in ours)
    return judge(f"GPU pods running: {running}. None failed to start.", problems, warnings)


def _against_guardian(offered: dict[str, Json], listed: dict[str, int]) -> list[Problem]:
    problems = []
    for name, offer in offered.items():
        if not offer["registered"]:
            message = f"Kubelet has not registered {name}: {offer['problem']}."
            problems.append(Problem("not_registered", message, f"Check that k3s runs. {RESTART_GUARDIAN}"))
        elif listed.get(name, 0) != offer["healthy"]:
            message = f"The Node lists {listed.get(name, 0)} {name}, and the guardian offers {offer['healthy']}."
            fix = f"Kubelet takes some seconds to report a change. If it stays so: {RESTART_GUARDIAN}"
            problems.append(Problem("not_advertised", message, fix))
    return problems


def _wants_gpu(pod: Json) -> bool:
    containers = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", [])]
    return any(resources.is_gpu(name) for each in containers for name in each.get("resources", {}).get("limits", {}))

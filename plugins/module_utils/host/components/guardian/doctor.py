"""The doctor's checks of the guardian, and of the way by which its cards reach the pods."""

import json
from collections import Counter

from ....base.errors import Problem
from ....base.quantities import count
from ....kube.client import Json
from ....nodes import resources
from ....nodes.vfio import passthrough_states
from ...engine.k3s_layout import OPERATOR_ROLE
from ...hardware import driver_state
from ...hardware.cdi import missing_paths
from ..diagnosis import CannotCheck, Facts, Finding, judge
from ..vfio.layout import SERVICE, resting
from . import install as role
from .settings import CDI_FILE, Settings
from .status import live_status

RESTART_GUARDIAN = f"Read `journalctl -u {role.UNIT}`, and run `sudo systemctl restart {role.UNIT}`."


def guardian(facts: Facts) -> Finding:
    facts.need_guardian()
    if problems := facts.stopped(role.UNIT):
        return judge("", problems)
    if (status := live_status(facts.host)) is None:
        return judge("", [Problem("no_status", "The guardian has written no status.", RESTART_GUARDIAN)])
    warnings = [Problem("guardian_problem", text, "See `gpufleet node config`.") for text in status["problems"]]
    for card in status["cards"]:
        message = f"GPU {card['address']} is not offered: {card['reason']}."
        if card["state"] == "failed":
            fix = "It returns a while after the cause has ended. If it does not, read `dmesg | grep NVRM`, and reboot."
            problems.append(Problem("card_failed", message, fix))
        elif card["state"] == "starting":
            problems.append(Problem("card_starting", message, f"Wait a minute. If that stays: {RESTART_GUARDIAN}"))
        elif card["state"] == "mig":
            warnings.append(Problem("no_instance", message, "Choose a layout: see `gpufleet sharing show`."))
    states = [card["state"] for card in status["cards"]]
    counted = ", ".join(f"{states.count(name)} {name}" for name in dict.fromkeys(states))
    return judge(f"It runs. Cards: {counted or 'none'}.", problems, warnings)


def cdi(facts: Facts) -> Finding:
    host, status = facts.host, facts.guardian()
    path = f"{facts.settings().get(role.ROLE, {}).get('cdi_dir', Settings.cdi_dir)}/{CDI_FILE}"
    offered = [card for card in status["cards"] if card["state"] in ("free", "lent")]
    if not offered and not host.exists(path):
        raise CannotCheck("no_offer", "No card is on offer, so there is no spec.", "See the check `guardian`.")
    try:
        spec = json.loads(host.read(path) or "")
        missing = missing_paths(host, spec)
        nodes = {
            device["name"]: [node["path"] for node in device["containerEdits"]["deviceNodes"]]
            for device in spec["devices"]
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        return judge("", [Problem("no_cdi_spec", f"{path} is missing or damaged.", RESTART_GUARDIAN)])
    problems = []
    if missing:
        message = f"{path} names what does not exist, so no GPU pod can start: {', '.join(missing[:3])}."
        problems.append(Problem("cdi_stale", message, f"Run `sudo gpufleet node prepare`. {RESTART_GUARDIAN}"))
    for card in offered:
        minor = driver_state.card_minor(host, card["address"])
        for unit in (unit for unit in (card, *card["instances"]) if unit["resource"]):
            if unit["uuid"] not in nodes or (minor is not None and f"/dev/nvidia{minor}" not in nodes[unit["uuid"]]):
                message = f"{path} does not lead {unit['uuid']} to GPU {card['address']}."
                problems.append(Problem("cdi_wrong", message, RESTART_GUARDIAN))
    return judge(f"{path} fits the cards and the driver.", problems)


def advertised(facts: Facts) -> Finding:
    facts.need_gpu_node()
    found = facts.node()
    amounts = found["status"].get("allocatable") or {}
    listed = {name: count(amount) for name, amount in amounts.items() if resources.is_gpu(name) and count(amount)}
    problems, warnings = [], []
    if OPERATOR_ROLE in facts.settings():
        if not any(not name.startswith(resources.VM_PREFIX) for name in listed):
            problems.append(Problem("not_advertised", "The Node lists no GPU.", "See the GPU Operator's pods on it."))
    elif not resting(facts.host):
        problems += _against_guardian(facts.guardian()["resources"], listed)
    lent = (card for card in passthrough_states.in_vfio(found) if not card["kept"])
    for name, cards in Counter(resources.for_vms(card["pci_id"]) for card in lent).items():
        if listed.get(name, 0) != cards:
            message = f"The Node lists {listed.get(name, 0)} {name}, and vfio-pci has {cards}."
            fix = (
                f"If KubeVirt is installed, see its permittedHostDevices and `journalctl -u {SERVICE}`. If not, "
                "install it, or give the card back with `sudo gpufleet node gpu-mode nvidia`."
            )
            warnings.append(Problem("vm_card_not_advertised", message, fix))
    words = ", ".join(f"{number} {name}" for name, number in listed.items()) or "no card, and none is on offer"
    return judge(f"The Node lists {words}.", problems, warnings)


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

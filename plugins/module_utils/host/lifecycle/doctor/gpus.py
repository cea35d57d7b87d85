"""From the PCI bus up to the guardian."""

from __future__ import annotations

import json

from ....base.errors import Problem
from ...components.driver import fabric, probe
from ...components.driver.layout import NODES, UNIT
from ...components.guardian import install as role
from ...components.guardian.settings import CDI_FILE, Settings
from ...components.guardian.status import live_status, read_status
from ...components.vfio.cards import Bus
from ...components.vfio.record import load_journal, load_record
from ...components.vfio.report import KVM
from ...engine.distribution import read_distribution
from ...hardware import driver_state
from ...hardware.cdi import missing_paths
from ...hardware.inspection import bus_problems, driver_problems
from ...hardware.pci import DEVICES, find_functions, gpus_among
from .findings import CannotCheck, Finding, NotNeeded, judge
from .patient import Patient
from .system import stopped

RESEAT = "Reboot. If it happens again, check the card's seat, power and cooling."
PREPARE = "`dmesg | grep NVRM` gives the driver's reason. Then run `sudo gpufleet node prepare`."
RESTART_GUARDIAN = f"Read `journalctl -u {role.UNIT}`, and run `sudo systemctl restart {role.UNIT}`."


def cards(patient: Patient) -> Finding:
    patient.need_gpu_node()
    host, functions = patient.host, find_functions(patient.host)
    if not functions:
        raise CannotCheck("no_bus", f"{DEVICES} lists nothing.", "Run this on the machine, not in a container.")
    gpus = gpus_among(functions)
    # sysfs goes on listing a card that has dropped off, and its registers then read as all ones.
    there = {
        gpu.address
        for gpu in gpus
        if not (host.read_bytes(f"{DEVICES}/{gpu.address}/config") or b"").startswith(b"\xff" * 4)
    }
    known = {gpu.address for gpu in gpus} | {card["address"] for card in (read_status(host) or {}).get("cards", [])}
    lost = [Problem("card_lost", f"GPU {address} has fallen off the bus.", RESEAT) for address in sorted(known - there)]
    return judge(f"On the bus: {', '.join(gpu.address for gpu in gpus)}.", [*lost, *bus_problems(functions, gpus)])


def driver(patient: Patient) -> Finding:
    host, gpus = patient.host, patient.host_gpus()
    problems, loaded = driver_problems(host, read_distribution(host), gpus), driver_state.loaded_module(host)
    if loaded is None:
        return judge("", [*problems, Problem("no_driver", "NVIDIA's kernel module is not loaded.", PREPARE)])
    for gpu in gpus:
        if gpu.mode != "nvidia" and not driver_state.held_by_rival([gpu]):
            problems.append(Problem("unbound", f"GPU {gpu.address} is on {gpu.driver or 'no driver'}.", PREPARE))
    if missing := [node for node in NODES if not host.exists(node)]:
        fix = f"Run `sudo systemctl restart {UNIT}`."
        problems.append(Problem("no_device_node", f"Device nodes are missing: {', '.join(missing)}.", fix))
    if fabric.find_fabric(host, find_functions(host)):
        problems += stopped(patient, fabric.UNIT)
    return judge(f"Module {loaded.version} has every card.", problems)


def nvml(patient: Patient) -> Finding:
    host, gpus = patient.host, patient.host_gpus()
    # nvidia-smi would load the module and make its nodes, which is a change.
    if not driver_state.loaded_module(host) or not host.exists(NODES[0]):
        raise CannotCheck("no_driver", "There is no driver to ask.", "Mend what the check `driver` found.")
    answers = probe.ask(host, gpus, patient.seconds)
    mismatch = driver_state.mismatch(host)
    fix = mismatch.fix if mismatch else f"`dmesg | grep NVRM` gives the driver's reason. {RESEAT}"
    silent = [
        Problem("card_silent", f"GPU {name} does not answer: {why}.", fix) for name, why in answers.silent.items()
    ]
    return judge(f"{len(answers.cards)} of {len(gpus)} cards answer.", silent)


def guardian(patient: Patient) -> Finding:
    patient.need_guardian()
    if problems := stopped(patient, role.UNIT):
        return judge("", problems)
    if (status := live_status(patient.host)) is None:
        return judge("", [Problem("no_status", "The guardian has written no status.", RESTART_GUARDIAN)])
    warnings = [Problem("guardian_problem", text, "See `gpufleet node config`.") for text in status["problems"]]
    for card in status["cards"]:
        message = f"GPU {card['address']} is not offered: {card['reason']}."
        if card["state"] == "failed":
            fix = "It returns once it has answered for a while. If it does not, read `dmesg | grep NVRM`, and reboot."
            problems.append(Problem("card_failed", message, fix))
        elif card["state"] == "starting":
            problems.append(Problem("card_starting", message, f"Wait a minute. If that stays: {RESTART_GUARDIAN}"))
        elif card["state"] == "mig":
            warnings.append(Problem("no_instance", message, "Choose a layout: see `gpufleet sharing show`."))
    states = [card["state"] for card in status["cards"]]
    counted = ", ".join(f"{states.count(name)} {name}" for name in dict.fromkeys(states))
    return judge(f"It runs. Cards: {counted or 'none'}.", problems, warnings)


def cdi(patient: Patient) -> Finding:
    host, status = patient.host, patient.guardian()
    path = f"{patient.settings().get(role.ROLE, {}).get('cdi_dir', Settings.cdi_dir)}/{CDI_FILE}"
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


def vfio(patient: Patient) -> Finding:
    patient.need_gpu_node()
    host = patient.host
    if journal := load_journal(host):
        fix = "If none is running, run it again, or the site playbook, which finishes it."
        return judge("", [Problem("switch_unfinished", f"The {journal} is not finished.", fix)])
    bus = Bus(host, load_record(host))
    recorded = bus.recorded()
    in_vfio = [card for card in bus.gpus if card.device.mode == "vfio"]
    if not (bus.record.cards or in_vfio):
        raise NotNeeded("No card is set aside for VMs.")
    problems, warnings = [], []
    for address in bus.strays():
        fix = "If it was moved or removed on purpose, see `gpufleet node gpu-mode status`. Otherwise check its seat."
        problems.append(Problem("vfio_card_gone", f"The card that was set aside at {address} is not there.", fix))
    for card in [*recorded, *(card for card in in_vfio if card not in recorded)]:
        again = f"Run `sudo gpufleet node gpu-mode vfio --gpu {card.address}`."
        if astray := [name for name in card.ids if bus.functions[name].mode != "vfio"]:
            problems.append(
                Problem("vfio_unbound", f"{card} is for VMs, and vfio-pci lacks {', '.join(astray)}.", again)
            )
            continue
        verdict = bus.verdict(card, in_vfio)
        problems += verdict.problems
        if verdict.ok and not host.exists(f"/dev/vfio/{verdict.group}"):
            problems.append(Problem("no_vfio_node", f"/dev/vfio/{verdict.group} is missing for {card}.", "Reboot."))
        if not card.entry:
            message = f"Something else gave {card} to vfio-pci, so a reboot may take it back."
            warnings.append(Problem("vfio_foreign", message, again))
    if not host.exists(KVM):
        problems.append(Problem("no_kvm", f"{KVM} is missing.", "Turn on VT-x (Intel) or SVM (AMD) in the firmware."))
    return judge(f"Ready for VMs: {', '.join(card.address for card in recorded)}.", problems, warnings)

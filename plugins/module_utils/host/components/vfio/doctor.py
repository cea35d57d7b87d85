"""The doctor's check of the cards that are set aside for VMs."""

from ....base.errors import Problem
from ..diagnosis import Facts, Finding, NotNeeded, judge
from .cards import Bus
from .layout import KVM
from .record import load_journal, load_record


def vfio(facts: Facts) -> Finding:
    facts.need_gpu_node()
    host = facts.host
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
            message = f"Something else gave {card} to vfio-pci, so the cluster's VMs do not get it."
            warnings.append(Problem("vfio_foreign", message, f"To lend it to them: {again[0].lower()}{again[1:]}"))
    if not host.exists(KVM):
        problems.append(Problem("no_kvm", f"{KVM} is missing.", "Turn on VT-x (Intel) or SVM (AMD) in the firmware."))
    return judge(f"Ready for VMs: {', '.join(card.address for card in recorded)}.", problems, warnings)

"""What a node should be able to run, and why it cannot be tried now."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...base.quantities import count
from ...kube.client import Json
from ...kube.objects import dig, is_ready, labels_of, listed
from ...nodes import card_states, status
from ...nodes.kubevirt_names import LEFT_OUT_LABEL
from ...nodes.resources import WHOLE, for_vms
from ...nodes.vfio import passthrough_states
from ..capacity import availability, demand, supply
from ..capacity.availability import Units
from ..capacity.kinds import VM, kind_of
from .verify import causes_of

PLANNED, PASSED, FAILED, SKIPPED = "planned", "passed", "failed", "skipped"
POD = "pod"
NO_GPU = "no_gpu"
_WITHHELD = ("busy", "kept", "reshaping")
# Kubernetes' own taints follow from a condition. A node that is short of disk or memory is faulty, not set aside.
_CONDITION_TAINT = "node.kubernetes.io/"


@dataclass(frozen=True)
class Target:
    """One probe, or the reason for none. `code` is stable, for programs."""

    node: str
    kind: str | None = None
    resource: str | None = None
    result: str = PLANNED
    code: str = ""
    detail: str = ""

    def ended(self, result: str, code: str, detail: str) -> Target:
        return replace(self, result=result, code=code, detail=detail)


def vm_names(kubevirts: Iterable[Json]) -> dict[str, str] | None:
    """By PCI id, the resource under which KubeVirt offers such cards. None if it is not installed."""
    found = list(kubevirts)
    lists = (dig(each, "spec", "configuration", "permittedHostDevices", "pciHostDevices") or [] for each in found)
    names = {entry["pciVendorSelector"].lower(): entry["resourceName"] for entries in lists for entry in entries}
    return names if found else None


def of_node(node: Json, pods: Iterable[Json], for_kubevirt: Mapping[str, str] | None) -> list[Target]:
    """One for each kind of GPU that the node has. `pods` are those on it."""
    whole = Target(node["metadata"]["name"])
    targets = [replace(whole, kind=POD, resource=name) for name in _for_pods(node)]
    targets += [replace(whole, kind=VM, resource=name) for name in _for_vms(node, for_kubevirt or {})]
    state, reason = status.derive(node)
    if not targets and is_ready(node):
        return [whole.ended(SKIPPED, NO_GPU, "It reports no GPU.")]
    if state == status.DRAINING:
        return [whole.ended(SKIPPED, "paused", f"It is {reason.rpartition(';')[0]}.")]
    if state != status.ONLINE:
        return [whole.ended(SKIPPED, state, f"It is {state}: {reason.rstrip('.')}.")]
    for taint in node["spec"].get("taints") or []:
        if taint["effect"] != "PreferNoSchedule" and (taint["key"], taint["effect"]) != (WHOLE, "NoSchedule"):
            result = FAILED if taint["key"].startswith(_CONDITION_TAINT) else SKIPPED
            return [whole.ended(result, "tainted", f"It has the taint {taint['key']}.")]
    found = availability.of_node(supply.machine(node), list(filter(None, map(demand.job, pods)))).resources
    return [_judge(target, node, found.get(str(target.resource)), for_kubevirt is not None) for target in targets]


def shortfall(results: Sequence[Target], strict: bool) -> str:
    """Why these results are no success. Empty if they are one."""
    if failed := dict.fromkeys(each.node for each in results if each.result == FAILED):
        return f"GPU work does not run on {listed(list(failed))}."
    if not any(each.result in (PASSED, PLANNED) for each in results):
        return "Nothing could be tried, so nothing is proven."
    skipped = dict.fromkeys(each.node for each in results if each.result == SKIPPED and each.code != NO_GPU)
    return f"Not all was tried on {listed(list(skipped))}." if strict and skipped else ""


def _amounts(node: Json, field: str) -> dict[str, int]:
    amounts = dig(node, "status", field) or {}
    return {name: count(amount) for name, amount in sorted(amounts.items()) if count(amount)}


def _for_pods(node: Json) -> list[str]:
    """A node whose plugin has died lists nothing, so its cards and labels are asked too."""
    cards = card_states.read(node)
    named = {unit["resource"] for card in cards or () for unit in (card, *card["instances"]) if card["state"] != "vfio"}
    shown = {name for name in _amounts(node, "allocatable" if cards else "capacity") if kind_of(name) not in (None, VM)}
    if found := sorted({*filter(None, named), *shown}):
        return found
    if report := passthrough_states.read(node):
        return [WHOLE] * any(card["mode"] != "vfio" for card in report["cards"])
    labels = labels_of(node)
    labelled = labels.get("nvidia.com/gpu.present") == "true" or count(labels.get("nvidia.com/gpu.count", "0"))
    return [WHOLE] * bool(named or (labelled and not cards and not _for_vms(node, {})))


def _for_vms(node: Json, names: Mapping[str, str]) -> list[str]:
    wanted = {names.get(card["pci_id"], for_vms(card["pci_id"])) for card in passthrough_states.in_vfio(node)}
    return sorted(wanted | {name for name in _amounts(node, "allocatable") if kind_of(name) == VM})


def _judge(target: Target, node: Json, units: Units | None, kubevirt: bool) -> Target:
    name = str(target.resource)
    if target.kind == VM:
        if not kubevirt or LEFT_OUT_LABEL in labels_of(node):
            return target.ended(SKIPPED, "no_kubevirt", "KubeVirt does not run on it.")
        if (report := passthrough_states.read(node)) and not report["kvm"]:
            return target.ended(FAILED, "no_kvm", "It has no /dev/kvm. Turn on VT-x or SVM in its firmware.")
    if units and units.available:
        return target
    if units and name in _amounts(node, "allocatable"):
        causes = " ".join(map(availability.describe, causes_of(units)))
        return target.ended(SKIPPED, "busy", causes if units.reasons else f"All {units.total} are in use.")
    if target.kind == VM and any(card["kept"] for card in passthrough_states.in_vfio(node)):
        return target.ended(SKIPPED, "busy", "No card is on offer: its owner keeps it from VMs for now.")
    cards = [] if target.kind == VM else _cards_behind(node, name)
    faults = [f"GPU {card['address']} has failed: {card['reason']}." for card in cards if card["state"] == "failed"]
    withheld = [card for card in cards if card["state"] in _WITHHELD or card["exclusive"] or card["claimants"]]
    if withheld and not faults:
        why = dict.fromkeys(card["reason"] or "it is reserved" for card in withheld)
        return target.ended(SKIPPED, "busy", f"No card is on offer: {'; '.join(why)}.")
    detail = " ".join(["It advertises none.", *faults, "Run `sudo gpufleet node doctor` there."])
    return target.ended(FAILED, "not_advertised", detail)


def _cards_behind(node: Json, resource: str) -> list[card_states.CardState]:
    """Those that are offered under this name, or under none."""

    def names(card: card_states.CardState) -> set[str | None]:
        return {card["resource"], *(each["resource"] for each in card["instances"])} - {None}

    return [card for card in card_states.read(node) or () if resource in names(card) or not names(card)]

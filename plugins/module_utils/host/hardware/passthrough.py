"""The report of the iommu_check role."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ...base.errors import Problem, Refused
from ...base.pci_address import parse_address
from ...base.values import BadSetting, as_bool
from ..engine.system import Host
from .iommu import Iommu, Verdict
from .pci import Gpu, find_functions, gpus_among


def judge(host: Host, addresses: Sequence[object] = (), required: object = False) -> dict[str, Any]:
    must_pass = as_bool(required, "iommu_check_required")
    functions = find_functions(host)
    iommu = Iommu(host, functions)
    verdicts = {gpu: iommu.verdict(gpu) for gpu in _select(gpus_among(functions), addresses)}
    problems = dict.fromkeys(problem for verdict in verdicts.values() for problem in verdict.problems)
    if must_pass and not verdicts:
        raise Refused([Problem("no_gpu", "The PCI bus has no NVIDIA card.", "Check it with `lspci -d 10de:`.")])
    if must_pass and problems:
        raise Refused(problems)
    return {
        "enabled": iommu.enabled,
        "gpus": [
            {
                "address": gpu.address,
                "iommu_group": verdict.group,
                "functions": list(gpu.functions),
                "ok": verdict.ok,
                "problems": [asdict(problem) for problem in verdict.problems],
            }
            for gpu, verdict in verdicts.items()
        ],
        "verdicts": [_in_words(gpu, verdict) for gpu, verdict in verdicts.items()],
    }


def _select(gpus: list[Gpu], addresses: Sequence[object]) -> list[Gpu]:
    wanted = [parse_address(value, "An entry of iommu_check_gpus") for value in addresses]
    present = [gpu.address for gpu in gpus]
    for address in wanted:
        if address not in present:
            fix = f"The cards here are: {', '.join(present) or 'none'}."
            raise BadSetting("iommu_check_gpus", f"names {address}, which is no NVIDIA card", fix)
    return [gpu for gpu in gpus if not wanted or gpu.address in wanted]


def _in_words(gpu: Gpu, verdict: Verdict) -> str:
    if verdict.ok:
        return f"GPU {gpu.address} can go to a virtual machine (IOMMU group {verdict.group})."
    reasons = " ".join(str(problem) for problem in verdict.problems)
    return f"GPU {gpu.address} {'may not' if verdict.ok is None else 'cannot'} go to a virtual machine. {reasons}"

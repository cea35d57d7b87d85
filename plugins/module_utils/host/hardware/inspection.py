"""What a machine's files say about its cards. It runs no command, so a capture serves as well as the machine."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from ...base.errors import FleetError, Problem
from ...base.values import BadSetting
from ..engine import names
from ..engine.distribution import Distribution, read_distribution
from ..engine.k3s_layout import DATA
from ..engine.system import Host
from . import capture, driver_state, filesystem, generations, secure_boot
from .iommu import Iommu
from .pci import DEVICES, NVIDIA, Function, Gpu, find_functions, gpus_among


def inspect(host: Host, node_name: object = None) -> dict[str, Any]:
    """The report of `gpufleet node inspect`. Null stands for whatever the files do not tell."""
    capture.check_format(host)
    functions = find_functions(host)
    gpus = gpus_among(functions)
    system = read_distribution(host)
    iommu = Iommu(host, functions)
    on_host = [gpu for gpu in gpus if gpu.mode != "vfio"]
    choice = generations.choose(gpus)
    if choice.problems and on_host:
        choice = generations.choose(on_host)
    loaded = driver_state.loaded_module(host)
    name, name_problems = _name(host, node_name)
    problems = [
        *(system.problems() if system.id else []),
        *bus_problems(functions, gpus),
        *(choice.problems if on_host else ()),
        *driver_problems(host, system, on_host),
        *name_problems,
        *(() if _has_joined(host) else filesystem.problems(host, DATA)),
    ]
    return {
        "system": {
            "id": system.id or None,
            "version": system.version or None,
            "base": system.derives_from or None,
            "kernel": system.kernel or None,
            "architecture": system.architecture or None,
        },
        "secure_boot": False if capture.started_by_bios(host) else secure_boot.is_on(host),
        "iommu": {"enabled": iommu.enabled},
        "gpus": [_card(host, gpu, iommu) for gpu in gpus],
        "nvswitches": [function.address for function in functions if function.is_nvswitch],
        "driver": {
            "version": loaded.version if loaded else None,
            "flavor": loaded.flavor if loaded else None,
            "libraries": driver_state.library_versions(host),
        },
        "driver_choice": {"max_branch": choice.max_branch, "flavor": choice.flavor if functions else None},
        "node_name": name,
        "problems": [asdict(problem) for problem in problems],
    }


def _card(host: Host, gpu: Gpu, iommu: Iommu) -> dict[str, Any]:
    verdict = iommu.verdict(gpu)
    return {
        "address": gpu.address,
        "device_id": gpu.device_id,
        "architecture": generations.generation(gpu.device_id).name if gpu.device_id else None,
        "driver": gpu.driver,
        "mode": gpu.mode,
        "minor": driver_state.card_minor(host, gpu.address) if gpu.driver in ("nvidia", None) else None,
        "numa_node": gpu.numa_node,
        "iommu_group": verdict.group,
        "functions": list(gpu.functions),
        "passthrough": {"ok": verdict.ok, "reasons": [str(problem) for problem in verdict.problems]},
    }


def bus_problems(functions: list[Function], gpus: list[Gpu]) -> list[Problem]:
    parts = {address for gpu in gpus for address in gpu.functions}
    unread = [
        function
        for function in functions
        if function.vendor in (NVIDIA, None)
        and function.kind in (None, "0300", "0302")
        and function.address not in parts
        and not function.virtual
    ]
    if unread:
        addresses = ", ".join(function.address for function in unread)
        message = f"The vendor or class of {addresses} cannot be read, so a card may be missing from this report."
        return [Problem("unreadable_device", message, f"Check the files under {DEVICES}.")]
    if functions and not gpus:
        fix = "A server needs none. On a GPU node, check the card's seat and power with `lspci -d 10de:`."
        return [Problem("no_gpu", "The PCI bus has no NVIDIA card.", fix)]
    return []


def driver_problems(host: Host, system: Distribution, gpus: list[Gpu]) -> list[Problem]:
    found = [problem] if (problem := driver_state.mismatch(host)) else []
    for gpu in driver_state.held_by_rival(gpus):
        fix = "`gpufleet node prepare` blocks it and installs NVIDIA's, which takes a reboot."
        found.append(Problem("nouveau", f"GPU {gpu.address} is held by the {gpu.driver} driver.", fix))
    loaded = driver_state.loaded_module(host)
    if loaded:
        for gpu in gpus:
            if objection := generations.objection(gpu, driver_state.branch_of(loaded.version), loaded.flavor):
                running = " ".join(filter(None, (loaded.flavor, "driver", loaded.version)))
                fix = "Remove that driver, then run `gpufleet node prepare`."
                found.append(Problem("wrong_driver", f"{objection}, but the {running} is loaded.", fix))
    # Ubuntu ships signed modules, and a module that is loaded has passed the check.
    proven = loaded or system.family == "ubuntu" or any(gpu.mode == "nvidia" for gpu in gpus)
    if (
        gpus
        and not proven
        and secure_boot.demands_signatures(host)
        and not secure_boot.listed_as_enrolled(host, system)
    ):
        found.append(secure_boot.unsigned_problem(host, system))
    return found


def _has_joined(host: Host) -> bool:
    """Its k3s has then started, perhaps with another snapshotter."""
    with suppress(FleetError):
        return bool(names.joined_name(host))
    return False


def _name(host: Host, wanted: object) -> tuple[str | None, list[Problem]]:
    try:
        return names.node_name(host, wanted), []
    except BadSetting as error:
        unknown = not wanted and not names.hostname(host)
        return None, [] if unknown else [Problem("node_name", error.message, error.fix)]
    except FleetError as error:
        return None, [Problem("manifest", str(error), "Until then the node's name is unknown.")]

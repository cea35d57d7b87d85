"""Turning the IOMMU on: which options this processor needs, and whether a reboot could help."""

from collections.abc import Mapping
from typing import Any

from ....base.errors import FleetError, Problem, RebootNeeded, Refused
from ....base.values import as_bool
from ...engine.plan import Plan
from ...hardware.iommu import ACPI_TABLES, IOMMU_TABLES, OFF_SWITCHES
from ...hardware.passthrough import judge
from ..driver.reboot import BOOT_ID
from . import kernel_args
from .options import lacking, running

REBOOT_DUE = "iommu_check reboot"
# With iommu=pt the host's own devices go on reaching memory directly, as they did with no IOMMU. AMD's driver needs
# no switch, and the often quoted amd_iommu=on is no value that the kernel knows.
OPTIONS = {"GenuineIntel": ("intel_iommu=on", "iommu=pt"), "AuthenticAMD": ("iommu=pt",)}
_FIRMWARE = "Turn on VT-d (Intel), or IOMMU or AMD-Vi (AMD), in the firmware's set-up, and reboot."


def plan_iommu(plan: Plan, values: Mapping[str, Any]) -> None:
    """`reboot` in the result asks the role for one. Without one, containers still work, so it is never required."""
    host = plan.host
    required = as_bool(values["required"], "iommu_check_required")
    allowed = as_bool(values["allow_reboot"], "iommu_check_allow_reboot")
    plan.result.update(judge(host, values["addresses"]), reboot_due=False, reboot=False)
    if plan.result["enabled"]:
        plan.verify(lambda: plan.manifest.drop("pending", REBOOT_DUE))
        judge(host, values["addresses"], required)
        return
    try:
        advice = _plan_options(plan)
    except Refused as refusal:
        if required:
            raise
        plan.warnings.append(f"The IOMMU stays off. {' '.join(map(str, refusal.problems))}")
        return
    due = not advice
    # Also true of SSH to the machine itself.
    if due and values["controller_boot_id"] == host.read(BOOT_ID):
        advice = "A reboot is needed to turn the IOMMU on. Ansible runs on this very machine, so reboot it yourself."
    elif due and not allowed:
        advice = "A reboot is needed to turn the IOMMU on. Reboot, or allow that with gpufleet_allow_reboot=true."
    plan.result.update(reboot_due=due, reboot=not advice)

    def insist() -> None:
        raise (RebootNeeded if due else FleetError)(advice)

    if advice:
        plan.warnings.append(advice)
    if advice and required:
        plan.verify(insist)


def _plan_options(plan: Plan) -> str:
    """Why a reboot alone will not turn the IOMMU on, or nothing if it may."""
    host = plan.host
    processor = (host.read("/proc/cpuinfo") or "").split()
    options = next((options for vendor, options in OPTIONS.items() if vendor in processor), ())
    if not options:
        fix = "Turn it on in the firmware, where Arm machines call it the SMMU."
        raise Refused([Problem("iommu_no_option", "No kernel option turns on this processor's IOMMU.", fix)])
    if switches := sorted(set(OFF_SWITCHES).intersection(kernel_args.configured(host, options))):
        message = f"The boot loader's settings have {' '.join(switches)}, and gpufleet removes no option of another's."
        raise Refused([Problem("iommu_switched_off", message, "Take that out, and run again.")])
    kernel_args.plan_addition(plan, options)

    now, tables, boot = running(host), host.names(ACPI_TABLES), host.read(BOOT_ID)
    if tables and not set(tables).intersection(IOMMU_TABLES):
        if "hypervisor" in processor:
            return "The kernel's options are set, but this virtual machine has no IOMMU. Have its hypervisor add one."
        return f"The kernel's options are set, but the firmware offers no IOMMU. {_FIRMWARE}"
    if not set(OFF_SWITCHES).intersection(now) and not lacking(lacking(options, ["iommu=pt"]), now):
        look = "If that is on, look for the reason with `dmesg | grep -i -e iommu -e dmar -e amd-vi`."
        return f"The kernel has the options that it needs, and still uses no IOMMU. {_FIRMWARE} {look}"
    asked = plan.manifest.section("pending").get(REBOOT_DUE)
    if asked not in (None, boot) and not plan.steps:
        return (
            f"The machine was rebooted, but its kernel was started with: {' '.join(now)}. So it does not boot from the "
            f"entry that was changed, and is not rebooted again. Add {' '.join(options)} where those options are set."
        )
    if asked != boot:
        plan.add("record that a reboot is due", lambda: plan.manifest.set("pending", REBOOT_DUE, boot))
    return ""

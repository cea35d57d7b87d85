import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, RebootNeeded
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.boot.iommu import plan_iommu

INTEL = ["intel_iommu=on", "iommu=pt"]


def boot(machine, number, options="quiet", processor="GenuineIntel", table="DMAR"):
    host = machine.host
    host.put("/proc/sys/kernel/random/boot_id", f"boot-{number}")
    host.put("/proc/cmdline", options)
    host.put("/proc/cpuinfo", f"vendor_id : {processor}")
    host.put(f"/sys/firmware/acpi/tables/{table}")
    host.path("/sys/kernel/iommu_groups").mkdir(parents=True, exist_ok=True)


def run(machine, **values):
    plan = machine.host.plan()
    plan_iommu(plan, {"addresses": [], "required": False, "allow_reboot": True, "controller_boot_id": "", **values})
    plan.apply()
    return plan


@pytest.fixture
def machine(machine):
    machine.with_grub({"/etc/default/grub": "GRUB_CMDLINE_LINUX_DEFAULT=quiet"})
    return machine


def test_consent_changes_nothing_where_the_kernel_has_groups(machine):
    boot(machine, 1)
    machine.host.path("/sys/kernel/iommu_groups/14").mkdir()
    plan = run(machine)
    assert (plan.steps, plan.warnings, plan.result["reboot"]) == ([], [], False)


def test_intel_gets_its_options_and_one_reboot_and_then_the_firmware_is_named(machine):
    boot(machine, 1)
    assert run(machine).result["reboot"] and machine.line == [*INTEL, "quiet"]
    boot(machine, 2, " ".join(machine.line))
    after = run(machine)
    assert not after.steps and not after.result["reboot_due"] and "VT-d" in after.warnings[0]
    with pytest.raises(FleetError, match="firmware"):
        run(machine, required=True)


@pytest.mark.parametrize(("processor", "options"), [("GenuineIntel", INTEL), ("AuthenticAMD", ["iommu=pt"])])
def test_no_reboot_where_the_firmware_offers_no_iommu(machine, processor, options):
    boot(machine, 1, processor=processor, table="APIC")
    plan = run(machine)
    assert machine.line == [*options, "quiet"] and not plan.result["reboot_due"]
    assert "the firmware offers no IOMMU" in plan.warnings[0]


@pytest.mark.parametrize("values", [{"allow_reboot": "false"}, {"controller_boot_id": "boot-1"}])
def test_without_a_reboot_it_warns_and_a_second_run_changes_nothing(machine, values):
    boot(machine, 1)
    first = run(machine, **values)
    assert first.result["reboot_due"] and not first.result["reboot"] and "reboot is needed" in first.warnings[0]
    assert run(machine, **values).steps == []
    with pytest.raises(RebootNeeded):
        run(machine, required=True, **values)


def test_a_machine_that_boots_from_elsewhere_is_not_rebooted_twice(machine):
    boot(machine, 1)
    run(machine)
    boot(machine, 2)
    plan = run(machine)
    assert not plan.result["reboot"] and "not rebooted again" in plan.warnings[0]


def test_the_owners_off_switch_stands(machine):
    machine.with_grub({"/etc/default/grub": "GRUB_CMDLINE_LINUX=amd_iommu=off"})
    boot(machine, 1, "amd_iommu=off", "AuthenticAMD", "IVRS")
    plan = run(machine)
    assert not plan.steps and "amd_iommu=off" in plan.warnings[0]
    machine.with_grub({"/etc/default/grub": ""})
    assert run(machine).result["reboot"]

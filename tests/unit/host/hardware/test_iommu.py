import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.passthrough import judge


def only_card(host):
    (card,) = judge(host)["gpus"]
    return card


def test_groups_count_and_the_command_line_does_not(host, device):
    host.put("/proc/cmdline", "root=/dev/sda1 quiet")
    device("0000:41:00.0", group=14)

    report = judge(host, required=True)

    assert report["enabled"] is True
    assert report["verdicts"] == ["GPU 0000:41:00.0 can go to a virtual machine (IOMMU group 14)."]
    assert host.commands == []


@pytest.mark.parametrize(
    ("options", "table", "processor", "advice"),
    [
        ("intel_iommu=on iommu=pt", "APIC", "GenuineIntel", "in the firmware"),
        ("quiet", "DMAR", "GenuineIntel", "Add intel_iommu=on"),
        ("amd_iommu=off", "IVRS", "AuthenticAMD", "Take amd_iommu=off off"),
        ("quiet", "IVRS", "AuthenticAMD", "dmesg"),
        ("quiet", "APIC", "flags : fpu hypervisor", "virtual IOMMU"),
    ],
)
def test_no_groups_means_no_iommu_and_the_cause_is_named(host, device, options, table, processor, advice):
    host.put("/proc/cmdline", options)
    host.put("/proc/cpuinfo", processor)
    host.put(f"/sys/firmware/acpi/tables/{table}")
    host.path("/sys/kernel/iommu_groups").mkdir(parents=True)
    device("0000:41:00.0")

    report = judge(host)

    assert (report["enabled"], report["gpus"][0]["ok"]) == (False, False)
    assert advice in report["verdicts"][0]
    with pytest.raises(Refused, match=advice):
        judge(host, required="true")


def test_four_functions_are_one_card(host, device):
    device("0000:3b:00.0", "10de:1e04", group=5)
    device("0000:3b:00.1", "10de:10f7", "040300", 5, "snd_hda_intel")
    device("0000:3b:00.2", "10de:1ad6", "0c0330", 5, "xhci_hcd")
    device("0000:3b:00.3", "10de:1ad7", "0c8000", 5)

    card = only_card(host)

    assert (card["ok"], card["functions"]) == (True, [f"0000:3b:00.{n}" for n in range(4)])


def test_a_stranger_in_the_group_is_named_and_a_bridge_is_not(host, device):
    device("0000:04:00.0", group=9)
    device("0000:02:00.2", "1022:43c6", "060400", 9, "pcieport")
    device("0000:00:01.0", "1022:1452", "060000", 9)
    assert only_card(host)["ok"] is True

    device("0000:02:00.1", "1022:43c8", "010601", 9, "ahci")
    card = only_card(host)

    (problem,) = card["problems"]
    assert card["ok"] is False
    assert "0000:02:00.1" in problem["message"] and "ahci" in problem["message"]


def test_every_group_of_a_card_counts(host, device):
    device("0000:41:00.0", group=14)
    device("0000:41:00.1", "10de:22ba", "040300", 15)
    assert only_card(host)["ok"] is True

    device("0000:42:00.0", "8086:1533", "020000", 15)

    assert "group 15 with 0000:42:00.0" in only_card(host)["problems"][0]["message"]


def test_two_cards_in_one_group_cannot_go_alone(host, device):
    device("0000:01:00.0", group=1)
    device("0000:02:00.0", group=1)

    assert [card["ok"] for card in judge(host)["gpus"]] == [False, False]


def test_a_card_outside_a_working_iommu(host, device):
    device("0000:00:1f.2", "8086:a282", "010601", 3)
    device("0000:41:00.0")

    assert [problem["code"] for problem in only_card(host)["problems"]] == ["iommu_no_group"]


def test_vfios_made_up_groups_are_no_iommu(host, device):
    device("0000:41:00.0", group=0, driver="vfio-pci")
    host.put("/sys/kernel/iommu_groups/0/name", "vfio-noiommu\n")

    assert (judge(host)["enabled"], only_card(host)["ok"]) == (False, False)


def test_a_member_that_the_capture_lacks_leaves_the_verdict_open(host, device):
    device("0000:41:00.0", group=14)
    host.path("/sys/kernel/iommu_groups/14/devices/0000:40:01.1").symlink_to("nowhere")

    assert only_card(host)["ok"] is None


def test_cards_are_selected_by_whole_quoted_addresses(host, device):
    device("0000:41:00.0", group=14)
    device("0000:c1:00.0", group=15)

    assert [card["address"] for card in judge(host, ["00000000:C1:00.0"])["gpus"]] == ["0000:c1:00.0"]
    with pytest.raises(FleetError, match="in quotes"):
        judge(host, [2460.0])
    with pytest.raises(FleetError, match="no NVIDIA card"):
        judge(host, ["0001:41:00.0"])

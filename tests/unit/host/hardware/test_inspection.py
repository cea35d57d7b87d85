import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.inspection import inspect
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.secure_boot import SECURE_BOOT

from lab.guest.cards import tree
from lab.guest.cards.driver import Driver
from lab.guest.cards.shape import Shape


def codes(host):
    return [problem["code"] for problem in inspect(host)["problems"]]


def test_a_working_workstation(host):
    tree.write(Shape.named("workstation"), host.root, driver=Driver("580.95.05", open_modules=True), host="Lab_WS_07")

    report = inspect(host)

    card = report["gpus"][0]
    assert card.pop("minor") != report["gpus"][1]["minor"]
    assert card == {
        "address": "0000:41:00.0",
        "device_id": "2684",
        "architecture": "Ada",
        "driver": "nvidia",
        "mode": "nvidia",
        "numa_node": None,
        "iommu_group": 14,
        "functions": ["0000:41:00.0", "0000:41:00.1"],
        "passthrough": {"ok": True, "reasons": []},
    }
    assert report["iommu"] == {"enabled": True}
    assert report["driver_choice"] == {"max_branch": None, "flavor": "open"}
    assert (report["node_name"], report["problems"], host.commands) == ("lab-ws-07", [], [])


def test_the_minor_is_the_drivers_not_the_cards_rank(host, device):
    device("0000:41:00.0", driver="nvidia")
    host.put("/proc/driver/nvidia/gpus/0000:41:00.0/information", "Model: \t x\r\nDevice Minor: \t 3\r\n")

    assert inspect(host)["gpus"][0]["minor"] == 3


def test_an_empty_capture_claims_nothing(host):
    report = inspect(host)

    assert (report["gpus"], report["problems"]) == ([], [])
    assert {report["iommu"]["enabled"], report["secure_boot"], report["node_name"]} == {None}
    assert report["driver_choice"] == {"max_branch": None, "flavor": None}


def test_a_capture_of_the_bus_alone_leaves_the_rest_unknown(host, device):
    device("0000:41:00.0")

    (card,) = inspect(host)["gpus"]

    assert {card["minor"], card["iommu_group"], card["passthrough"]["ok"]} == {None}
    assert codes(host) == []


@pytest.mark.parametrize(("name", "code"), [("class", "unreadable_device"), ("device", "unknown_card")])
def test_an_unreadable_card_is_reported(host, device, name, code):
    (device("0000:41:00.0") / name).unlink()

    assert codes(host) == [code]


@pytest.mark.parametrize("garbage", [b"", b"\xff\xfe\x00junk\n-1", b"9" * 5000])
def test_garbage_in_any_one_file_is_survived(host, device, garbage):
    device("0000:41:00.0", group=14, driver="nvidia")
    host.put("/sys/bus/pci/devices/not-an-address/vendor", "0x10de")
    for path in (
        *("/sys/bus/pci/devices/0000:41:00.0/numa_node", "/sys/kernel/iommu_groups/14/name", SECURE_BOOT),
        *("/proc/driver/nvidia/version", "/proc/driver/nvidia/gpus/0000:41:00.0/information", "/proc/cmdline"),
        *("/sys/module/nvidia/version", "/etc/os-release", "/etc/hostname", "/var/lib/gpufleet/manifest.json"),
    ):
        host.put(path, garbage)
    assert json.loads(json.dumps(inspect(host)))["gpus"][0]["device_id"] == "2684"

    for name in ("device", "class", "vendor"):
        host.put(f"/sys/bus/pci/devices/0000:41:00.0/{name}", garbage)
        assert {"unknown_card", "unreadable_device"} & set(codes(host))


def test_switches_are_listed_apart(host):
    tree.write(Shape.named("hgx"), host.root)

    report = inspect(host)

    assert (len(report["gpus"]), len(report["nvswitches"])) == (8, 6)


def test_secure_boot_is_a_problem_until_the_key_is_enrolled(host):
    tree.write(Shape.named("secureboot"), host.root)
    host.put("/var/lib/dkms/mok.pub", b"certificate")
    assert codes(host) == ["secure_boot"]

    host.put("/sys/firmware/efi/mok-variables/MokListRT", b"header certificate another")

    assert codes(host) == []


def test_a_driver_that_cannot_see_the_card(host):
    tree.write(Shape.named("blackwell"), host.root, driver=Driver("580.95.05"))

    assert codes(host) == ["wrong_driver"]
    assert inspect(host)["driver_choice"]["flavor"] == "open"


def test_newer_libraries_mean_a_reboot(host):
    tree.write(Shape.named("a100"), host.root, driver=Driver("550.90.07"))
    host.put("/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.550.107.02")

    (problem,) = inspect(host)["problems"]

    assert problem["code"] == "reboot_needed"
    assert "550.107.02" in problem["message"] and "550.90.07" in problem["message"]


def test_nouveau_is_named_for_each_card(host):
    tree.write(Shape.named("workstation"), host.root)

    assert codes(host) == ["nouveau", "nouveau"]


@pytest.mark.parametrize(
    ("ids", "choice"),
    [
        (["1b80", "2684"], (580, "proprietary")),
        (["1db4"], (580, "proprietary")),
        (["102d", "1b80"], (470, "proprietary")),
        (["1eb8", "2b85"], (None, "open")),
        (["4321"], (None, "open")),
        (["1b80", "2b85"], (None, None)),
        (["102d", "2684"], (None, None)),
    ],
)
def test_the_choice_follows_all_cards(host, device, ids, choice):
    for bus, device_id in enumerate(ids, 1):
        device(f"0000:0{bus}:00.0", f"10de:{device_id}")

    assert tuple(inspect(host)["driver_choice"].values()) == choice
    assert codes(host) == ([] if choice[1] else ["impossible_mix"])


def test_a_card_on_vfio_makes_no_mix_impossible(host, device):
    device("0000:01:00.0", "10de:1b80", driver="vfio-pci")
    device("0000:02:00.0", "10de:2b85")

    assert (inspect(host)["driver_choice"]["flavor"], codes(host)) == ("open", [])

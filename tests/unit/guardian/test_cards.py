from dataclasses import replace
from datetime import UTC, datetime

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.offers import Offer
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import Gpu

from gpufleet.guardian.decide import states
from gpufleet.guardian.decide.sharing_plan import SharingPlan
from gpufleet.guardian.hardware.cards import Card, Cards
from gpufleet.guardian.hardware.cdi import Coverage
from gpufleet.guardian.hardware.nvml import Driver, Facts, Reading
from gpufleet.guardian.report import devices, labels

A, B = "0000:07:00.0", "0000:47:00.0"
A100 = Facts("GPU-a", "NVIDIA A100-SXM4-40GB", 0, 40960, 8, 0, True, False)
RTX = Facts("GPU-b", "NVIDIA GeForce  RTX(TM) 4090", 1, 24564, 8, 9, False, False)


def gpu(address, driver="nvidia"):
    return Gpu(address, "10de", "20b0", "030200", driver, None, None, False)


@pytest.fixture
def cards():
    cards = Cards(Settings("gpu-1", recovery_seconds=10, xid_recovery_seconds=100))
    cards.see_bus([gpu(A)], 0, True)
    cards.see_reading(Reading(A, A100), 0)
    return cards


def judge(cards, spec):
    situation = states.Situation(cards.all()[0], offers=(Offer(0, "GPU-a", "nvidia.com/gpu"),))
    return states.decide([situation], spec, states.Terms(), states.Clock(0, datetime.now(UTC)))[0]


def fault_after(cards, now, **reading):
    cards.see_reading(Reading(A, **reading or {"facts": A100}), now)
    return cards.all()[0].health.fault


def test_a_card_returns_only_after_answering_throughout_its_wait(cards):
    assert fault_after(cards, 1, error="lost")
    assert fault_after(cards, 100)
    assert fault_after(cards, 109, error="lost")
    assert fault_after(cards, 110)
    assert fault_after(cards, 119)
    assert not fault_after(cards, 120)


@pytest.mark.parametrize(("again", "wait"), [(20, 20), (5000, 10)])
def test_an_early_relapse_doubles_the_wait(cards, again, wait):
    for start, seconds in ((1, 10), (again, wait)):
        fault_after(cards, start, error="lost")
        fault_after(cards, start)
        assert fault_after(cards, start + seconds - 1)
        assert not fault_after(cards, start + seconds)


def test_a_lesser_fault_does_not_shorten_the_wait_after_an_xid(cards):
    fault_after(cards, 1, facts=A100, xids=(48,))
    fault_after(cards, 2, error="lost")
    fault_after(cards, 3)
    assert fault_after(cards, 102) == "it reported Xid 48"
    assert not fault_after(cards, 103)


def test_a_driver_that_loads_late_costs_no_wait():
    cards = Cards(Settings("gpu-1"))
    cards.see_bus([gpu(A, None)], 0, False)
    assert judge(cards, Coverage()).state == "starting"
    cards.see_bus([gpu(A, None)], 1, True)
    assert "no driver" in cards.all()[0].health.fault
    cards.see_bus([gpu(A)], 2, True)
    assert not fault_after(cards, 2)


def test_health_follows_the_uuid_to_a_new_address(cards):
    fault_after(cards, 1, facts=A100, xids=(48,))
    cards.see_bus([gpu(B)], 2, True)
    cards.see_reading(Reading(B, A100), 2)
    assert [(card.address, card.health.fault) for card in cards.all()] == [(B, "it reported Xid 48")]


def test_a_card_whose_minor_moved_waits_for_a_new_spec(cards):
    spec = Coverage({"GPU-a": 0})
    assert judge(cards, spec).state == "free"
    fault_after(cards, 1, facts=replace(A100, minor=1))
    assert devices.lists([judge(cards, spec)]) == {"nvidia.com/gpu": []}


def test_a_card_that_left_the_bus_stays_listed_as_failed(cards):
    cards.see_bus([], 1, True)
    (device,) = devices.lists([judge(cards, Coverage({"GPU-a": 0}))])["nvidia.com/gpu"]
    assert (device.id, device.refusal) == ("GPU-a", "it is no longer on the PCI bus")


def described(*facts, driver="550.163.01"):
    found = labels.describe(
        [Card(A, one, gpu=gpu(A)) for one in facts], Driver(driver, 12040), "ProLiant DL380 (x)", SharingPlan()
    )
    return {key.removeprefix("nvidia.com/"): value for key, value in found.items()}


def test_labels_are_nvidias():
    assert described(A100, A100) == {
        "gpu.present": "true", "gpu.product": "NVIDIA-A100-SXM4-40GB", "gpu.count": "2", "gpu.memory": "40960",
        "gpu.replicas": "1", "gpu.sharing-strategy": "none", "gpu.family": "ampere", "gpu.compute.major": "8",
        "gpu.compute.minor": "0", "gpu.machine": "ProLiant-DL380-x", "mig.capable": "true", "mps.capable": "false",
        "cuda.driver-version.full": "550.163.01", "cuda.driver-version.major": "550",
        "cuda.driver-version.minor": "163", "cuda.driver-version.revision": "01", "cuda.driver.major": "550",
        "cuda.driver.minor": "163", "cuda.driver.rev": "01", "cuda.runtime-version.full": "12.4",
        "cuda.runtime-version.major": "12", "cuda.runtime-version.minor": "4", "cuda.runtime.major": "12",
        "cuda.runtime.minor": "4", "mig.strategy": "mixed",
    }  # fmt: skip


def test_labels_of_a_mixed_node_describe_the_product_with_most_whole_cards():
    split = replace(A100, mig_enabled=True)
    found = described(split, split, RTX, driver="570.144")
    assert (found["gpu.product"], found["gpu.count"]) == ("NVIDIA-GeForce-RTXTM-4090", "1")
    assert (found["gpu.family"], found["cuda.driver-version.revision"]) == ("ada-lovelace", "")
    assert described(split)["gpu.replicas"] == "0"


def test_a_node_whose_cards_are_all_on_vfio_only_says_that_it_has_some():
    assert labels.describe([Card(A, A100, gpu=gpu(A, "vfio-pci"))], None, "", SharingPlan()) == {
        "nvidia.com/gpu.present": "true"
    }

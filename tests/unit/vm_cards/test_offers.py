from dataclasses import replace
from datetime import UTC, datetime

import grpc
import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.cards import Bus
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.record import load_record

from gpufleet.guardian.kubelet.allocator import Allocator
from gpufleet.guardian.kubelet.pod_resources import Allocation
from gpufleet.guardian.owner.policy_file import from_values
from gpufleet.guardian.owner.watcher import Terms
from gpufleet.vm_cards import offers
from gpufleet.vm_cards.claims import Claim, claim
from tests.unit.guardian.conftest import kubelet, until
from tests.unit.guardian.standins import encode, field
from tests.unit.host.components.vfio.conftest import FOR_VMS
from tests.unit.host.components.vfio.test_choices import give_to_own_vm
from tests.unit.vm_cards.conftest import CARDS, FIRST, SECOND

__all__ = ["kubelet", "until"]
NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)
USED = [{"address": FIRST, "state": "busy", "processes": [{"certain": True}]}]


def devices(rig, withheld="", ours=True):
    return offers.devices(Bus(rig.host, load_record(rig.host)), dict.fromkeys(CARDS, Claim(withheld)), lambda _: ours)


def test_only_a_card_that_was_lent_is_offered(pair):
    pair.switch("vfio", SECOND)
    give_to_own_vm(pair, FIRST)
    assert pair.cards_on("vfio-pci") == set(CARDS)
    assert [(device.id, device.healthy) for device in devices(pair)[FOR_VMS]] == [("15", True)]
    assert [device.healthy for device in devices(pair, "kept")[FOR_VMS]] == [False]
    assert devices(pair, ours=False) == {}


@pytest.mark.parametrize("lingers", [False, True])
def test_a_vm_starts_only_once_one_that_was_deleted_by_force_has_left_its_card(pair, lingers):
    pair.switch("vfio")
    bus, old = Bus(pair.host, load_record(pair.host)), Allocation(FOR_VMS, "15", lingers=lingers)
    found = offers.devices(bus, dict.fromkeys(CARDS, Claim()), lambda _: True, [old])[FOR_VMS]
    assert {device.id: bool(device.wait) for device in found} == {"14": False, "15": lingers}


def test_a_card_is_withdrawn_before_anything_of_a_switch_back(pair):
    pair.switch("vfio", SECOND)
    seen = []
    pair.before_write = lambda what: what.startswith("systemctl stop") and seen.append(devices(pair))
    pair.switch("nvidia", SECOND)
    assert seen == [{}]


def test_virt_launcher_gets_the_addresses_and_the_files(pair, kubelet, until):
    pair.switch("vfio")
    pair.host.put(f"/sys/bus/pci/devices/{SECOND}/vfio-dev/vfio3/dev")
    pair.host.put("/dev/vfio/devices/vfio3")
    offered = devices(pair)
    allocator = Allocator(lambda: allocator.publish(offered, allocator.promises()[0]), lambda: None)
    allocator.publish(offered, 0)
    plugin = offers.VmPlugin(pair.host, FOR_VMS, kubelet.folder, lambda: None, allocator)
    kubelet.start()
    plugin.offer(offered[FOR_VMS])
    try:
        until(lambda: kubelet.healthy_of(FOR_VMS) == {"14", "15"})
        (container,) = field(kubelet._call(FOR_VMS, "Allocate", encode(1, encode(1, b"14", b"15"))), 1)
        (variable,) = field(container, 1)
        assert field(variable, 1) + field(variable, 2) == [
            b"PCI_RESOURCE_VM_GPUFLEET_IO_10DE-1FF2",
            f"{FIRST},{SECOND}".encode(),
        ]
        files = [[field(file, number)[0].decode() for number in (1, 2, 3)] for file in field(container, 3)]
        assert files == [[f"/dev/vfio/{name}"] * 2 + ["mrw"] for name in ("vfio", "14", "15", "devices/vfio3")]

        pair.switch("nvidia", SECOND)
        with pytest.raises(grpc.RpcError, match="is changing its mode"):
            kubelet.allocate("15", resource=FOR_VMS)
    finally:
        plugin.stop()


@pytest.mark.parametrize(
    ("policy", "more", "watched", "withheld", "ends"),
    [
        ({}, {}, USED, "", False),
        ({}, {"reclaims": {"GPU-b": None}}, [], "taken it back", True),
        ({}, {"reclaims": {SECOND: NOON.timestamp() - 1, FIRST: None}}, [], "", False),
        ({"keep": SECOND}, {}, [], "does not lend it", True),
        ({"hours": "22:00-07:00"}, {}, [], "at this hour", True),
        ({"hours": "11:00-13:00"}, {}, [], "", False),
        ({"scope": "node"}, {}, USED, "is using", False),
        ({"scope": "node", "on_conflict": "evict"}, {}, USED, "is using", True),
        ({}, {"paused": True}, [], "paused", False),
        ({}, {"policy": None}, [], "cannot be read", False),
        ({}, {"reclaims": None}, [], "cannot be read", False),
    ],
)
def test_what_the_owners_wishes_mean_for_a_vm(policy, more, watched, withheld, ends):
    found = claim((SECOND, "GPU-b"), replace(Terms(from_values(policy)), **more), NOON, watched)
    assert withheld in found.withheld and (bool(found.withheld), found.ends) == (bool(withheld), ends)

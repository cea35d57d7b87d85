"""Who lets a card change mode on demand, and which cards are lent to VMs at all."""

import subprocess

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Refused
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.kubevirt import cards
from ansible_collections.gpufleet.core.plugins.module_utils.host.components import registry
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import layout, report, steps
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.record import load_record
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.systemd import UNIT_DIR
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import LENT_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import passthrough_states, permitted

from tests.unit.host.components.vfio.conftest import FOR_VMS, function

FIRST, SECOND, MODEL = "0000:21:00.0", "0000:61:00.0", "10de:1ff2"
FORMER_ENTRY = {"pciVendorSelector": MODEL, "resourceName": FOR_VMS}


def allowed(rig):
    return [card["address"] for card in report.status(rig.host)["cards"] if card["auto"]]


def lend(rig):
    Manifest(rig.host).set("settings", "owner_protection", {})


def give_to_own_vm(rig, address):
    rig.host.run("systemctl", "stop", *rig.enabled)
    rig.host.run("modprobe", "vfio-pci")
    for path, text in ((f"devices/{address}/driver_override", "vfio-pci"), ("drivers/nvidia/unbind", address)):
        rig.bus.store(path, f"{text}\n")
    rig.bus.store("drivers_probe", f"{address}\n")
    rig.host.run("systemctl", "start", *rig.enabled)


@pytest.mark.parametrize("by_hand", ["nvidia", "vfio"])
def test_auto_moves_no_card_and_lasts_until_a_mode_is_chosen(pair, by_hand):
    assert pair.switch("auto", SECOND, check=True).steps and not allowed(pair)
    pair.switch("auto", SECOND)
    assert (allowed(pair), pair.writes) == ([SECOND], [])
    assert not pair.switch("auto", SECOND).steps and not pair.switch().steps
    pair.switch(by_hand, SECOND)
    assert not allowed(pair)


def test_the_service_runs_only_while_a_card_needs_it(pair):
    def runs():
        there = (
            pair.host.exists(f"{UNIT_DIR}/{layout.SERVICE}"),
            layout.SERVICE in Manifest(pair.host).section("services"),
        )
        (answer,) = {*there, layout.SERVICE in pair.active, layout.SERVICE in pair.enabled}
        return answer

    pair.install_runtime()
    for mode, wanted in (("keep", False), ("auto", True), ("nvidia", False), ("vfio", True), ("nvidia", False)):
        pair.switch(mode, SECOND)
        assert runs() == wanted, mode
        assert not pair.switch().steps


def test_an_upgrade_brings_the_service_and_one_that_goes_back_takes_it(pair):
    def upgrade():
        registry.plan_upgrade(plan := pair.host.plan(), registry.Vfio(), 60)
        plan.apply()

    pair.switch("vfio", SECOND)
    writes = len(pair.writes)
    pair.install_runtime()
    upgrade()
    assert layout.SERVICE in pair.active
    next(pair.host.root.rglob("vm_cards/__main__.py")).unlink()
    upgrade()
    assert (layout.SERVICE in pair.active, len(pair.writes)) == (False, writes)


@pytest.mark.parametrize("mark", ["manifest", "label"])
def test_on_a_lent_machine_only_the_owner_allows_it(pair, mark):
    if mark == "manifest":
        lend(pair)
    else:
        pair.api.nodes["gpu-1"]["metadata"]["labels"][LENT_LABEL] = "true"
    assert "only the owner allows that" in pair.switch("auto").warnings[0]
    with pytest.raises(Refused, match="only the owner allows that"):
        pair.switch("auto", override_owner=True)
    assert not allowed(pair)

    assert "CUDA programs cannot see it" in pair.switch("auto", SECOND, by_owner=True).warnings[0]
    assert not pair.switch("auto", SECOND, override_owner=True).steps
    assert "stays in auto mode" in pair.switch("nvidia", SECOND).warnings[0]
    assert allowed(pair) == [SECOND]


def test_an_admins_permission_ends_when_the_machine_is_lent(pair):
    pair.switch("auto")
    lend(pair)
    assert not allowed(pair)


def test_the_card_of_the_display_is_never_allowed(make):
    rig = make(function(FIRST, boot_vga=True), function(SECOND, group=15))
    with pytest.raises(Refused, match="drives this machine's display"):
        rig.switch("auto", FIRST, allow_display=True)
    assert "drives this machine's display" in rig.switch("auto", allow_display=True).warnings[0]
    assert allowed(rig) == [SECOND]


@pytest.mark.parametrize(("shows", "taken"), [("0", True), ("1", False)])
def test_a_boot_leaves_a_card_on_demand_to_the_display(pair, tmp_path, shows, taken):
    pair.switch("vfio", FIRST)
    pair.switch("auto", FIRST)
    (device := tmp_path / "bus/devices" / FIRST).joinpath("iommu_group").mkdir(parents=True)
    for name, value in {"vendor": "0x10de", "device": "0x1ff2", "class": "0x030000", "boot_vga": shows}.items():
        (device / name).write_text(f"{value}\n")
    script = pair.host.read(layout.BOOT_SCRIPT).replace("/sys/bus/pci", str(tmp_path / "bus"))
    script = script.replace(layout.RUN_DIR, str(tmp_path / "run"))
    subprocess.run(["sh", "-c", f"modprobe() {{ :; }}\n{script}"], capture_output=True, check=False)
    assert (device / "driver_override").exists() == taken

    for lost in (layout.RECORD, f"{layout.RECORD}.good"):
        pair.host.path(lost).unlink()
    record = load_record(pair.host)
    assert (list(record.cards), record.on_demand) == ([FIRST], {})


def test_an_owners_own_vfio_card_is_not_published_until_it_is_lent(pair):
    give_to_own_vm(pair, FIRST)
    pair.switch()
    node = pair.api.nodes["gpu-1"]
    assert (list(pair.published()), passthrough_states.in_vfio(node)) == ([SECOND], [])
    assert not pair.switch().steps
    pair.switch("vfio", FIRST)
    assert pair.published()[FIRST]["mode"] == "vfio"


@pytest.mark.parametrize(
    ("entries", "restarts"),
    [
        ([permitted.entry(MODEL)], 0),
        ([FORMER_ENTRY], 1),
        ([permitted.entry(MODEL), {"pciVendorSelector": MODEL.upper(), "resourceName": "nvidia.com/T400"}], 1),
    ],
)
def test_the_handler_is_restarted_only_for_a_model_that_it_offers(pair, monkeypatch, entries, restarts):
    monkeypatch.setattr(steps.Switch, "confirm_offer", lambda _: None)
    pair.api.permitted = entries
    pair.switch("vfio", SECOND)
    assert pair.handler == restarts


def test_handlers_offer_a_model_only_while_an_earlier_release_needs_it_and_no_owners_card_is_at_stake():
    def node(**card):
        text = passthrough_states.text({"cards": [{"address": FIRST, "pci_id": MODEL, **card}]})
        return {"metadata": {"annotations": {passthrough_states.ANNOTATION: text}}}

    def after(before, *nodes):
        (entry,) = cards.entries(before, [MODEL], cards._left_to_handlers(nodes))
        return entry

    earlier, ours = node(mode="vfio"), permitted.entry(MODEL)
    assert after([FORMER_ENTRY], earlier, node(mode="vfio", kept=False)) == FORMER_ENTRY
    assert after([FORMER_ENTRY], node(mode="nvidia"), node(mode="vfio", kept=False)) == ours
    assert after([FORMER_ENTRY], earlier, node(mode="foreign", kept=False)) == ours
    assert after([ours], earlier) == after([], earlier) == ours

import shutil
import sys
import time
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import layout, report
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.cards import Bus
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.record import load_record
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import (
    MAINTAIN,
    UPGRADING,
    Manifest,
    host_lock,
)
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests

from gpufleet.vm_cards import room, switcher
from lab.guest.cards.driver import card_uuid
from tests.unit.host.components.vfio.conftest import FOR_VMS
from tests.unit.vm_cards.conftest import FIRST, SECOND


def test_a_card_goes_to_vms_and_back_beside_a_job_and_site_changes_nothing(service, pair):
    pair.job("train", card_uuid("synthetic", FIRST))
    chosen = load_record(pair.host)
    for mode in ("vfio", "nvidia"):
        assert service.ask(mode, SECOND) == ""
        card = pair.published()[SECOND]
        assert (card["mode"], card["on_demand"], pair.holds()) == (mode, True, [])
        assert not pair.switch().steps and not pair.switch("auto", SECOND).steps
    assert (load_record(pair.host), len(pair.api.pods), pair.handler) == (chosen, 1, 0)
    assert not pair.published()[FIRST]["on_demand"]


def plug_in_a_screen(service):
    service.host.put(f"/sys/bus/pci/devices/{SECOND}/drm/card1/card1-DP-1/status", "connected\n")


@pytest.mark.parametrize(
    ("upset", "cause"),
    [
        (lambda s: s.rig.switch("nvidia", SECOND, by_owner=True), "not allowed on its machine"),
        (plug_in_a_screen, "drives this machine's display"),
        (lambda s: s.host.path("/dev/kvm").unlink(), "has no /dev/kvm"),
        (lambda s: s.follow("its owner has taken it back"), "its owner has taken it back"),
        (lambda s: s.watch(state="busy", reason="its owner is using it"), "its owner is using it"),
        (lambda s: s.watch(reservation="first"), "reserved for first"),
        (lambda s: s.watch(mig_enabled=True), "MIG mode"),
        (lambda s: s.rig.job("train", card_uuid("synthetic", SECOND)), "pod jobs/train"),
        (lambda s: s.rig.api.pod("next", phase="Pending", gpus=1), "about to go to pod jobs/next"),
        (lambda s: s.rig.process(2231, "diary", "/dev/nvidia1"), "in use by a program on this machine"),
        (lambda s: holds.place(s.rig.api, "gpu-1", "admin", "ann"), "held by admin"),
    ],
)
def test_a_refusal_names_its_cause_and_nothing_moves(service, pair, upset, cause):
    upset(service)
    pods, held = list(pair.api.pods), pair.holds()
    refusal = service.ask("vfio", SECOND)
    assert cause in refusal and "diary" not in refusal and "2231" not in refusal
    assert (pair.writes, pair.api.pods, pair.holds()) == ([], pods, held)


def test_a_program_that_comes_in_mid_switch_is_not_named_to_the_cluster(service, pair):
    pair.before_write = lambda what: "systemctl stop" in what and pair.process(5, "diary", "/dev/nvidia1")
    refusal = service.ask("vfio", SECOND)
    assert "a program on this machine" in refusal and "diary" not in refusal
    assert (pair.cards_on("vfio-pci"), pair.holds()) == (set(), [])


def test_a_card_that_a_desktop_holds_through_the_kernel_is_not_offered_for_a_switch(service, pair):
    pair.host.put(f"/sys/bus/pci/devices/{SECOND}/drm/card1/dev", "226:1\n")
    pair.host.put("/sys/module/nvidia_drm/parameters/modeset", "Y\n")
    seen = []
    for users in "30":
        pair.host.put("/sys/module/nvidia_drm/refcnt", users)
        card = report.published(Bus(pair.host, load_record(pair.host)))["cards"][1]
        seen.append((card["allowed"], card["on_demand"]))
    assert seen == [(True, False), (True, True)]


def test_of_several_cards_that_would_do_the_idle_one_moves_and_only_once(service, pair):
    pair.switch("auto", FIRST, SECOND, by_owner=True)
    service.follow("")
    pair.job("train", card_uuid("synthetic", FIRST))
    for _ in range(2):
        assert service.ask("vfio", FIRST, SECOND, cards=1) == ""
        assert [card["mode"] for card in pair.published().values()] == ["nvidia", "vfio"]


def test_one_card_that_may_not_move_keeps_all_of_a_request_still(service, pair):
    assert f"GPU {FIRST} cannot change mode on demand" in service.ask("vfio", FIRST, SECOND)
    assert "has no card 0000:99:00.0" in service.ask("vfio", SECOND, "0000:99:00.0")
    assert pair.writes == []


def test_a_vm_keeps_its_card(service, pair):
    service.ask("vfio", SECOND)
    pair.job("virt-launcher-cad", "15", FOR_VMS, labels={"kubevirt.io": "virt-launcher"})
    assert "VM jobs/virt-launcher-cad" in service.ask("nvidia", SECOND)
    assert (pair.cards_on("vfio-pci"), len(pair.api.pods)) == ({SECOND}, 1)


def test_an_old_request_is_refused_and_a_repeated_one_changes_nothing(service, pair):
    assert "180 minutes old" in service.ask("vfio", SECOND, age=3 * 3600)
    assert pair.writes == []
    service.ask("vfio", SECOND)
    writes = len(pair.writes)
    assert service.ask("vfio", SECOND) == service.ask("vfio", SECOND, age=3 * 3600) == ""
    assert len(pair.writes) == writes


def test_it_gives_way_to_another_run(service, pair, monkeypatch):
    monkeypatch.setattr(switcher, "LOCK_SECONDS", 0)
    with host_lock(pair.host):
        assert "Another gpufleet run" in service.ask("vfio", SECOND)


def test_a_failed_switch_is_not_made_again_because_its_answer_was_lost(service, pair, monkeypatch):
    def lose(*_):
        raise ApiUnreachable("gone")

    def write(argv):
        return pair._write([*argv[:-1], "nonsense"] if argv[-2].endswith("probe") else argv)

    pair.host.on(sys.executable, write)
    mode_requests.ask(pair.api, "gpu-1", "vfio", [SECOND], time.time())
    with monkeypatch.context() as patch:
        patch.setattr(mode_requests, "reply", lose)
        assert service.turn() == switcher.FIRST_RETRY
    writes = len(pair.writes)
    service.turn()
    assert "failed" in mode_requests.answer(service.node).refusal
    assert len(pair.writes) == writes > 0


def test_the_owner_gets_a_card_back_without_the_cluster(service, pair):
    service.ask("vfio", SECOND)
    pair.api.down = True
    service.turn(SECOND)
    assert (pair.cards_on("nvidia"), service.switcher.problem) == ({FIRST, SECOND}, "")
    assert load_record(pair.host).on_demand.keys() == {SECOND}


def test_a_return_that_cannot_be_made_says_why_and_is_tried_again(service, pair):
    service.ask("vfio", SECOND)
    pair.process(77, "qemu", "/dev/vfio/15")
    assert service.turn(SECOND) == switcher.FIRST_RETRY
    assert "in use by a program" in service.switcher.problem


@pytest.mark.parametrize(
    "entry", [("pending", UPGRADING, {"cards": []}), ("settings", MAINTAIN, {"started": {"vfio": []}})]
)
def test_a_return_waits_for_an_upgrade_and_says_so(service, pair, entry):
    service.ask("vfio", SECOND)
    Manifest(pair.host).set(*entry)
    service.turn(SECOND)
    assert ("has not ended" in service.switcher.problem, pair.cards_on("vfio-pci")) == (True, {SECOND})


def test_it_leaves_a_switch_by_hand_to_whoever_began_it(service, pair):
    def kill(what):
        if "unbind" in what:
            raise SystemExit

    pair.before_write = kill
    with pytest.raises(SystemExit):
        pair.switch("vfio", FIRST)
    assert "has not ended" in service.ask("vfio", SECOND)
    assert (pair.holds(), pair.host.exists(layout.JOURNAL)) == (["mode-switch"], True)


def test_an_owner_gets_their_card_back_on_a_full_disk(service, pair, monkeypatch):
    def usage(_):
        return SimpleNamespace(total=2**30, used=2**30 - room.SIZE * (not pair.host.exists(layout.ROOM)))

    assert service.ask("vfio", SECOND) == ""
    assert pair.host.path(layout.ROOM).stat().st_size == room.SIZE
    monkeypatch.setattr(shutil, "disk_usage", usage)
    service.turn(SECOND)
    assert (pair.cards_on("vfio-pci"), pair.holds(), service.switcher.problem) == (set(), [], "")

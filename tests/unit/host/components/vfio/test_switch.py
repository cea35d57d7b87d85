import errno
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import binding, layout, removal, report
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.services import GUARDIAN
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import TIMED_OUT, Host
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import passthrough_states

from lab.guest.cards.driver import card_uuid
from tests.unit.host.components.vfio.conftest import FOR_VMS, PERSISTENCED, function

FIRST, SECOND = "0000:21:00.0", "0000:61:00.0"
UUID = card_uuid("synthetic", SECOND)
ON_VFIO = ("vfio-pci", "vfio-pci")
FOUR = (
    function("0000:3b:00.0"),
    function("0000:3b:00.1", "10de:10f8", "040300", driver="snd_hda_intel"),
    function("0000:3b:00.2", "10de:1ad8", "0c0330", driver="xhci_hcd"),
    function("0000:3b:00.3", "10de:1ad9", "0c8000"),
)


def refusal(rig, *arguments, **options):
    """Its text, once it is seen that nothing was written."""
    before = len(rig.writes), len(rig.api.writes), set(rig.active), rig.host.read(layout.RECORD)
    with pytest.raises(Refused) as caught:
        rig.switch(*arguments, **options)
    assert (len(rig.writes), len(rig.api.writes), rig.active, rig.host.read(layout.RECORD)) == before
    return str(caught.value)


def test_four_functions_go_together_and_return_to_their_drivers(make):
    rig = make(*FOUR)
    before = rig.bindings()
    assert rig.switch("vfio", check=True).steps
    assert rig.bindings() == before
    assert len(rig.switch("vfio").result["cards"]) == 1
    assert set(rig.bindings().values()) == {ON_VFIO}
    assert not rig.switch("vfio").steps
    rig.switch("nvidia")
    assert rig.bindings() == before
    assert not rig.switch("nvidia").steps


def test_a_failure_halfway_is_rolled_back(make):
    rig = make(*FOUR)
    before = rig.bindings()
    rig.host.on(f"{sys.executable} -ISc {binding.WRITER} {rig.host.path(binding.PROBE)} 0000:3b:00.2", code=1, err="Oh")
    with pytest.raises(FleetError, match=r"0000:3b:00.2 to /sys/bus/pci/drivers_probe failed: Oh.\nIt was rolled back"):
        rig.switch("vfio")
    assert ("drivers/vfio-pci/unbind", "0000:3b:00.0") in rig.writes
    assert rig.bindings() == before
    assert PERSISTENCED in rig.active
    assert not rig.switch().steps


def test_a_group_shared_with_the_disks_is_refused(make):
    rig = make(function("0000:04:00.0"), function("0000:02:00.1", "1022:43c8", "010601", driver="ahci"))
    assert "shares IOMMU group 14 with 0000:02:00.1 (1022:43c8), on the driver ahci" in refusal(rig, "vfio")


def test_a_bridge_in_the_group_is_left_alone(make):
    rig = make(function("0000:04:00.0"), function("0000:03:00.0", "1022:43c7", "060400", driver="pcieport"))
    rig.switch("vfio")
    assert rig.bindings() == {"0000:04:00.0": ON_VFIO, "0000:03:00.0": ("pcieport", None)}


def test_two_cards_of_one_group_only_move_together(make):
    rig = make(function(FIRST), function(SECOND))
    assert f"shares IOMMU group 14 with {FIRST}" in refusal(rig, "vfio", SECOND)
    rig.switch("vfio")
    assert "Switch both" in refusal(rig, "nvidia", SECOND)


def test_a_machine_without_an_iommu_is_refused(make):
    assert "No IOMMU is active" in refusal(make(function(FIRST, group=None)), "vfio")


@pytest.mark.parametrize("name", [SECOND, " 61:00.0 ", "00000000:61:00.0", UUID, UUID[4:].upper(), "1", 1, "61:00.1"])
def test_only_the_named_card_moves(pair, name):
    pair.switch("vfio", name)
    assert (pair.cards_on("nvidia"), pair.cards_on("vfio-pci")) == ({FIRST}, {SECOND})
    assert not pair.switch("vfio", name).steps


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (2460.0, "in quotes"),
        (True, "in quotes"),
        ("2", f"1: {SECOND} ({UUID})"),
        ("", "no card"),
        ("41:00.0", "no card"),
    ],
)
def test_a_name_that_fits_no_card_is_refused(pair, name, words):
    assert words in refusal(pair, "vfio", SECOND, name)


@pytest.mark.parametrize(("ids", "taken"), [("0x1ff2", True), ("0x43c8", False)])
def test_the_boot_script_takes_that_address_unless_another_device_has_it(pair, tmp_path, ids, taken):
    pair.switch("vfio", SECOND)
    bus = tmp_path / "bus"
    for address, device in ((FIRST, "0x1ff2"), (SECOND, ids), ("0000:61:00.1", "0x10fa")):
        (bus / "devices" / address / "iommu_group").mkdir(parents=True)
        for name, value in {"vendor": "0x10de", "device": device, "class": "0x030000"}.items():
            (bus / "devices" / address / name).write_text(f"{value}\n")
    script = pair.host.read(layout.BOOT_SCRIPT).replace("/sys/bus/pci", str(bus))
    script = script.replace(layout.RUN_DIR, str(tmp_path / "run"))
    done = subprocess.run(["sh", "-c", f"modprobe() {{ :; }}\n{script}"], capture_output=True, text=True, check=False)
    overridden = sorted(path.parent.name for path in bus.glob("devices/*/driver_override"))
    assert overridden == ([SECOND, "0000:61:00.1"] if taken else [])
    assert (f"{SECOND} is no longer 10de:1ff2" in done.stderr) != taken


def test_a_holder_is_named_and_never_waited_for(pair):
    pair.process(2231, "python3", "/dev/nvidia1")
    pair.process(2232, "blender", "/dev/nvidia0")
    text = refusal(pair, "vfio", SECOND, evict=True)
    assert f"GPU {SECOND} is in use by PID 2231 (python3)" in text
    assert "blender" not in text


def test_a_mapping_holds_a_card_too(pair):
    pair.host.put("/proc/7/comm", "render")
    pair.host.put("/proc/7/maps", "7f00-7f10 rw-s 00000000 00:05 812   /dev/nvidia1\n")
    assert "PID 7 (render)" in refusal(pair, "vfio", SECOND)


def test_our_own_services_are_stopped_and_started_again(pair):
    pair.process(900, "nvidia-persiste", "/dev/nvidia1", f"0::/system.slice/{PERSISTENCED}")
    descriptor = pair.host.path("/proc/900/fd/3")
    pair.before_write = lambda what: descriptor.unlink() if what.startswith("systemctl stop") else None
    pair.switch("vfio", SECOND)
    assert {GUARDIAN, PERSISTENCED} <= pair.active


def test_a_holder_that_comes_after_the_plan_stops_the_switch(pair):
    pair.before_write = lambda what: pair.process(5, "game", "/dev/nvidia1") if "systemctl stop" in what else None
    with pytest.raises(FleetError, match=r"(?s)PID 5 \(game\).*rolled back"):
        pair.switch("vfio", SECOND)
    assert (pair.writes, pair.holds(), pair.for_pods) == ([], [], {FIRST, SECOND})


def test_a_write_that_the_kernel_never_ends_has_a_deadline(tmp_path, monkeypatch):
    (device := tmp_path / f"sys/bus/pci/devices/{FIRST}").mkdir(parents=True)
    subprocess.run(["mkfifo", device / "driver_override"], check=True)
    monkeypatch.setattr(binding, "ACCESS_SECONDS", 0.05)
    with pytest.raises(binding.Stuck, match="did not end within"):
        binding.rebind(Host(tmp_path), {FIRST: binding.Binding(None)})


def test_a_rollback_that_fails_keeps_the_hold_for_the_next_run(pair):
    before = pair.bindings()
    pair.host.on(sys.executable, code=TIMED_OUT)
    with pytest.raises(FleetError, match="Rolling it back failed too"):
        pair.switch("vfio", SECOND)
    assert pair.holds() == ["mode-switch"]
    assert report.status(pair.host)["unfinished"] == f"switch of {SECOND} to vfio"
    pair.host.on(sys.executable, pair._write)
    pair.switch()
    assert (pair.bindings(), pair.holds()) == (before, [])


def test_the_display_needs_consent(make):
    rig = make(function(FIRST, boot_vga=True))
    assert "--allow-display" in refusal(rig, "vfio")
    rig.switch("vfio", allow_display=True)
    assert rig.cards_on("vfio-pci") == {FIRST}


@pytest.mark.parametrize("users", ["0", "2"])
def test_the_display_module_is_unloaded_unless_it_is_in_use(pair, users):
    pair.host.put("/sys/module/nvidia_drm/parameters/modeset", "Y\n")
    pair.host.put("/sys/module/nvidia_drm/refcnt", users)
    pair.host.path(f"/sys/bus/pci/devices/{SECOND}/drm").mkdir()
    pair.host.on("rmmod")
    if users == "0":
        pair.switch("vfio", SECOND)
        assert pair.host.commands.index("rmmod nvidia_drm") < pair.host.commands.index("modprobe nvidia-drm")
    else:
        assert "nvidia_drm keeps every card open" in refusal(pair, "vfio", SECOND)


def test_another_device_needs_consent_and_may_carry_no_disk(make):
    rig = make(function(FIRST), function("0000:01:00.0", "144d:a80a", "010802", 3, driver="nvme"))
    assert "is no NVIDIA card" in refusal(rig, "vfio", "01:00.0")
    (disk := rig.host.path("/sys/bus/pci/devices/0000:01:00.0/nvme/nvme0/nvme0n1")).mkdir(parents=True)
    (disk / "subsystem").symlink_to("../../class/block")
    assert "carries the disk nvme0n1" in refusal(rig, "vfio", "01:00.0", allow_other_devices=True)


def test_the_guardian_rests_while_no_card_is_left(pair):
    pair.switch("vfio")
    assert pair.active == {"k3s-agent.service"}
    assert pair.api.nodes["gpu-1"]["status"]["allocatable"] == {"nvidia.com/gpu": "0", FOR_VMS: "2"}
    assert not pair.switch().steps
    pair.switch("nvidia", UUID)
    assert {GUARDIAN, PERSISTENCED} <= pair.active
    assert (pair.for_pods, pair.for_vms) == ({SECOND}, {FIRST})


def test_the_node_is_told_each_cards_mode_and_keeps_its_uuid(pair):
    pair.switch("vfio", SECOND)
    first, second = passthrough_states.read(pair.api.nodes["gpu-1"])["cards"]
    assert first["mode"] == "nvidia"
    assert second == {
        "address": SECOND,
        "pci_id": "10de:1ff2",
        "mode": "vfio",
        "uuid": UUID,
        "name": "NVIDIA T400",
        "iommu_group": 15,
        "ok": True,
        "reasons": [],
        "allowed": False,
        "on_demand": False,
        "kept": False,
    }


def test_a_node_without_kvm_is_reported(pair):
    pair.host.path("/dev/kvm").unlink()
    assert pair.switch().warnings == [report.NO_KVM]
    assert passthrough_states.read(pair.api.nodes["gpu-1"])["kvm"] is False


def test_a_job_that_has_not_opened_its_card_is_named_and_evicted_alone(pair):
    pair.api.pod("web")
    pair.job("train", f"{UUID}::3")
    assert "pod jobs/train" in refusal(pair, "vfio", SECOND)
    pair.switch("vfio", FIRST)
    pair.switch("vfio", SECOND, evict=True)
    assert [pod["metadata"]["name"] for pod in pair.api.pods] == ["web"]


def test_a_wait_that_runs_out_evicts_nothing_and_leaves_no_hold(pair):
    pair.job("train", UUID)
    with pytest.raises(FleetError, match="this work is left: pod jobs/train"):
        pair.switch("vfio", SECOND, wait=True, timeout=0.001)
    assert (len(pair.api.pods), pair.holds(), pair.writes) == (1, [], [])


def test_a_vm_that_cannot_migrate_is_named_or_shut_down(pair):
    def webhook(pod):
        raise ApiRefused(429, {"message": "VMI cad is configured with an eviction strategy but is not live-migratable"})

    pair.switch("vfio", SECOND)
    vm = {"labels": {"kubevirt.io": "virt-launcher"}, "annotations": {"kubevirt.io/domain": "cad"}}
    pair.job("virt-launcher-cad-x", "15", FOR_VMS, **vm)
    pair.api.on_eviction = webhook
    assert "VM jobs/cad" in refusal(pair, "nvidia")
    pair.switch("nvidia", evict=True)
    assert (pair.api.pods, pair.for_pods) == ([], {FIRST, SECOND})


@pytest.mark.parametrize("holder", ["owner", "mode-switch"])
def test_another_hold_outlasts_a_switch(pair, holder):
    holds.place(pair.api, "gpu-1", holder, "")
    pair.switch("vfio", SECOND)
    assert pair.holds() == [holder]


def test_without_the_cluster_it_switches_only_once_k3s_is_stopped(pair):
    pair.api.down = True
    assert "is not told" in pair.switch().warnings[0]
    assert "stop k3s here first" in refusal(pair, "vfio", SECOND)
    pair.active.remove("k3s-agent.service")
    pair.switch("vfio", SECOND)
    pair.api.down = False
    pair.switch()
    assert pair.for_vms == {SECOND}


def test_an_inventory_keeps_what_the_owner_chose_and_the_playbook_does_not(pair):
    pair.switch("nvidia", FIRST, by_owner=True)
    assert not pair.switch("nvidia", FIRST, by_owner=True).steps
    assert f"GPU {FIRST} stays in nvidia mode" in pair.switch("vfio").warnings[0]
    assert pair.cards_on("vfio-pci") == {SECOND}
    pair.switch("vfio", override_owner=True)
    assert pair.cards_on("vfio-pci") == {FIRST, SECOND}


def test_a_card_that_left_its_mode_is_put_back(pair):
    pair.switch("vfio", SECOND)
    pair.bus.store("drivers/vfio-pci/unbind", "0000:61:00.1")
    pair.switch()
    assert pair.bindings()["0000:61:00.1"] == ON_VFIO
    pair.switch("nvidia")
    assert pair.bindings()["0000:61:00.1"] == ("snd_hda_intel", None)


def test_a_card_that_someone_else_gave_to_vfio_can_be_taken_back(pair):
    before = pair.bindings()
    pair.switch("vfio", SECOND)
    pair.host.path(layout.RECORD).unlink()
    pair.switch("nvidia")
    assert pair.bindings() == before


@pytest.mark.parametrize(
    "text", ["[", json.dumps({"version": 1, "owner": [], "cards": {"a;b": {"ids": {"a;b": "x"}, "earlier": {}}}})]
)
@pytest.mark.parametrize("has_copy", [True, False])
def test_a_damaged_record_does_not_keep_the_cards_from_returning(pair, text, has_copy):
    pair.switch("vfio")
    pair.host.put(layout.RECORD, text)
    if not has_copy:
        pair.host.path(f"{layout.RECORD}.good").unlink()
    assert pair.switch("nvidia").steps
    assert "vfio-pci" not in str(pair.bindings())
    assert json.loads(pair.host.read(layout.RECORD))["cards"] == {}


def test_a_later_releases_record_is_left_alone(pair):
    pair.host.put(layout.RECORD, text := '{"version": 2}')
    with pytest.raises(FleetError, match="newer gpufleet"):
        pair.switch("vfio")
    assert pair.host.read(layout.RECORD) == text


def test_uninstall_gives_the_cards_back_unless_the_owners_vm_has_one(pair):
    before = pair.bindings()
    pair.switch("vfio")
    pair.process(77, "qemu-system-x86", "/dev/vfio/15")
    with pytest.raises(Refused, match="PID 77"):
        removal.check(pair.host)
    pair.host.path("/proc/77/fd/3").unlink()
    removal.plan_return(plan := pair.host.plan(), [GUARDIAN])
    plan.apply()
    assert (pair.bindings(), pair.active) == (before, {"k3s-agent.service", PERSISTENCED})


def test_check_mode_plans_for_the_node_that_earlier_tasks_would_have_made(make):
    rig = make(function(FIRST))
    assert not rig.switch(check=True).steps
    assert not rig.switch(joining=True).steps
    foreseen = [step.summary for step in rig.switch(check=True, joining=True).steps]
    assert {f"enable {layout.REPORT_UNIT}", "describe the cards on the Node"} <= set(foreseen)


def test_a_full_disk_is_refused_before_any_work_is_ended(pair, monkeypatch):
    pair.job("training", UUID)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**30, used=2**30))
    assert "is full" in refusal(pair, "vfio", SECOND, evict=True)


@pytest.mark.parametrize(("start", "goal"), [("nvidia", "vfio"), ("vfio", "nvidia")])
def test_a_disk_that_fills_in_mid_switch_does_not_stop_the_rollback(pair, monkeypatch, start, goal):
    pair.switch("vfio", SECOND)
    pair.switch(start, SECOND)
    before, write = pair.bindings(), pair.host.write

    def only_in_memory(path, *rest):
        if not path.startswith("/run/"):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *rest)

    monkeypatch.setattr(pair.host, "write", only_in_memory)
    with pytest.raises(FleetError, match="It was rolled back"):
        pair.switch(goal, SECOND)
    assert (pair.bindings(), pair.holds(), GUARDIAN in pair.active) == (before, [], True)

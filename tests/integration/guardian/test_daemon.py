"""The whole guardian, between stand-ins for kubelet, the API server, NVML's library and nvidia-ctk."""

import os
import shutil
import signal

import grpc
import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import install, settings

FIRST, SECOND, THIRD, FOURTH = "0000:07:00.0", "0000:47:00.0", "0000:81:00.0", "0000:c1:00.0"


def test_cards_are_offered_by_uuid_without_the_api_server_and_labelled_once_it_is_up(machine, kubelet, api, until):
    api.up = False
    machine.host.put("/var/run/cdi/nvidia.yaml", "the owner's")
    machine.start()
    until(lambda: kubelet.lists)
    assert kubelet.lists == [dict.fromkeys(machine.all_but(), "Healthy")]
    assert [kubelet.numa[machine.uuids[address]] for address in (FIRST, FOURTH)] == [[0], [1]]
    assert kubelet.allocate(machine.uuids[FIRST]) == [f"gpufleet.io/gpu={machine.uuids[FIRST]}"]
    assert machine.spec().keys() == machine.all_but()
    assert machine.spec()[machine.uuids[FIRST]] == "/dev/nvidia2"
    assert machine.host.read("/var/run/cdi/nvidia.yaml") == "the owner's"
    until(lambda: "Connection refused" in install.obstacle(machine.status(), 0))

    api.up = True
    machine.guardian.look()
    until(lambda: not install.obstacle(machine.status(), 0))
    assert api.allocatable == api.capacity == {"nvidia.com/gpu": "4"}
    assert api.labels["nvidia.com/gpu.product"] == "NVIDIA-A100-SXM4-40GB"

    machine.host.path("/var/run/cdi/gpufleet.io-gpu.json").unlink()
    until(lambda: machine.spec().keys() == machine.all_but())
    assert len(kubelet.lists) == 1


def test_a_lost_card_alone_is_withdrawn_and_shown_and_then_returns(machine, kubelet, api, until, caplog):
    machine.start()
    until(lambda: kubelet.healthy)
    machine.state.lose(SECOND)
    until(lambda: api.events and kubelet.healthy == machine.all_but(SECOND))
    assert kubelet.devices[machine.uuids[SECOND]] == "Unhealthy"
    assert machine.uuids[SECOND] in api.events[0]["message"]
    with pytest.raises(grpc.RpcError, match="dropped off the bus"):
        kubelet.allocate(machine.uuids[SECOND])
    assert kubelet.allocate(machine.uuids[THIRD])

    machine.state.restore(SECOND)
    until(lambda: api.reasons() == ["GpuFailed", "GpuRecovered"] and kubelet.healthy == machine.all_but())
    assert len(kubelet.lists) == 3
    assert caplog.text.count("has failed") == 1


@pytest.mark.parametrize("reboot", [False, True])
def test_a_card_that_is_lost_at_the_start_does_not_take_the_others(machine, toolkit, kubelet, until, reboot):
    toolkit.knows_none = False
    machine.start()
    until(lambda: kubelet.healthy)
    machine.stop()
    machine.state.lose(SECOND)
    if reboot:
        for folder in (settings.RUN_DIR, "/var/run/cdi"):
            shutil.rmtree(machine.host.path(folder))
    machine.start()
    until(lambda: kubelet.healthy == machine.all_but(SECOND) and machine.card(SECOND)["state"] == "failed")
    assert machine.spec().keys() == machine.all_but(SECOND)

    machine.state.restore(SECOND)
    until(lambda: kubelet.healthy == machine.all_but())
    assert machine.spec().keys() == machine.all_but()


def test_a_hung_card_reads_as_failed_and_does_not_block_the_rest(machine, kubelet, until):
    machine.state.hang(FIRST)
    machine.start(nvml_timeout_seconds=0.3)
    until(lambda: kubelet.healthy == machine.all_but(FIRST) and machine.card(FIRST)["state"] == "failed")
    assert "not answered" in machine.card(FIRST)["reason"]
    assert all(machine.uuids[FIRST] not in listed for listed in kubelet.lists)
    machine.state.unhang(FIRST)
    until(lambda: kubelet.healthy == machine.all_but())


def test_only_a_fatal_xid_fails_a_card_and_a_restart_does_not_clear_it(machine, kubelet, until):
    machine.start(ignored_xids=(94,))
    until(lambda: kubelet.healthy)
    for address, xid in ((FIRST, 31), (SECOND, 94), (THIRD, 48)):
        machine.state.xid(address, xid)
    until(lambda: kubelet.healthy == machine.all_but(THIRD))
    machine.stop()
    machine.start()
    until(lambda: len(kubelet.lists) == 3 and machine.card(THIRD)["state"])
    assert kubelet.healthy == machine.all_but(THIRD)
    assert machine.card(THIRD)["reason"] == "it reported Xid 48"


def test_cards_on_vfio_or_in_mig_mode_are_not_listed_and_the_rest_keep_their_ids(machine, kubelet, until):
    machine.start()
    until(lambda: kubelet.healthy)
    link = machine.host.path(f"/sys/bus/pci/devices/{FIRST}/driver")
    link.with_name("new").symlink_to("vfio-pci")
    link.with_name("new").replace(link)
    mode = machine.state.folder / "cards" / THIRD / "mig_mode"
    mode.with_name("new").write_text("1\n")
    mode.with_name("new").replace(mode)
    until(lambda: kubelet.devices.keys() == machine.spec().keys() == machine.all_but(FIRST, THIRD))
    until(lambda: [card["state"] for card in machine.status()["cards"]] == ["vfio", "free", "mig", "free"])
    assert machine.spec()[machine.uuids[SECOND]] == "/dev/nvidia3"


def test_a_driver_that_cannot_start_fails_every_card_with_the_reason(machine, kubelet, until):
    (machine.state.folder / "version").write_text("550.90.07\n")
    machine.start()
    until(lambda: kubelet.lists and machine.card(FIRST)["state"] == "failed")
    assert kubelet.lists == [{}]
    assert "needs a reboot" in install.obstacle(machine.status(), 0)


def test_no_card_is_offered_without_a_spec(machine, kubelet, until):
    machine.host.on("nvidia-ctk", code=127, err="nvidia-ctk: No such file or directory")
    machine.start()
    until(lambda: kubelet.lists and machine.card(FIRST)["state"] == "failed")
    assert not kubelet.healthy
    assert "nvidia-ctk: No such file" in machine.card(FIRST)["reason"]


def test_a_killed_nvml_child_is_replaced(machine, kubelet, until, monkeypatch):
    monkeypatch.setattr("gpufleet.guardian.hardware.nvml.FIRST_RETRY_SECONDS", 0)
    machine.start()
    until(lambda: kubelet.healthy)
    os.kill(machine.guardian._nvml._child.process.pid, signal.SIGKILL)
    machine.state.lose(FOURTH)
    until(lambda: kubelet.healthy == machine.all_but(FOURTH))
    assert len(kubelet.lists) == 2

"""The cards' metrics, as the tunnel gets them from a whole guardian."""

import os
import shutil
import socket

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import RUN_DIR
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import signs
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnel_layout import METRICS_SOCKET
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import LENT_LABEL
from prometheus_client.parser import text_string_to_metric_families

from gpufleet.guardian.hardware.nvml import Nvml
from gpufleet.guardian.report import card_metrics
from tests.integration.guardian.test_owner import FIRST, IN_POD, POD, SECOND, UID


@pytest.fixture
def start(machine, kubelet, until, monkeypatch):
    def run():
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = f"127.0.0.1:{spare.getsockname()[1]}"
        machine.start(metrics_address=address)
        until(lambda: kubelet.healthy and machine.status()["cards"])

    monkeypatch.chdir(machine.host.path(RUN_DIR))  # Its whole path is too long for a socket.
    return run


@pytest.fixture
def admit(machine, kubelet, api, until):
    def run():
        api.pods = [POD]
        kubelet.admit("job", UID, machine.uuids[FIRST])
        until(lambda: machine.card(FIRST)["pods"] == ["team/job"])

    return run


def samples():
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(os.path.relpath(METRICS_SOCKET, RUN_DIR))
        client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        text = client.makefile(newline="").read().partition("\r\n\r\n")[2]
    return [each for family in text_string_to_metric_families(text) for each in family.samples if "DCGM" in each.name]


def of_card(number):
    return {each.name.removeprefix("DCGM_FI_DEV_"): each.value for each in samples() if each.labels["gpu"] == number}


def test_each_card_has_its_meters_and_a_held_one_its_pod_and_pool(machine, start, admit, until):
    start()
    admit()
    machine.state.use(FIRST, machine.program(uses=[FIRST], cgroup=IN_POD).pid, 1024, 37)
    machine.state.put(FIRST, "ecc_corrected", 5)
    machine.state.xid(FIRST, 31)
    meters = {"GPU_UTIL": 37, "FB_USED": 1024, "FB_FREE": 39 * 1024, "GPU_TEMP": 36, "POWER_USAGE": 52}
    until(lambda: of_card("0") == {**meters, "ECC_SBE_VOL_TOTAL": 5, "ECC_DBE_VOL_TOTAL": 0, "XID_ERRORS": 31})
    labels = {each.labels["gpu"]: each.labels for each in samples()}
    assert labels["0"] == {
        "gpu": "0",
        "UUID": machine.uuids[FIRST],
        "pci_bus_id": "00000000:07:00.0",
        "device": "nvidia2",
        "modelName": "NVIDIA A100-SXM4-40GB",
        "hostname": "gpu-1",
        "namespace": "team",
        "pool": "team",
        "pod": "job",
    }
    assert [each.get("pod") for each in labels.values()] == ["job", None, None, None]


def test_a_lent_machine_tells_only_of_a_card_that_a_pod_has_to_itself(machine, api, kubelet, start, admit, until):
    api.label(LENT_LABEL, "true")
    machine.host.put("/etc/gpufleet/policy.yaml", "version: 1\nquiet: 0s\non_conflict: wait\n")
    start()
    machine.state.xid(FIRST, 13)
    machine.state.use(SECOND, machine.program(uses=[SECOND]).pid, 4096, 90)
    until(lambda: machine.status()["node"]["lent"] and FIRST in machine.guardian._nvml.last_xids)
    assert samples() == []
    admit()
    until(lambda: of_card("0").get("GPU_UTIL") == 0)
    assert ({each.labels["gpu"] for each in samples()}, of_card("0")["XID_ERRORS"]) == ({"0"}, 0)
    machine.state.xid(FIRST, 31)
    until(lambda: of_card("0")["XID_ERRORS"] == 31)

    owners = machine.program(uses=[FIRST])
    until(lambda: machine.card(FIRST)["state"] == "busy")
    assert (machine.card(FIRST)["pods"], samples()) == (["team/job"], [])
    owners.kill()
    until(samples)
    kubelet.forget("job")
    until(lambda: not samples())


def test_a_machine_that_may_be_lent_tells_nothing(machine, api, start, until):
    api.up = False
    start()
    assert samples() == []
    api.up = True
    machine.guardian.look()
    until(lambda: of_card("3"))


def test_meters_are_read_only_for_a_held_card_whose_idling_the_node_tells(
    machine, api, kubelet, start, admit, until, monkeypatch
):
    def idle():
        return list(signs.read({"metadata": {"annotations": api.annotations}}, signs.IDLE))

    asked, measure = [], Nvml.measure
    monkeypatch.setattr(Nvml, "measure", lambda self, addresses: asked.append(addresses) or measure(self, addresses))
    monkeypatch.setattr(card_metrics, "SAMPLE_SECONDS", 0.02)
    monkeypatch.setattr(card_metrics, "IDLE_SECONDS", 0.1)
    start()
    until(lambda: machine.status()["node"]["labelled"])
    assert asked == []
    admit()
    until(lambda: idle() == [FIRST])
    program = machine.program(uses=[FIRST], cgroup=IN_POD)
    machine.state.use(FIRST, program.pid, 1024, card_metrics.IDLE_PERCENT)
    until(lambda: signs.IDLE not in api.annotations)
    program.kill()
    shutil.rmtree(machine.host.path(f"/proc/{program.pid}"))
    until(idle)
    kubelet.forget("job")
    until(lambda: signs.IDLE not in api.annotations)
    assert {address for addresses in asked for address in addresses} == {FIRST}

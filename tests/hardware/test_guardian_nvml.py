"""The guardian's NVML child on this machine's real cards. It only reads, and needs no root."""

import shutil
import subprocess
import time

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import find_gpus

from gpufleet.guardian.hardware.nvml import START_SECONDS, Nvml

# A container's sysfs shows all of the machine's cards, also those that it may not open.
ADDRESSES = [gpu.address for gpu in find_gpus(Host()) if gpu.mode == "nvidia"]
pytestmark = pytest.mark.skipif(
    not (ADDRESSES and shutil.which("nvidia-smi")), reason="needs a card on NVIDIA's driver, and nvidia-smi"
)


def test_the_child_reports_what_nvidia_smi_reports():
    query = ["nvidia-smi", "--query-gpu=uuid,name,driver_version", "--format=csv,noheader"]
    expected = set(subprocess.run(query, capture_output=True, text=True, check=True, timeout=120).stdout.splitlines())
    nvml = Nvml(timeout=30, wake=lambda: None)
    try:
        for _ in range(2):  # The second round uses the handles and event sets that the first has made.
            readings = {}

            def all_answered(readings=readings):
                readings.update((reading.address, reading) for reading in nvml.collect(time.monotonic()))
                return len(readings) == len(ADDRESSES)

            nvml.ask(ADDRESSES, time.monotonic())
            assert wait_until(all_answered, START_SECONDS + 40)
            facts = [reading.facts for reading in readings.values() if reading.facts]
            assert {f"{card.uuid}, {card.name}, {nvml.driver.version}" for card in facts} == expected, readings
            assert all(Host().exists(f"/dev/nvidia{card.minor}") for card in facts)
    finally:
        nvml.release()

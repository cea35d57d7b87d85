"""The guardian's discovery and detection, on this machine's real cards. It needs no root, and changes nothing.

The CUDA process is this Python with the driver's own libcuda, so no toolkit is needed. It makes a context and waits.
"""

import ctypes.util
import subprocess
import sys
import time
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.pci_address import canonical
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import find_gpus

from gpufleet.guardian.detect import usage
from gpufleet.guardian.detect.holders import Holders
from gpufleet.guardian.detect.processes import PidResolver, Proc
from gpufleet.guardian.hardware.nvml import START_SECONDS, Nvml

ADDRESSES = [gpu.address for gpu in find_gpus(Host()) if gpu.mode == "nvidia"]
pytestmark = pytest.mark.skipif(
    not (ADDRESSES and ctypes.util.find_library("cuda")), reason="needs a card on NVIDIA's driver, and libcuda"
)
# The kernel gives its first pid namespace this number.
HOST_PIDS = Path("/proc/self/ns/pid").stat().st_ino == 0xEFFFFFFC
CUDA_PROGRAM = """
import ctypes, sys
cuda, device, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(32)
assert cuda.cuInit(0) == 0
assert cuda.cuDeviceGet(ctypes.byref(device), 0) == 0
assert cuda.cuDeviceGetPCIBusId(address, len(address), device) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device) == 0
print(address.value.decode(), flush=True)
sys.stdin.read()
"""


class UnlabelledProc(Proc):
    """The checks may themselves be running in a pod."""

    def pod(self, pid):
        return ""


@pytest.fixture(scope="module")
def read():
    nvml = Nvml(timeout=30, wake=lambda: None)

    def ask():
        readings = {}

        def all_answered():
            readings.update((reading.address, reading) for reading in nvml.collect(time.monotonic()))
            return len(readings) == len(ADDRESSES)

        nvml.ask(ADDRESSES, time.monotonic())
        assert wait_until(all_answered, START_SECONDS + 40, 0.01)
        return {address: reading for address, reading in readings.items() if reading.facts}

    yield ask
    nvml.release()


@pytest.fixture
def holders(read):
    minors = {reading.facts.minor for reading in read().values()}
    watcher = Holders(Path("/dev"), UnlabelledProc(), lambda: None)
    watcher.start()
    watcher.watch(minors, usage.Ignored())
    assert minors and wait_until(lambda: watcher.snapshot()[1] == minors, 60)
    yield lambda: {holder.process.pid: holder for holder in watcher.snapshot()[0]}
    watcher.stop()


@pytest.fixture
def program(holders):
    with subprocess.Popen(
        [sys.executable, "-c", CUDA_PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.address = canonical(process.stdout.readline().decode())
        assert process.address, "CUDA could not make a context"
        yield process


def test_every_card_that_nvidia_smi_lists_is_found_on_the_bus():
    listed = Host().must("nvidia-smi", "--query-gpu=pci.bus_id", "--format=csv,noheader", timeout=120).split()
    assert listed and set(map(canonical, listed)) <= set(ADDRESSES)


def test_a_cuda_process_is_seen_to_hold_its_card_until_it_ends(read, holders, program):
    minor = read()[program.address].facts.minor
    assert wait_until(lambda: program.pid in holders() and minor in holders()[program.pid].since, 30)
    program.kill()
    assert wait_until(lambda: program.pid not in holders(), 30)


@pytest.mark.skipif(not HOST_PIDS, reason="in a container, NVML may give the host's pids")
def test_nvml_narrows_a_cuda_process_to_the_card_that_it_uses(read, holders, program):
    assert wait_until(lambda: program.pid in holders(), 30)
    time.sleep(usage.NARROWING_SECONDS)
    resolver, readings, found = PidResolver(UnlabelledProc()), read(), []
    listed = {pid for reading in readings.values() for pid in reading.pids}
    for address, reading in readings.items():
        listing = usage.Listing(reading.asked, resolver.resolve(address, reading.pids))
        uses = usage.uses(reading.facts.minor, listing, holders().values(), listed, usage.Ignored())
        found += [(address, use.certain) for use in uses if use.process.pid == program.pid]
    assert found == [(program.address, True)]

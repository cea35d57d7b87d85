"""The stand-in NVML, through NVIDIA's own Python binding, and the stand-in nvidia-smi."""

import contextlib
import ctypes
import shutil
import subprocess
import threading

import pynvml
import pytest

from lab.guest.cards.driver import Driver, card_uuid
from lab.guest.cards.shape import Shape
from lab.guest.cards.state import DriverState
from lab.standins.nvidia import nvml

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
DRIVER = Driver(nvml.DEFAULT_VERSION)
FIRST, SECOND = "0000:07:00.0", "0000:47:00.0"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return ctypes.CDLL(nvml.build(tmp_path_factory.mktemp("nvml")))


@pytest.fixture(scope="module")
def smi_binary(tmp_path_factory):
    return nvml.build_smi(tmp_path_factory.mktemp("smi"))


@pytest.fixture
def state(library, tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_NVIDIA_STATE", str(tmp_path))
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    yield DriverState(tmp_path)
    with contextlib.suppress(pynvml.NVMLError_Uninitialized):
        pynvml.nvmlShutdown()


@pytest.fixture
def a100(state):
    state.load(Shape.named("a100"), DRIVER)
    pynvml.nvmlInit()
    return state


@pytest.fixture
def smi(smi_binary):
    def run(*arguments):
        result = subprocess.run([smi_binary, *arguments], capture_output=True, text=True)
        return result.returncode, result.stdout

    return run


def test_a_card_describes_itself(a100):
    card = pynvml.nvmlDeviceGetHandleByPciBusId("00000000:C1:00.0")
    assert pynvml.nvmlDeviceGetCount() == 4
    assert (pynvml.nvmlDeviceGetIndex(card), pynvml.nvmlDeviceGetMinorNumber(card)) == (3, 1)
    assert pynvml.nvmlDeviceGetName(card) == "NVIDIA A100-SXM4-40GB"
    assert pynvml.nvmlDeviceGetUUID(card) == card_uuid("lab", "0000:c1:00.0") != card_uuid("other", "0000:c1:00.0")
    pci = pynvml.nvmlDeviceGetPciInfo(card)
    assert (pci.busId, pci.pciDeviceId) == ("00000000:C1:00.0", 0x20B010DE)
    assert pynvml.nvmlDeviceGetMemoryInfo(card).total == 40 << 30
    assert pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2).free == 40 << 30
    assert pynvml.nvmlDeviceGetCudaComputeCapability(card) == (8, 0)
    assert pynvml.nvmlDeviceGetMigMode(card) == [0, 0]
    assert pynvml.nvmlDeviceGetComputeRunningProcesses(card) == []
    assert (pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion()) == ("550.163.01", 12040)


def test_a_desktop_card_has_no_mig(state):
    state.load(Shape.named("workstation"), DRIVER)
    pynvml.nvmlInit()
    with pytest.raises(pynvml.NVMLError_NotSupported):
        pynvml.nvmlDeviceGetMigMode(pynvml.nvmlDeviceGetHandleByIndex(0))


def test_no_module(state, smi):
    with pytest.raises(pynvml.NVMLError_DriverNotLoaded):
        pynvml.nvmlInit()
    assert smi("-L")[0] == 9


def test_libraries_newer_than_the_module(state, smi):
    state.load(Shape.named("a100"), Driver("550.90.07"))
    with pytest.raises(pynvml.NVMLError_LibRmVersionMismatch):
        pynvml.nvmlInit()
    assert smi() == (18, "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 550.163\n")


def test_proprietary_modules_see_no_blackwell_card(state, smi):
    state.load(Shape.named("blackwell"), DRIVER)
    assert smi() == (6, "No devices were found\n")


def test_a_lost_card_fails_its_own_queries_and_those_for_all(a100, smi):
    card = pynvml.nvmlDeviceGetHandleByPciBusId(SECOND)
    a100.lose(SECOND)
    with pytest.raises(pynvml.NVMLError_GpuIsLost):
        pynvml.nvmlDeviceGetName(card)
    with pytest.raises(pynvml.NVMLError_GpuIsLost):
        pynvml.nvmlDeviceGetHandleByUUID(card_uuid("lab", FIRST))
    assert smi("--query-gpu=index", "--format=csv")[0] == 15
    assert smi("--query-gpu=index", "--format=csv,noheader", "-i", FIRST) == (0, "0\n")
    a100.restore(SECOND)
    assert pynvml.nvmlDeviceGetIndex(card) == 1


def test_a_hung_card_blocks_its_caller_until_it_is_released(a100):
    a100.hang(FIRST)
    caller = threading.Thread(target=pynvml.nvmlDeviceGetHandleByIndex, args=[0], daemon=True)
    caller.start()
    assert pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByIndex(1)) == 1
    caller.join(0.05)
    assert caller.is_alive()
    a100.unhang(FIRST)
    caller.join(30)
    assert not caller.is_alive()


def test_only_xids_after_registration_arrive(a100):
    a100.xid(SECOND, 13)
    events = pynvml.nvmlEventSetCreate()
    pynvml.nvmlDeviceRegisterEvents(pynvml.nvmlDeviceGetHandleByIndex(1), pynvml.nvmlEventTypeXidCriticalError, events)
    a100.xid(SECOND, 48)
    event = pynvml.nvmlEventSetWait_v2(events, 0)
    assert (event.eventData, pynvml.nvmlDeviceGetIndex(event.device)) == (48, 1)
    with pytest.raises(pynvml.NVMLError_Timeout):
        pynvml.nvmlEventSetWait_v2(events, 0)


def test_smi_queries_and_sets_persistence(a100, smi):
    assert smi("-i", "0", "-pm", "1") == (0, "Enabled persistence mode for GPU 00000000:07:00.0.\nAll done.\n")
    assert smi("--query-gpu=persistence_mode,memory.total", "--format=csv", "-i", "0,1") == (
        0,
        "persistence_mode, memory.total [MiB]\nEnabled, 40960 MiB\nDisabled, 40960 MiB\n",
    )
    assert smi("--query-gpu=colour", "--format=csv")[0] == 2

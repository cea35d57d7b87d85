"""What the smoke pod runs, here without a pod, on the stand-ins for nvidia-smi and libcuda."""

import subprocess
import sys

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.smoke.verify import SCRIPT, read_output

from lab.guest.cards.driver import Driver
from lab.guest.cards.shape import Shape
from lab.guest.cards.state import DriverState
from lab.standins.nvidia import nvml


@pytest.fixture(scope="module")
def smi(nvml_library, tmp_path_factory):
    return nvml.build_smi(tmp_path_factory.mktemp("smi"))


@pytest.mark.parametrize(
    ("shape", "python", "started", "problem"),
    [("a100", True, True, ""), ("hgx", True, False, "cuInit gave error 802."), ("hgx", False, False, "")],
)
def test_the_pod_calls_cuinit_where_its_image_can(nvml_library, smi, tmp_path, shape, python, started, problem):
    state, seen = DriverState(tmp_path / "state"), {}
    state.load(Shape.named(shape), Driver(nvml.DEFAULT_VERSION))
    if python:
        (tmp_path / "python3").symlink_to(sys.executable)
    environment = {"PATH": f"{smi.parent}:{tmp_path}", **nvml.environment(nvml_library, state.folder)}
    printed = subprocess.check_output(["/bin/sh", "-c", SCRIPT], env=environment, text=True)
    assert read_output(printed, "", seen) and seen["uuids"]
    assert (seen["cuda_started"], seen["problem"].partition(": ")[2]) == (started, problem)

from dataclasses import replace

import pytest

from gpufleet.guardian.hardware import cdi_spec
from gpufleet.guardian.hardware.cdi import SpecFile
from gpufleet.guardian.hardware.cdi_spec import Entry

DRIVER = "550.163.01"
A, B = Entry("GPU-a", "0000:07:00.0", 0), Entry("GPU-b", "0000:47:00.0", 1)


@pytest.fixture(autouse=True)
def two_cards(toolkit):
    toolkit.minors = {"GPU-a": 0, "GPU-b": 1}


def nodes(made):
    return {d["name"]: [n["path"] for n in d["containerEdits"]["deviceNodes"]] for d in made.spec["devices"]}


def test_the_spec_has_our_kind_and_no_device_for_all(host):
    made = cdi_spec.make(host, DRIVER, [A, B], True)
    assert (made.spec["kind"], made.problem) == ("gpufleet.io/gpu", "")
    assert nodes(made) == {"GPU-a": ["/dev/nvidia0"], "GPU-b": ["/dev/nvidia1"]}
    assert made.spec["containerEdits"]["env"] == ["NVIDIA_VISIBLE_DEVICES=void"]


def test_a_device_with_another_cards_node_is_left_out(host, toolkit):
    toolkit.minors["GPU-b"] = 0
    made = cdi_spec.make(host, DRIVER, [A, B], True)
    assert list(nodes(made)) == ["GPU-a"]
    assert "another card's" in made.problem


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda spec: spec.update(kind="nvidia.com/gpu"), "of kind nvidia.com/gpu"),
        (lambda spec: spec["containerEdits"]["deviceNodes"].append({"path": "/dev/nvidia0"}), "every container"),
        (lambda spec: spec["containerEdits"].pop("deviceNodes"), "no /dev/nvidiactl"),
        (lambda spec: spec["containerEdits"].update(hooks=[{"path": "/gone"}]), "/gone, which does not exist"),
        (lambda spec: spec.update(devices=None), "no usable spec"),
    ],
)
def test_an_unsound_spec_is_refused(host, toolkit, edit, problem):
    toolkit.edit = edit
    made = cdi_spec.make(host, DRIVER, [A, B], True)
    assert made.spec is None
    assert problem in made.problem


def test_a_first_start_with_a_lost_card_asks_for_the_shared_part_alone(host, toolkit):
    toolkit.fails = lambda: True
    host.put(f"/sys/bus/pci/devices/{A.address}/drm/renderD128/dev")
    host.put("/dev/dri/renderD128")
    assert nodes(cdi_spec.make(host, DRIVER, [A], False)) == {"GPU-a": ["/dev/nvidia0", "/dev/dri/renderD128"]}


def test_an_old_toolkit_is_served_from_memory_with_this_boots_numbers(host, toolkit):
    cdi_spec.make(host, DRIVER, [A, B], True)
    toolkit.fails, toolkit.knows_none = (lambda: True), False
    made = cdi_spec.make(host, DRIVER, [replace(B, minor=0)], False)
    assert nodes(made) == {"GPU-b": ["/dev/nvidia0"]}
    assert {"path": "/dev/nvidia-uvm"} in made.spec["containerEdits"]["deviceNodes"]

    assert cdi_spec.make(host, "580.95.05", [B], False).spec is None
    host.path(toolkit.library).unlink()
    assert cdi_spec.make(host, DRIVER, [B], False).spec is None


def test_the_file_follows_the_minors_and_the_libraries(host, toolkit, until):
    spec, path = SpecFile(host, "/cdi", lambda: None), "/cdi/gpufleet.io-gpu.json"

    def settle(entries, condition):
        spec.inspect()
        until(lambda: spec.update(DRIVER, entries, True, 0) or condition())

    settle([A, B], lambda: spec.coverage.minors == {"GPU-a": 0, "GPU-b": 1})
    toolkit.minors = {"GPU-b": 0}
    moved = [replace(B, minor=0)]
    settle(moved, lambda: spec.coverage.minors == {"GPU-b": 0})
    assert "GPU-a" not in host.read(path)

    host.path(toolkit.library).unlink()
    settle(moved, lambda: spec.coverage.left_out == {"GPU-b"})
    assert not host.exists(path)


def test_a_folder_that_cannot_be_written_covers_no_card_until_it_can(host, until):
    host.put("/cdi", "a file")
    spec = SpecFile(host, "/cdi", lambda: None)
    until(lambda: spec.update(DRIVER, [A], True, 0) or spec.coverage.left_out)
    assert "cannot be written" in spec.coverage.problem
    host.path("/cdi").unlink()
    spec.update(DRIVER, [A], True, 0)
    assert spec.coverage.minors == {"GPU-a": 0}

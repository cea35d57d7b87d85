"""Bundles, from synthetic machines."""

import io
import json
import tarfile

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import MANIFEST
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware import capture, capture_files
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.inspection import inspect

from lab.guest.cards import tree
from lab.guest.cards.driver import Driver
from lab.guest.cards.shape import Shape
from tests.promises import STORED

SECRET = "hunter2hunter2"
CARD = "/sys/bus/pci/devices/0000:41:00.0"


@pytest.fixture
def machine(host):
    for name, value in {"vendor": "0x10de", "device": "0x2684", "class": "0x030000"}.items():
        host.put(f"{CARD}/{name}", value)
    return host


def copied(host):
    with capture_files.opened(capture.take(host, {})) as copy:
        return inspect(copy)


@pytest.mark.parametrize(("shape", "driver"), [("workstation", Driver("580.95.05", True)), ("secureboot", None)])
def test_a_capture_reads_as_its_machine(host, tmp_path, shape, driver):
    tree.write(Shape.named(shape), host.root, driver=driver)
    host.put("/usr/lib64/libnvidia-ml.so.580.105.08")
    capture_files.write(capture.take(host, {}), tmp_path / "bundle.tgz")
    with capture_files.opened(capture_files.read_archive(tmp_path / "bundle.tgz")) as copy:
        assert inspect(copy) == inspect(host)
    assert inspect(host)["problems"]


def test_it_reads_as_this_very_machine():
    assert copied(Host()) == inspect(Host())


@pytest.mark.parametrize("record", ["{", '{"version": 9}', '{"version": 1, "settings": {"k3s": {"node_name": "a"}}}'])
def test_a_manifest_keeps_its_meaning(machine, record):
    machine.put(MANIFEST, record)
    assert copied(machine) == inspect(machine)


def test_secrets_beside_what_is_needed_stay_behind(machine):
    machine.put("/proc/cmdline", f"k3s.token={SECRET} iommu=off")
    machine.put("/etc/dkms/framework.conf", f"KBUILD_SIGN_PIN={SECRET}\nmok_certificate=/etc/../../root/both.pem")
    machine.put("/root/both.pem", SECRET)
    machine.put("/sys/firmware/acpi/tables/MSDM", SECRET)
    machine.put("/etc/os-release", f"ID=debian\nBUILD={SECRET}")
    machine.put(MANIFEST, json.dumps({"version": 1, "settings": {"k3s": {"node_name": "a", "mirror": SECRET}}}))
    machine.path("/sys/kernel/iommu_groups").mkdir(parents=True)
    taken = capture.take(machine, {})
    assert SECRET not in repr(taken) and not any(".." in path for path in taken.files)
    assert "started with iommu=off" in copied(machine)["gpus"][0]["passthrough"]["reasons"][0]


@pytest.mark.parametrize(("name", "kind"), [("../out", tarfile.REGTYPE), ("etc/hostname", tarfile.FIFOTYPE)])
def test_an_archive_that_is_no_bundle_is_refused(tmp_path, name, kind):
    with tarfile.open(tmp_path / "odd.tgz", "w:gz") as archive:
        entry = tarfile.TarInfo(name)
        entry.type = kind
        archive.addfile(entry, io.BytesIO())
    with pytest.raises(FleetError, match="nor a whole bundle"):
        capture_files.read_archive(tmp_path / "odd.tgz")


def test_the_stored_sample_is_read_and_a_later_one_is_not(host):
    assert inspect(Host(STORED / "capture"))["node_name"] == "gpu-1"
    host.put(capture.INDEX, '{"version": 2}')
    with pytest.raises(FleetError, match="newer gpufleet"):
        inspect(host)

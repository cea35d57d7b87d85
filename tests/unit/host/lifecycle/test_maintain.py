"""One machine's maintenance, on a synthetic host. The answers of apt and dnf are hand-made."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Result
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.updates import updates
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.maintain import settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.maintain.machine import SPARED, Machine

from tests.unit.host.components.driver.conftest import machine

__all__ = ["machine"]

NEW, BOOT_ID, TASKS = "6.12.200+deb13-amd64", "/proc/sys/kernel/random/boot_id", {"tasks": "/home/ada/patch.yml"}


@pytest.fixture
def node(machine, host):
    made = machine(cards=())
    made.addresses = [made.add("2684", driver="nvidia")]
    made.packages = {"openssl": "1", "libnvidia-ml1": "595.58.03-1"}
    made.record("nvidia", 595, "open")
    made.load("595.58.03")
    host.put(f"/lib/modules/{made.kernel}/updates/dkms/nvidia.ko.zst")
    Manifest(host).set("settings", "k3s", {"node_name": "gpu-1", "role": "agent", "options": {}})
    host.on("systemctl show", "LoadState=loaded\nActiveState=active\n")
    for folder in ("/var/tmp", "/var/lib/apt/lists"):
        host.path(folder).mkdir(parents=True)
    return made


def at(host, **options):
    return Machine(host, settings.read({"allow_reboot": True, **options}))


def add_kernel(node, module=True):
    node.host.put(f"/boot/vmlinuz-{NEW}")
    if module:
        node.build_module(NEW)
        node.host.put(f"/lib/modules/{NEW}/updates/dkms/nvidia.ko.zst")


def test_a_kernel_with_the_module_is_booted_and_must_then_run(node, host):
    at(host).begin()
    assert at(host).prepare_reboot(True) == ("", [])
    add_kernel(node)
    assert at(host).prepare_reboot(True) == (f"kernel {NEW} is not running yet", [])
    host.put(BOOT_ID, "second")
    assert f"but runs {node.kernel}" in at(host).settle(1)[0]
    assert at(host, **TASKS).survey()["reboot"] == ""


@pytest.mark.parametrize("consent", [True, False])
@pytest.mark.parametrize("fault", ["never built", "deleted", "stale", "unsigned"])
def test_a_kernel_without_a_usable_module_fails_the_node_with_or_without_a_reboot(node, host, fault, consent):
    at(host).begin()
    add_kernel(node, module=fault != "never built")
    if fault == "deleted":
        host.path(f"/lib/modules/{NEW}/updates/dkms/nvidia.ko.zst").unlink()
    elif fault == "stale":
        host.on(f"modinfo -k {NEW} --field version nvidia", "580.95.05\n")
    elif fault == "unsigned":
        node.secure_boot()
        host.on(f"modinfo -k {NEW} --field signer nvidia", "")
    with pytest.raises(
        FleetError, match=r"Kernel 6.12.200\S+ would boot next.* was not rebooted.* or remove that kernel"
    ):
        at(host, allow_reboot=consent).prepare_reboot(True)


def test_a_machine_without_cards_needs_no_module(machine, host):
    add_kernel(machine(cards=()), module=False)
    at(host).begin()
    assert at(host).prepare_reboot(True)[0]


def test_such_a_kernel_that_was_there_before_keeps_a_node_from_a_mere_reboot_and_not_from_a_cure(node, host):
    add_kernel(node, module=False)
    assert "has no NVIDIA module" in at(host, reboot="always").survey()["obstacle"]
    found = at(host, **TASKS).survey()
    assert (found["obstacle"], "the node will fail" in found["notes"][0]) == ("", True)


@pytest.mark.parametrize(
    ("options", "lent", "why"),
    [
        ({"allow_reboot": "false"}, "", "gpufleet_allow_reboot=true"),
        ({"controller_boot_id": "first"}, "", "Ansible runs on it"),
        ({}, "machine", "Only its owner"),
        ({}, "cluster", "Only its owner"),
    ],
)
def test_a_reboot_without_consent_is_only_noted(node, host, options, lent, why):
    if lent == "machine":
        Manifest(host).set("settings", "owner_protection", {})
    at(host).begin()
    host.put("/run/reboot-required")
    cause, (note,) = at(host, **options).prepare_reboot(lent != "cluster")
    assert (cause, why in note) == ("", True)


def test_cards_that_cannot_work_without_a_reboot_fail_the_node(node, host):
    at(host).begin()
    host.path("/usr/lib64/libnvidia-ml.so.595.58.03").rename(host.path("/usr/lib64/libnvidia-ml.so.595.71.01"))
    with pytest.raises(FleetError, match="Its cards need a reboot"):
        at(host, allow_reboot=False).prepare_reboot(True)


def test_tasks_that_reboot_by_themselves_fail_the_node(node, host):
    at(host).begin()
    host.put(BOOT_ID, "second")
    with pytest.raises(FleetError, match="rebooted during your tasks"):
        at(host).prepare_reboot(True)


def test_a_second_attempt_still_wants_the_cards_that_worked_before_the_first(node, host):
    at(host).begin()
    node.load("595.58.03", answers=False)
    at(host).begin()
    assert at(host).survey()["unfinished"]
    with pytest.raises(FleetError, match="0 of 1 cards answer"):
        at(host).settle(1)


@pytest.mark.parametrize(("name", "again"), [("", True), ("june", False)])
def test_only_a_maintenance_with_a_name_is_done_once(node, host, name, again):
    asked = {**TASKS, "reboot": "always"}
    at(host, name=name, **asked).begin()
    at(host, name=name, **asked).keep()
    found = at(host, name=name, **asked).survey()
    assert (bool(found["work"]), bool(found["reboot"]), found["unfinished"]) == (again, again, False)
    assert at(host, name="july", **asked).survey()["work"] == {"tasks": "patch.yml"}


@pytest.mark.parametrize("options", [{"packages": "--purge"}, {"packages": True}, {"reboot": "sometimes"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(Refused, match="maintain_"):
        settings.read(options)


def test_apt_keeps_the_driver_and_must_have_done_what_it_reports(node, host):
    pins = []

    def simulate(argv):
        pins.append(host.path("/").joinpath(argv[-1].partition("=")[2]).read_text())
        return "Inst openssl [1] (2 Debian:13 [amd64])\nInst libssl4 (2 Debian:13 [amd64])\nConf openssl (2)\n"

    host.on("apt-get")
    host.on("apt-get upgrade --with-new-pkgs --simulate", simulate)
    with pytest.raises(FleetError, match="has not upgraded openssl, libssl4"):
        at(host, packages="all").begin()
    assert pins[0].split() == ["Package:", "libnvidia-ml1", "Pin:", "version", "595.58.03-1", "Pin-Priority:", "1001"]
    assert host.names("/var/tmp") == []


def test_a_source_that_cannot_be_read_is_no_sign_that_nothing_is_due(node, host):
    host.on("apt-get update", code=100, err="E: Failed to fetch http://mirror/InRelease\n")
    (problem,) = at(host, packages="all").survey()["problems"]
    assert "Failed to fetch" in problem["message"]


def test_a_name_that_moves_nothing_is_noted(node, host):
    host.on("apt-get")
    typo, driver = at(host, packages="opensl, libnvidia-*, openssl").survey()["notes"]
    assert ("is named opensl" in typo, "stays as it is" in driver) == (True, True)


@pytest.mark.parametrize(("patterns", "names"), [(["*"], ""), (["kernel*"], " kernel-core")])
def test_dnf_upgrades_what_check_update_lists(machine, host, patterns, names):
    machine("rocky9").packages["kernel-core"] = "5.14.0-1"
    listing = (
        "\nkernel-core.x86_64    5.14.0-2.el9    baseos\npython3-a-very-long-name.noarch\n      1:2.0-1   appstream\n"
        "Obsoleting Packages\ngrub2-tools.x86_64   1:2.06-1   baseos\n"
    )
    answers = [Result(100, listing), Result(0)]
    host.on("dnf check-update", lambda _: answers.pop(0))
    host.on("dnf upgrade")
    done = updates(host).apply(patterns, SPARED)
    expected = [("kernel-core", "5.14.0-1", "5.14.0-2.el9"), ("python3-a-very-long-name", "", "1:2.0-1")]
    assert done == expected[: 1 if names else 2]
    assert next(line for line in host.commands if "dnf upgrade" in line).endswith(f"--exclude=kmod-nvidia-*{names}")

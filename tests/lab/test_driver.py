"""The driver role on lab hosts: real apt, systemd and reboots, with stand-in cards and driver packages."""

import pytest

pytestmark = pytest.mark.slow

PLAYBOOK = """
- hosts: all
  become: true
  gather_facts: false
  roles: [gpufleet.core.nvidia_driver, gpufleet.core.iommu_check]
"""
FILES = "find /etc /usr/share/keyrings /var/lib/dpkg/status /var/lib/gpufleet -type f -exec cksum {} + 2>&1 | sort"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
PERSISTENCE = "nvidia-smi --query-gpu=persistence_mode --format=csv,noheader"
APT = "DEBIAN_FRONTEND=noninteractive apt-get --yes -qq"
ALL_COMPONENTS = "sed -i 's/^Components:.*/& contrib non-free non-free-firmware/' /etc/apt/sources.list.d/*.sources"
# Makes a package the owner's.
DISOWN = """import json, sys
record = json.load(open(sys.argv[1]))
del record["packages"][sys.argv[2]]
json.dump(record, open(sys.argv[1], "w"))"""


class Machine:
    def __init__(self, lab, play, playbook, name):
        self.lab, self.name, self._play, self._playbook = lab, name, play, playbook
        self.variables = {}

    def shell(self, command, **options):
        return self.lab.run(self.name, command, **options).stdout.strip()

    def play(self, *args, ok=True, **variables):
        return self._play(self._playbook, [self.name], *args, extra_vars=self.variables | variables, ok=ok)

    def changes(self, *args, **variables):
        return self.play(*args, **variables).changes[self.name]

    def failure(self, *args, **variables):
        return self.play(*args, ok=False, **variables).results[self.name][-1]

    def driver(self, run):
        return [result for result in run.results[self.name] if "driver" in result][-1]


@pytest.fixture(scope="module")
def boot(lab, play, tmp_path_factory):
    playbook = tmp_path_factory.mktemp("driver") / "driver.yml"
    playbook.write_text(PLAYBOOK)

    def bare(shape, name="d1"):
        lab.down([name])
        lab.up([f"{name}={shape}"])
        return Machine(lab, play, playbook, name)

    yield bare
    lab.down(["d1", "d2"])


@pytest.fixture(scope="module")
def a100(boot):
    machine = boot("a100", "d2")
    machine.variables = {"nvidia_driver_source": "distribution"}
    machine.play()
    return machine


def test_check_mode_names_what_the_real_run_does_and_a_second_run_does_nothing(boot):
    machine = boot("workstation")
    files, first_boot = machine.shell(FILES), machine.shell(BOOT_ID)

    predicted = machine.changes("--check", "--diff")
    assert (machine.shell(FILES), machine.shell(BOOT_ID)) == (files, first_boot)
    assert predicted[-1].startswith("reboot, because nouveau holds GPU 0000:41:00.0")

    run = machine.play()
    assert run.changes["d1"] == predicted
    assert machine.shell(BOOT_ID) != first_boot
    assert [gpu["address"] for gpu in machine.driver(run)["gpus"]] == ["0000:41:00.0", "0000:61:00.0"]
    assert "Open Kernel Module" in machine.shell("cat /proc/driver/nvidia/version")
    assert machine.shell(PERSISTENCE).split() == ["Enabled"] * 2
    machine.shell("test -c /dev/nvidiactl -a -c /dev/nvidia-uvm")
    assert '"nvidia-"' in machine.shell("apt-config dump Unattended-Upgrade::Package-Blacklist")
    assert "W:" not in machine.shell("apt-get update 2>&1")
    assert machine.play().recap["d1"]["changed"] == 0


def test_without_consent_it_stops_and_a_reboot_in_vain_is_not_repeated(boot):
    machine = boot("workstation")
    first_boot = machine.shell(BOOT_ID)

    failure = machine.failure("-e", "gpufleet_allow_reboot=false")
    assert failure["reboot_required"] is True
    assert "a rerun continues" in failure["msg"]
    assert machine.shell(BOOT_ID) == first_boot

    machine.shell("truncate --size 0 /boot/initrd.img-*")
    machine.lab.reboot("d1")
    second_boot = machine.shell(BOOT_ID)
    assert "It is not rebooted again" in machine.failure()["msg"]
    assert machine.shell(BOOT_ID) == second_boot

    machine.shell("update-initramfs -u")
    machine.lab.reboot("d1")
    assert machine.changes() == []


def test_a_second_run_repairs_files_units_packages_and_modules(a100):
    a100.shell(f"{APT} remove nvidia-smi nvidia-open-kernel-dkms nvidia-container-toolkit-base")
    a100.shell("echo >> /etc/modprobe.d/gpufleet-nouveau.conf; systemctl stop nvidia-persistenced")

    changes = a100.changes()

    assert "install nvidia-open-kernel-dkms, nvidia-smi" in changes
    assert "write /etc/modprobe.d/gpufleet-nouveau.conf" in changes
    assert a100.shell("systemctl is-active nvidia-persistenced") == "active"
    assert a100.shell(PERSISTENCE).split() == ["Enabled"] * 4

    a100.shell(
        "dkms remove nvidia-current-open/550.163.01 -k $(uname -r); dkms add nvidia-current-open/550.163.01; true"
    )
    a100.shell("systemctl stop gpufleet-nvidia")
    assert [change.split()[0] for change in a100.changes()] == ["build", "start"]
    assert a100.changes() == []


def test_lost_and_hung_cards_are_named(a100):
    a100.shell("lab-card lose 0000:47:00.0; lab-card hang 0000:c1:00.0")
    try:
        failure = a100.failure(nvidia_driver_timeout=3)
    finally:
        a100.shell("lab-card restore 0000:47:00.0; lab-card unhang 0000:c1:00.0")

    assert failure["changes"] == []
    assert failure["msg"].startswith("2 of 4 cards answer")
    lost, hung = (line for line in failure["msg"].splitlines() if line.startswith("- "))
    assert "0000:47:00.0" in lost and "GPU is lost" in lost
    assert "0000:c1:00.0" in hung and "no answer within 3 seconds" in hung


def test_newer_libraries_need_a_reboot_and_nothing_else(a100):
    a100.shell("lab-card stale-module 550.90.07")
    first_boot = a100.shell(BOOT_ID)

    failure = a100.failure(nvidia_driver_allow_reboot=False)
    assert (failure["reboot_required"], failure["changes"]) == (True, [])
    assert "550.163.01" in failure["msg"] and "550.90.07" in failure["msg"]
    assert a100.shell(BOOT_ID) == first_boot

    assert [change.partition(",")[0] for change in a100.changes()] == ["reboot"]
    assert a100.shell(PERSISTENCE).split() == ["Enabled"] * 4


def test_secure_boot_stops_the_install_until_the_advice_is_followed(boot):
    machine = boot("secureboot")
    files = machine.shell(FILES)

    (problem,) = machine.failure()["problems"]
    assert problem["code"] == "secure_boot"
    assert machine.shell(FILES) == files

    machine.shell(f"{APT} update && {APT} install dkms mokutil")
    for command in problem["fix"].split("`")[1::2]:
        machine.shell(command, input="password\npassword\n")
    assert [found["code"] for found in machine.failure()["problems"]] == ["secure_boot"]
    machine.shell("lab-card enrol")
    machine.lab.reboot("d1")
    assert len(machine.driver(machine.play())["gpus"]) == 1


def test_blackwell_gets_open_modules_from_nvidia(boot):
    machine = boot("blackwell")
    files = machine.shell(FILES)

    assert "0000:41:00.0 (10de:2b85" in machine.failure(nvidia_driver_flavor="proprietary")["msg"]
    assert "Put the value in quotes" in machine.failure(nvidia_driver_branch=570.10)["msg"]
    assert machine.shell(FILES) == files

    driver = machine.driver(machine.play())["driver"]
    assert (driver["source"], driver["flavor"], driver["branch"]) == ("nvidia", "open", 620)
    assert "Open Kernel Module" in machine.shell("cat /proc/driver/nvidia/version")
    assert "W:" not in machine.shell("apt-get update 2>&1")


def test_fabric_manager_has_the_drivers_version(boot):
    machine = boot("hgx")
    predicted = machine.changes("--check", nvidia_driver_branch=595)

    assert machine.changes(nvidia_driver_branch=595) == predicted

    loaded = machine.shell("cat /sys/module/nvidia/version")
    assert loaded.startswith("595.")
    assert machine.shell("dpkg-query --show --showformat='${Version}' nvidia-fabricmanager") == f"{loaded}-1"
    machine.lab.reboot("d1")
    run = machine.play()
    assert run.changes["d1"] == ["record the nvidia_driver settings"]
    assert machine.driver(run)["driver"]["version"] == loaded
    assert machine.shell("systemctl is-active nvidia-fabricmanager") == "active"


def test_pascal_gets_the_proprietary_modules_and_needs_no_iommu(boot):
    machine = boot("pascal")

    run = machine.play()

    assert machine.driver(run)["driver"]["flavor"] == "proprietary"
    assert "No IOMMU is active" in run.output


def test_the_owners_old_toolkit_is_refused_or_with_consent_upgraded(a100):
    packages = (
        "nvidia-container-toolkit-base",
        "nvidia-container-toolkit",
        "libnvidia-container-tools",
        "libnvidia-container1",
    )
    a100.shell(f"{APT} install --allow-downgrades {' '.join(f'{name}=1.14.5-1' for name in packages)}")
    a100.shell(f"python3 -c '{DISOWN}' /var/lib/gpufleet/manifest.json {packages[0]}")
    assert "invalid device node" in a100.shell("! nvidia-ctk system create-device-nodes --control-devices 2>&1")
    files = a100.shell(FILES)

    assert [problem["code"] for problem in a100.failure()["problems"]] == ["unsafe_toolkit"]
    assert a100.shell(FILES) == files

    a100.play(nvidia_driver_allow_toolkit_upgrade=True)
    assert a100.shell(f"dpkg-query -W -f '${{Version}} ' {' '.join(packages)}").split() == ["1.20.0-1"] * 4
    assert a100.changes() == []


def test_the_owners_driver_and_toolkit_settings_are_kept(boot):
    machine = boot("a100")
    machine.shell(f"{ALL_COMPONENTS} && {APT} update")
    machine.shell(f"{APT} install linux-headers-$(dpkg --print-architecture) nvidia-kernel-dkms nvidia-smi")
    machine.shell("mkdir /etc/nvidia-container-runtime; echo '# mine' > /etc/nvidia-container-runtime/config.toml")

    run = machine.play(nvidia_driver_flavor="open")

    assert machine.driver(run)["driver"]["source"] == "kept"
    assert [change for change in run.changes["d1"] if change.startswith("install")] == [
        "install nvidia-container-toolkit-base=1.20.0"
    ]
    assert "Open" not in machine.shell("cat /proc/driver/nvidia/version")
    assert machine.shell("cat /etc/nvidia-container-runtime/config.toml") == "# mine"
    again = machine.play(nvidia_driver_flavor="open")
    assert again.changes["d1"] == []
    assert "is installed and stays" in " ".join(again.output.split())

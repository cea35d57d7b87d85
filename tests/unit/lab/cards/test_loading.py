"""What stands between a package and a working card, on a synthetic host in a folder."""

import shutil

import pytest

from lab.guest.cards import boot, modules
from lab.guest.cards.commands.dkms import dkms
from lab.guest.cards.commands.kmod import modprobe, rmmod
from lab.guest.cards.commands.mokutil import mokutil
from lab.guest.cards.machine import Machine
from lab.guest.cards.mok import Keys
from lab.guest.cards.shape import SHAPES
from lab.standins.nvidia import parts
from lab.system import write

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="DKMS makes its key with openssl")


@pytest.fixture
def host(tmp_path):
    def make(shape, version="595.45.04", open_modules=True, headers=True):
        write(tmp_path / "etc/lab/shape.json", (SHAPES / f"{shape}.json").read_bytes())
        write(tmp_path / "etc/hostname", "synthetic\n")
        machine = Machine(tmp_path)
        boot.power_on(machine)
        for name, text in parts.dkms_source("nvidia", version, open_modules).items():
            write(tmp_path / name, text)
        if headers:
            (machine.modules_folder / "build").mkdir()
        dkms(machine, ["install", f"nvidia/{version}"])
        return machine

    return make


def reboot(machine):
    shutil.rmtree(machine.root / "run")
    boot.power_on(machine)


def test_a_module_needs_headers(host, capsys):
    machine = host("a100", headers=False)
    assert modprobe(machine, ["nvidia"]) == 1
    assert "Module nvidia not found" in capsys.readouterr().err
    (machine.modules_folder / "build").mkdir()
    assert dkms(machine, ["autoinstall"]) == 0
    assert modprobe(machine, ["nvidia"]) == 0
    assert len(machine.state.offered()) == 4


def test_nouveau_goes_only_after_a_blacklist_a_new_initramfs_and_a_reboot(host, capsys):
    machine = host("workstation")
    write(machine.root / "etc/modprobe.d/off.conf", "blacklist nouveau\n")
    reboot(machine)
    assert rmmod(machine, ["nouveau"]) == 1
    modules.initramfs(machine).write_text(modules.config_text(machine))
    assert modprobe(machine, ["nvidia"]) == 1
    assert "No such device" in capsys.readouterr().err
    reboot(machine)
    assert modprobe(machine, ["nvidia"]) == 0


@pytest.mark.parametrize(
    ("version", "open_modules", "status"), [("550.163.01", False, 0), ("550.163.01", True, 1), ("595.45.04", False, 1)]
)
def test_pascal_needs_an_old_proprietary_module(host, version, open_modules, status):
    assert modprobe(host("pascal", version, open_modules), ["nvidia"]) == status


@pytest.mark.parametrize("attended", [True, False])
def test_secure_boot_needs_a_key_confirmed_at_the_console(host, capsys, attended):
    machine = host("secureboot")
    certificate = machine.root / "var/lib/dkms/mok.pub"
    assert mokutil(machine, ["--import", str(certificate), "--root-pw"]) == 0
    if attended:
        Keys(machine).attend_next_boot()
    assert modprobe(machine, ["nvidia"]) == 1
    assert "Key was rejected by service" in capsys.readouterr().err
    reboot(machine)
    assert modprobe(machine, ["nvidia"]) == (0 if attended else 1)
    trusted = (machine.memory / "sys/firmware/efi/mok-variables/MokListRT").read_bytes()
    assert (certificate.read_bytes() in trusted) == attended


def test_a_module_in_use_stays_and_an_unloaded_one_leaves_no_trace(host):
    machine = host("hgx")
    assert modprobe(machine, ["nvidia-uvm"]) == 0
    assert rmmod(machine, ["nvidia"]) == 1
    assert rmmod(machine, ["nvidia_uvm", "nvidia"]) == 0
    assert (machine.state.version, machine.state.offered()) == (None, [])
    assert not list(machine.memory.rglob("nvidia*"))
    assert modprobe(machine, ["nvidia"]) == 0

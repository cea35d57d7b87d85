"""One machine's life on a real kernel, from no IOMMU to an uninstall. The tests run in order."""

from lab.qemu.guest import CARD, NAME, SATA, SHARING_CARD
from lab.qemu.image import OPTIONS

DEVICES = "/sys/bus/pci/devices"
OWN_DRIVERS = ["bochs-drm", "snd_hda_intel", "xhci_hcd", ""]
CONSENT = {"gpufleet_allow_kernel_args": True, "gpufleet_allow_reboot": True, "iommu_check_reboot_timeout": 1800}
BOOT_FILES = "cd /etc/default && sha256sum grub grub.d/*"


def drivers(guest, *addresses):
    script = f'for a in {" ".join(addresses)}; do link=$(readlink {DEVICES}/$a/driver); echo "${{link##*/}}"; done'
    return guest.run(script).stdout.splitlines()


def overrides(guest, *addresses):
    return set(guest.run(f"cd {DEVICES} && cat {' '.join(f'{a}/driver_override' for a in addresses)}").stdout.split())


def switch(play, mode, address, ok=True, allow_display=True):
    """The emulated cards always report a monitor."""
    settings = {"vfio_mode_state": mode, "vfio_mode_gpus": [address], "vfio_mode_allow_other_devices": True}
    return play("gpu_mode", ok=ok, vfio_mode_allow_display=allow_display, **settings)


def test_the_iommu_is_turned_on_through_grub_and_a_reboot(guest, play):
    guest.run("mkdir -p /etc/default/grub.d")
    guest.run("cat >/etc/default/grub.d/provider.cfg", input='GRUB_CMDLINE_LINUX_DEFAULT="quiet consoleblank=0"\n')
    guest.run(f"({BOOT_FILES}) >/root/before")
    assert guest.run("ls /sys/kernel/iommu_groups").stdout == ""

    done = play(role="iommu_check", **CONSENT)

    assert [result["enabled"] for result in done.results[NAME] if "enabled" in result] == [False, True]
    options = guest.run("cat /proc/cmdline").stdout.split()
    assert options[3:] == [*OPTIONS.split(), "intel_iommu=on", "iommu=pt", "quiet", "consoleblank=0"]
    assert play(role="iommu_check", **CONSENT).recap[NAME]["changed"] == 0


def test_a_shared_group_is_refused_before_any_write(guest, play):
    (problem,) = switch(play, "vfio", SHARING_CARD, ok=False).problems(NAME)

    assert problem["code"] == "iommu_group_shared" and SATA in problem["message"]
    assert drivers(guest, SHARING_CARD, SATA) == ["bochs-drm", "ahci"]
    assert overrides(guest, SHARING_CARD, SATA) == {"(null)"}


def test_every_function_goes_to_vfio_and_stays_over_a_reboot_and_comes_back(guest, play):
    assert "display" in switch(play, "vfio", CARD[0], ok=False, allow_display=False).problems(NAME)[0]["message"]
    assert drivers(guest, *CARD) == OWN_DRIVERS

    switch(play, "vfio", CARD[0])
    assert drivers(guest, *CARD) == ["vfio-pci"] * 4

    guest.reboot()
    assert drivers(guest, *CARD) == ["vfio-pci"] * 4
    guest.run(f"test -c /dev/vfio/$(basename $(readlink {DEVICES}/{CARD[0]}/iommu_group))")
    # V3: this one has the same PCI id.
    assert drivers(guest, SHARING_CARD) == ["bochs-drm"]

    switch(play, "nvidia", CARD[0])
    assert drivers(guest, *CARD) == OWN_DRIVERS and overrides(guest, *CARD) == {"(null)"}


def test_a_process_that_holds_the_group_is_named(guest, play):
    switch(play, "vfio", CARD[0])
    group = f"/dev/vfio/$(basename $(readlink {DEVICES}/{CARD[0]}/iommu_group))"
    pid = guest.run(f"exec 3<>{group}; sleep 3600 </dev/null >/dev/null 2>&1 & echo $!").stdout.strip()
    try:
        (problem,) = switch(play, "nvidia", CARD[0], ok=False).problems(NAME)
    finally:
        guest.run(f"kill {pid}")

    assert pid in problem["message"] and "sleep" in problem["message"]
    assert drivers(guest, *CARD) == ["vfio-pci"] * 4


def test_uninstall_gives_the_card_back_and_takes_out_only_our_options(guest, play):
    play("uninstall")

    assert drivers(guest, *CARD) == OWN_DRIVERS and overrides(guest, *CARD) == {"(null)"}
    assert guest.run(BOOT_FILES).stdout == guest.run("cat /root/before").stdout
    entry = guest.run("grep -m1 -E '^\\s*linux\\s' /boot/grub/grub.cfg").stdout.split()
    assert entry[4:] == [*OPTIONS.split(), "quiet", "consoleblank=0"]

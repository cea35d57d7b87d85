"""Debian's real driver packages and the real DKMS, in a lab host. Only the cards and the toolkit are stand-ins."""

import os
import re

import pytest

from lab.aptrepo import architecture
from lab.control import Lab
from lab.playbook import run_playbook
from lab.standins.nvidia.debian import BASE_TOOLS

HOST = "real-driver"
CAP_SYS_MODULE = 1 << 16
PLAYBOOK = "[{hosts: all, become: true, gather_facts: false, roles: [gpufleet.core.nvidia_driver]}]"
SOURCES = """\
Types: deb
URIs: http://10.77.0.1/debian-upstream
Suites: trixie
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
"""


@pytest.fixture
def lab():
    lab = Lab()
    lab.up([f"{HOST}=a100"])
    yield lab
    lab.down([HOST])


def test_dkms_builds_debians_real_module(lab, tmp_path):
    def shell(command, **options):
        return lab.run(HOST, command, **options).stdout

    # The host shares this machine's kernel. No process can regain what the first one's bounding set lacks.
    assert not int(re.search(r"CapBnd:\s*(\w+)", shell("cat /proc/1/status"))[1], 16) & CAP_SYS_MODULE

    stand_ins = " ".join(f"/{path}" for files in BASE_TOOLS.values() for path in files)
    shell(f"rm -r {stand_ins} /boot/initrd.img-* /lib/modules/$(uname -r) /etc/apt/sources.list.d/*")
    shell("cat > /etc/apt/sources.list.d/debian.sources", input=SOURCES)
    playbook = tmp_path / "driver.yml"
    playbook.write_text(PLAYBOOK)

    def kernels(series):
        names = shell(f"apt-get update -qq && apt-cache pkgnames linux-headers-{series} | sort -V", timeout=600)
        plain = rf"^linux-headers-([0-9.-]+(?:\+deb13)?-{architecture()})$"
        return [name for name in re.findall(plain, names, re.MULTILINE) if name != os.uname().release]

    def play():
        variables = {"nvidia_driver_source": "distribution", "nvidia_driver_kernel": kernel}
        return run_playbook(playbook, lab.inventory([HOST]), extra_vars=variables)

    kernel = kernels("6.12.")[-1]
    first = play()
    if "does not build for kernel" in first.output:
        # Until Debian 13 mends its driver, only Debian 12 has headers that it builds against.
        print(first.results[HOST][-1]["msg"])
        assert shell("dpkg --audit; ls /var/lib/dkms", check=False) == ""
        shell("apt-get purge --yes 'linux-headers-*' 'linux-image-*'", timeout=600)
        shell("cat > /etc/apt/sources.list.d/older.sources", input=SOURCES.replace("trixie", "bookworm"))
        kernel = kernels("6.1.")[0]
        shell(f"apt-get install --yes --no-install-recommends linux-image-{kernel}", timeout=1200)
        first = play()

    assert first.code != 0
    assert "No card answers" in first.output, first.output
    assert f"The modules were built for kernel {kernel}" in first.output, first.output
    version = shell("dpkg-query --show --showformat='${Version}' nvidia-open-kernel-dkms").partition("-")[0]
    status = shell("dkms status")
    assert re.search(rf"nvidia-current-open/{re.escape(version)}, {re.escape(kernel)}, \w+: installed", status)
    for module in ("nvidia-current-open", "nvidia-current-open-uvm", "nvidia-current-open-modeset"):
        details = shell(f"modinfo -k {kernel} {module}")
        assert re.search(rf"^version:\s+{re.escape(version)}$", details, re.MULTILINE)
        assert re.search(rf"^vermagic:\s+{re.escape(kernel)} ", details, re.MULTILINE)
    assert "gpufleet-nouveau.conf" in shell(f"lsinitramfs /boot/initrd.img-{kernel}", timeout=600)
    assert "couldn't communicate with the NVIDIA driver" in shell("nvidia-smi", check=False)
    assert not re.search(r"^[WE]:", shell("apt-get update 2>&1", timeout=600), re.MULTILINE)

    second = play()

    assert second.changes[HOST] == ["load the kernel modules"]
    print(first.changes[HOST], status, second.output, sep="\n")

"""A guest like Debian's cloud image, with real cloud-init and sshd, and without what only slows an emulated boot."""

import shutil
from pathlib import Path

from lab import aptrepo, mirror, paths, rootfs, www
from lab.first_boot import KEYRING
from lab.guest.cards import launch
from lab.standins.nvidia import debian as stand_ins
from lab.system import cached, run, symlink, write
from lab.vms import booting, roots

PACKAGES = (
    *("systemd", "systemd-sysv", "libpam-systemd", "udev", "dbus", "kmod", "mount", "login", "iproute2", "procps"),
    *("openssh-server", "sudo", "curl", "rsync", "ca-certificates", "e2fsprogs", "fdisk", "cloud-guest-utils"),
    "cloud-init",
)
ARCHIVE = "vm/archive"
ROOT_MIB = 990
MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "crc32c_generic", "ext4", "isofs", "button", "evdev")
INIT = """\
until [ -b /dev/vda1 ]; do sleep 0.1; done
mount -t ext4 -o noatime,noinit_itable /dev/vda1 /root
mount -o move /dev /root/dev
exec switch_root /root /sbin/init
"""
SOURCE = f"""\
Types: deb
URIs: {mirror.URL}/{rootfs.DEFAULT.archive} {mirror.URL}/{ARCHIVE}
Suites: {rootfs.DEFAULT.suite}
Components: main
Signed-By: /{KEYRING}
"""
FILES = {
    "etc/hostname": "localhost\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/machine-id": "",
    "etc/fstab": "",
    "etc/resolv.conf": "nameserver 10.0.2.3\n",
    "etc/default/locale": "LANG=C.UTF-8\n",
    "etc/apt/sources.list.d/debian.sources": SOURCE,
    # The mirror's kmod is a stand-in, and this guest has a kernel of its own.
    "etc/apt/preferences.d/lab": "Package: kmod\nPin: release o=Debian\nPin-Priority: -1\n",
    "etc/cloud/cloud.cfg.d/90_lab.cfg": (
        "datasource_list: [NoCloud]\nnetwork: {config: disabled}\nssh_genkeytypes: [ed25519]\nlocale: false\n"
        "apt: {preserve_sources_list: true}\nmanage_etc_hosts: true\n"
    ),
    "etc/systemd/network/pod.network": (
        "[Match]\nType=ether\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n"
    ),
    "etc/systemd/system.conf.d/lab.conf": "[Manager]\nDefaultTimeoutStartSec=900\nDefaultDeviceTimeoutSec=900\n",
    "etc/ssh/sshd_config.d/lab.conf": "PerSourcePenalties no\n",
}
MASKED = (
    *("apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "fstrim.timer", "e2scrub_all.timer"),
    *("e2scrub_reap.service", "ldconfig.service", "systemd-firstboot.service", "sshd-keygen.service", "user@.service"),
    *(
        "getty@.service",
        "getty-static.service",
        "systemd-hwdb-update.service",
        "systemd-journal-catalog-update.service",
    ),
    *("systemd-sysusers.service", "systemd-binfmt.service", "systemd-pstore.service", "modprobe@.service"),
    *("dev-hugepages.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount", "sys-kernel-config.mount"),
    *("sys-fs-fuse-connections.mount", "systemd-journal-flush.service", "systemd-networkd-persistent-storage.service"),
)
# They run at the boot, and again at each `daemon-reload`.
KEPT_GENERATORS = ("cloud-init-generator", "systemd-getty-generator", "systemd-fstab-generator")


def ensure() -> Path:
    """The folder of disk.qcow2."""
    tree = roots.installed(PACKAGES)
    # What the stand-ins of the driver's packages run.
    tools = [paths.SOURCE / "__init__.py", paths.SOURCE / "guest/__init__.py"]
    tools += sorted(Path(launch.__file__).parent.rglob("*.py"))
    sources = [path.read_bytes() for path in (Path(__file__), Path(booting.__file__), *tools)]
    recipe = (tree, booting.parts(), aptrepo.key().fingerprint, sources)
    return cached("vm-debian", recipe, lambda folder: _build(tree, tools, folder))


def headers() -> Path:
    """An archive with stand-ins for the headers of the guest's kernel. The lab's own has those of this machine's."""
    packages = stand_ins.headers(booting.release(), "cloud-amd64", stand_ins.EDITIONS[rootfs.DEFAULT.number])

    def build(folder: Path) -> None:
        debs = [aptrepo.build(package, folder / "pool/main") for package in packages]
        aptrepo.publish(debs, folder, suite=rootfs.DEFAULT.suite, components=www.COMPONENTS)

    return cached("vm-headers", (packages, aptrepo.key().fingerprint), build)


def _build(tree: Path, tools: list[Path], folder: Path) -> None:
    root, modules = roots.copy(tree, folder / "root"), f"usr/lib/modules/{booting.release()}"
    (root / modules).parent.mkdir(exist_ok=True)
    roots.copy(booting.parts() / modules, root / modules)
    run("chroot", root, "depmod", booting.release())
    for path in (root / "etc/apt/sources.list", *root.glob("etc/ssh/ssh_host_*")):
        path.unlink()
    for path in root.glob("usr/lib/systemd/system-generators/*"):
        if path.name not in KEPT_GENERATORS:
            path.unlink()
    for name, text in FILES.items():
        write(root / name, text)
    write(root / KEYRING, aptrepo.key().binary)
    write(root / "usr/sbin/update-initramfs", launch.script("update_initramfs"), 0o755)
    for path in tools:
        write(root / "opt/lab" / path.relative_to(paths.CHECKOUT), path.read_bytes())
    run("chroot", root, "python3", "-m", "compileall", "-q", "/opt/lab")
    for unit in MASKED:
        symlink(root / "etc/systemd/system" / unit, "/dev/null")
    run("chroot", root, "systemctl", "--root=/", "enable", "systemd-networkd.service")
    booting.disk(folder, MODULES, INIT, root, ROOT_MIB)
    shutil.rmtree(root)

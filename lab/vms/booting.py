"""A disk that UEFI boots into Debian's cloud kernel. Making one needs neither a loop device nor a mount."""

import lzma
import shutil
from collections.abc import Sequence
from pathlib import Path

from lab.system import run, symlink, write
from lab.vms import roots

PACKAGES = ("systemd-boot-efi", "busybox-static", "kmod", "liblzma5", "linux-image-cloud-amd64")
# Under emulation, each of the checks that these turn off costs a good part of a second.
OPTIONS = "console=ttyS0 quiet mitigations=off cryptomgr.notests no_timer_check tsc=reliable init_on_alloc=0 audit=0"
MIB = 1 << 20
ESP_MIB = 31
START = "#!/bin/sh\nmount -t devtmpfs dev /dev\nexec </dev/console >/dev/console 2>&1\n"


def parts() -> Path:
    return roots.unpacked(PACKAGES)


def release() -> str:
    """The kernel's, as `uname -r` has it."""
    return next(parts().glob("usr/lib/modules/*")).name


def disk(folder: Path, modules: Sequence[str], init: str, root: Path | None = None, root_mib: int = 0) -> None:
    """Write folder/disk.qcow2. Busybox loads the modules and runs `init`. As in a cloud image, the root comes last."""
    esp, raw, work = folder / "esp", folder / "disk.raw", folder / "work"
    files = work / "files"
    write(files / "EFI/BOOT/BOOTX64.EFI", (parts() / "usr/lib/systemd/boot/efi/systemd-bootx64.efi").read_bytes())
    write(files / "loader/entries/lab.conf", f"linux /vmlinuz\ninitrd /initrd\noptions {OPTIONS}\n")
    shutil.copy(parts() / f"boot/vmlinuz-{release()}", files / "vmlinuz")
    _initrd(work, modules, init).rename(files / "initrd")
    run("mformat", "-i", esp, "-C", "-T", str(ESP_MIB * MIB // 512), "-h", "64", "-s", "32", "::")
    run("mcopy", "-i", esp, "-s", *files.iterdir(), "::")
    with raw.open("wb") as file:
        file.seek(MIB)
        file.write(esp.read_bytes())
        file.truncate((1 + ESP_MIB + root_mib + 1) * MIB)
    table = f"label: gpt\n{raw}15: start=1MiB, size={ESP_MIB}MiB, type=uefi\n"
    if root:
        table += f"{raw}1: start={1 + ESP_MIB}MiB, size={root_mib}MiB, type=linux\n"
        layout = f"offset={(1 + ESP_MIB) * MIB},nodiscard,lazy_journal_init=1"
        run("mke2fs", "-qF", "-t", "ext4", "-b", "4096", "-E", layout, "-d", root, raw, f"{root_mib}M")
    run("sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", raw, input=table)
    run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, folder / "disk.qcow2")
    run("rm", "-r", "--", esp, raw, work)


def _initrd(work: Path, modules: Sequence[str], init: str) -> Path:
    kernel, tree = roots.copy(parts(), work / "kernel"), work / "initrd"
    run("chroot", kernel, "depmod", release())
    needed = run("chroot", kernel, "modprobe", "-S", release(), "--show-depends", "--all", *modules).splitlines()
    loading = ""
    for name in dict.fromkeys(line.split()[1] for line in needed if line.startswith("insmod")):
        write(tree / Path(name).stem, lzma.decompress((kernel / name.lstrip("/")).read_bytes()))
        loading += f"insmod /{Path(name).stem}\n"
    write(tree / "bin/busybox", (kernel / "usr/bin/busybox").read_bytes(), 0o755)
    for name in set(run(tree / "bin/busybox", "--list").split()) - {"busybox"}:
        symlink(tree / "bin" / name, "busybox")
    write(tree / "init", START + loading + init, 0o755)
    for name in ("dev", "proc", "sys", "root"):
        (tree / name).mkdir()
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    run(tree / "bin/busybox", "cpio", "-o", "-H", "newc", "-F", work / "cpio", input=names, cwd=tree)
    return work / "cpio"

"""Boot loaders on a synthetic host. The shell is real. grub-mkconfig and grubby are hand-made models."""

import os
import re
import subprocess

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.boot import kernel_args
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Result

MKCONFIG = """set -e
if test -f "$1/etc/default/grub"; then . "$1/etc/default/grub"; fi
for x in "$1"/etc/default/grub.d/*.cfg; do if [ -e "$x" ]; then . "$x"; fi; done
printf 'menuentry Linux {\\n\\tlinux\\t/vmlinuz root=/dev/vda ro %s %s\\n}\\n' "$GRUB_CMDLINE_LINUX" "$GRUB_CMDLINE_LINUX_DEFAULT" >"$1$2"
"""  # fmt: skip  # noqa: E501


def shell(argv):
    done = subprocess.run(argv, capture_output=True, text=True, env={"PATH": os.defpath})
    return Result(done.returncode, done.stdout, done.stderr)


class Machine:
    def __init__(self, host):
        self.host = host
        host.on("sh -c", shell)

    def with_grub(self, files):
        host = self.host
        host.put("/usr/sbin/grub-mkconfig", "for x in ${sysconfdir}/default/grub.d/*.cfg", 0o755)
        host.on("grub-mkconfig -o", lambda argv: shell(["sh", "-c", MKCONFIG, "sh", str(host.root), argv[2]]))
        for path, text in {"/boot/grub/grub.cfg": "", **files}.items():
            host.put(path, text, 0o600)
        host.run("grub-mkconfig", "-o", "/boot/grub/grub.cfg")

    def with_grubby(self, defaults, *entries):
        self.host.put("/usr/sbin/grubby", mode=0o755)
        self.host.put("/etc/default/grub", defaults)
        for number, options in enumerate(entries):
            self.host.put(f"/boot/loader/entries/{number}.conf", f"linux /vmlinuz-{number}\noptions {options}\n")
        self.host.on("grubby", self._grubby)

    @property
    def line(self):
        """The options in GRUB's menu."""
        return self.host.read("/boot/grub/grub.cfg").splitlines()[1].split()[4:]

    @property
    def entries(self):
        files = sorted(self.host.path("/boot/loader/entries").iterdir())
        return {f"/boot/vmlinuz-{file.stem}": file.read_text().split("options")[1].strip() for file in files}

    def files(self):
        found = (path for top in ("etc", "boot") for path in (self.host.root / top).rglob("*"))
        return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in found}

    def run(self, options=None, state="present", check_mode=False):
        plan = self.host.plan(check_mode)
        kernel_args.plan_module(plan, {"options": options, "state": state})
        if not check_mode:
            plan.apply()
        return plan

    def _grubby(self, argv):
        """Adding an option drops any of the same name, spaces are tidied, and ALL also reaches two files in /etc."""
        flags = dict(word.removeprefix("--").partition("=")[::2] for word in argv[1:])
        if "info" in flags:
            return "".join(f'kernel="{kernel}"\nargs="{options}"\n' for kernel, options in self.entries.items())
        add, remove = flags.get("args", "").split(), flags.get("remove-args", "").split()
        dropped = [word.partition("=")[0] for word in add]

        def edit(text):
            return " ".join([w for w in text.split() if w not in remove and w.partition("=")[0] not in dropped] + add)

        for kernel, options in self.entries.items():
            if flags["update-kernel"] in ("ALL", kernel):
                number = kernel.rpartition("-")[2]
                self.host.put(
                    f"/boot/loader/entries/{number}.conf", f"linux /vmlinuz-{number}\noptions {edit(options)}\n"
                )
        if flags["update-kernel"] == "ALL":
            line = self.host.read("/etc/kernel/cmdline") or next(iter(self.entries.values()))
            self.host.put("/etc/kernel/cmdline", f"{edit(line)}\n")
        if flags["update-kernel"] == "ALL" and "no-etc-grub-update" not in flags:
            text = self.host.path("/etc/default/grub").read_text()
            pattern = r"""(?m)^(GRUB_CMDLINE_LINUX)=["'](.+)["'].*"""
            self.host.put("/etc/default/grub", re.sub(pattern, lambda found: f'{found[1]}="{edit(found[2])}"', text))
        return ""


@pytest.fixture
def machine(host):
    host.path("/etc/kernel").mkdir(parents=True)
    return Machine(host)


@pytest.fixture
def machines(host, tmp_path):
    """Makes a fresh one at each call."""
    count = iter(range(10_000))

    def make():
        root = tmp_path / str(next(count))
        (root / "etc/kernel").mkdir(parents=True)
        return Machine(type(host)(root))

    return make

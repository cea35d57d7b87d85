"""A synthetic machine: a folder, with systemd and the mount table played by dictionaries."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.component import UninstallOptions
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Result
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.uninstall import plan_uninstall


class Machine:
    def __init__(self, host):
        self.host = host
        self.enabled, self.active, self.mounts = set(), set(), []
        host.put("/etc/os-release", "ID=debian\nVERSION_ID=13\n")
        for folder in ("/var/lib", "/var/log", "/usr/local/bin", "/etc/systemd/system", "/opt", "/run"):
            host.path(folder).mkdir(parents=True, exist_ok=True)
        self.mount()
        host.on("systemctl", self._systemctl)
        host.on("umount", self._umount)

    def mount(self, *points):
        self.mounts += points
        rows = [f"{n} 1 0:{n} / {point.replace(' ', chr(92) + '040')} rw" for n, point in enumerate(self.mounts, 2)]
        self.host.put("/proc/self/mountinfo", "\n".join(["1 0 8:1 / / rw", *rows]) + "\n")

    def change(self, role, build):
        plan = Plan(self.host, Manifest(self.host, role))
        build(plan)
        plan.apply()
        return plan

    def uninstall(self, **options):
        return self.change("uninstall", lambda plan: plan_uninstall(plan, UninstallOptions(**options)))

    def preview(self, **options):
        plan = self.host.plan(check_mode=True)
        plan_uninstall(plan, UninstallOptions(**options))
        return plan

    def state(self):
        def content(path):
            return path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()

        root = self.host.root
        files = {str(path.relative_to(root)): (path.lstat().st_mode, content(path)) for path in root.rglob("*")}
        return {**files, "enabled": set(self.enabled), "active": set(self.active)}

    def _umount(self, argv):
        self.mounts.remove(argv[-1])
        self.mount()

    def _systemctl(self, argv):
        verb, unit = argv[1], argv[-1]
        if verb == "show":
            known = self.host.exists(f"/etc/systemd/system/{unit}")
            return (
                f"LoadState={'loaded' if known else 'not-found'}\n"
                f"UnitFileState={'enabled' if unit in self.enabled else 'disabled'}\n"
                f"ActiveState={'active' if unit in self.active else 'inactive'}\n"
            )
        actions = {
            "enable": self.enabled.add,
            "disable": self.enabled.discard,
            "restart": self.active.add,
            "stop": self.active.discard,
        }
        actions.get(verb, lambda _: None)(unit)
        return Result(0)


@pytest.fixture
def machine(host):
    return Machine(host)


@pytest.fixture
def before(machine):
    machine.host.put("/etc/theirs.conf", "theirs", 0o640)
    machine.host.put("/etc/systemd/system/theirs.service", "theirs")
    machine.enabled.add("theirs.service")
    return machine.state()

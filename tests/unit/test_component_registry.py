"""A made-up component, added to the registry and nowhere else. tests/slow does the same on a lab host."""

import json
from importlib import import_module

import pytest
import yaml
from ansible.module_utils.testing import patch_module_args
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Problem
from ansible_collections.gpufleet.core.plugins.module_utils.glue import host_module
from ansible_collections.gpufleet.core.plugins.module_utils.host.components import registry
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.component import Component
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.diagnosis import Facts, judge
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle import doctor
from ansible_collections.gpufleet.core.plugins.modules import restore, uninstall

from gpufleet.api.results import HostStatus
from lab.made_up import node
from tests.paths import ROOT
from tests.unit.api.test_drift import drift
from tests.unit.host.lifecycle.uninstall.conftest import Machine

CONFIG, UNIT, LAMP = "/etc/beacon.conf", "beacon.service", "/var/log/lamp"
INSTALL = [f"write {CONFIG}", f"write /etc/systemd/system/{UNIT}", f"enable {UNIT}", f"start {UNIT}"]


def beacon(facts):
    dark = [] if facts.host.read(CONFIG) == "shine" else [Problem("dark", "The beacon is dark.", "Run site.")]
    return judge("It shines.", dark + facts.stopped(UNIT))


class Beacon(Component):
    name = "beacon"
    planned_with = "gpu_backend"

    def plan(self, plan, options):
        plan.file(CONFIG, "shine", triggers=[UNIT])
        plan.unit(UNIT, "[Service]")

    def checks(self):
        return (beacon,)

    def faults(self, node):
        return [Problem("beacon_held", "It is held.", "Resume it.")] if node["holds"] else []

    def plan_removal(self, plan, removal):
        if plan.host.exists(LAMP):
            plan.add("put out the lamp", plan.host.path(LAMP).unlink)


@pytest.fixture
def machine(host, monkeypatch):
    monkeypatch.setattr(registry, "COMPONENTS", (*registry.COMPONENTS, Beacon()))
    for module in (host_module, uninstall):
        monkeypatch.setattr(module, "Host", lambda: host)
    monkeypatch.setattr("syslog.syslog", lambda *_: None)
    monkeypatch.setattr("os.umask", lambda _: 0o022)
    for path in ("/run/systemd/system", "/etc/hostname"):
        host.put(path, "gpu-1")
    host.put("/run/gpufleet.lock", mode=0o600)
    return Machine(host)


@pytest.fixture
def call(capsys):
    """The changes that a module reports."""

    def run(name, check=False, **options):
        module = import_module(f"ansible_collections.gpufleet.core.plugins.modules.{name}")
        with patch_module_args({**options, "_ansible_check_mode": check}), pytest.raises(SystemExit):
            module.main()
        result = json.loads(capsys.readouterr().out)
        assert not result.get("failed"), result
        return result["changes"]

    return run


@pytest.fixture
def install(machine, call):
    return lambda check=False: call("gpu_backend", check, backend="guardian")


def diagnosis(machine):
    report = doctor.examine(Facts(machine.host, 5, root=True))
    return next(check["status"] for check in report["checks"] if check["name"] == "beacon")


def test_it_is_installed_once_and_filed_under_its_own_name(machine, install):
    before = machine.state()
    assert install(check=True) == INSTALL and machine.state() == before
    assert install() == INSTALL and machine.active == {UNIT}
    assert install(check=True) == install() == []
    assert Manifest(machine.host).role_of("paths", CONFIG) == "beacon"


def test_drift_and_the_doctor_find_an_edit_and_an_install_mends_it(machine, install):
    install()
    assert diagnosis(machine) == "ok"
    machine.host.put(CONFIG, "edited")
    changes = install(check=True)
    assert changes == [f"write {CONFIG}", f"restart {UNIT}"] and diagnosis(machine) == "failed"
    assert drift({"status": HostStatus.CHANGED, "changes": tuple(changes)}) == (False, "drifted")
    assert install() == changes and diagnosis(machine) == "ok"


def test_drift_asks_it_what_the_cluster_shows(machine):
    assert drift() == (True, "in_sync")
    assert drift(nodes=[node("gpu-1", unschedulable=True)]) == (False, "drifted", "beacon_held")


def test_uninstall_takes_it_off(machine, install, call):
    before = machine.state()
    install()
    machine.host.put(LAMP)
    changes = call("uninstall")
    assert changes[:2] == [f"stop and disable {UNIT}", "put out the lamp"]
    assert machine.state() == before


def test_restore_and_upgrade_plan_it_only_beside_the_component_that_brings_it(machine, call):
    def planned():
        plan = machine.host.plan()
        for component in registry.upgraded():
            registry.plan_upgrade(plan, component, 1)
        restored = call("restore", check=True, part="beacon", node_name="gpu-1", cluster={})
        return restored, [step.summary for step in plan.steps]

    Manifest(machine.host).set("settings", "k3s", {"node_name": "gpu-1", "options": {"first": True}})
    assert planned() == ([], [])
    Manifest(machine.host).set("settings", Beacon.planned_with, {})
    assert planned() == (INSTALL, INSTALL)


def test_the_restore_module_documents_the_parts_that_it_takes():
    documented = yaml.safe_load(restore.DOCUMENTATION)["options"]["part"]["choices"]
    assert documented == ["check", *(component.name for component in registry.restored())]


def test_some_module_installs_each_component():
    modules = "".join(file.read_text() for file in (ROOT / "plugins/modules").glob("*.py"))
    for component in registry.COMPONENTS:
        assert f'install(module, "{component.planned_with or component.name}"' in modules


def test_site_takes_the_roles_in_the_order_of_the_registry():
    (play,) = yaml.safe_load((ROOT / "playbooks/site.yml").read_text())
    included = (
        task["ansible.builtin.include_role"] for task in play["tasks"] if "ansible.builtin.include_role" in task
    )
    roles = [entry["name"].removeprefix("gpufleet.core.") for entry in included if "tasks_from" not in entry]
    names = [component.name for component in registry.COMPONENTS]
    assert [role for role in roles if role in names] == [name for name in names if name in roles] != []

"""A container toolkit with a known escape. Its programs' answers are hand-made."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.driver import install, toolkit
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.driver.survey import Survey
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import backend
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.upgrade import old_toolkit

BASE = "nvidia-container-toolkit-base"
UPGRADE = f"install {BASE}=1.20.0"


def program(host, version, path="/usr/bin/nvidia-ctk"):
    host.put(path, mode=0o755)
    host.on(f"{path} --version", f"NVIDIA Container Toolkit CLI version {version}\ncommit: 0123abc\n")


@pytest.fixture
def having(machine, host):
    def make(version, ours=False, system="debian13"):
        made = machine(system)
        made.packages[BASE] = f"{version}-1"
        made.record("nvidia", 595, "open", packages={BASE: None} if ours else {})
        program(host, version)
        return made

    return make


def toolkit_steps(plan):
    return [step.summary for step in plan.steps if step.summary.startswith("install") and "container" in step.summary]


@pytest.mark.parametrize("version", ["1.9.0", "1.14.5", "1.17.8", "1.19.0", "1.19.1-rc.1", "1.19.1~rc.2", "unknown"])
def test_these_releases_are_unsafe(host, version):
    program(host, version)
    assert "break out" in toolkit.escape(host).message


@pytest.mark.parametrize("version", ["1.19.1", "v1.19.1", "1.19.10", "1.20.0-rc.1", "1.100.0", "2.0.0"])
def test_these_releases_are_safe(host, version):
    program(host, version)
    assert toolkit.escape(host) is None


@pytest.mark.parametrize("path", ["/usr/bin/nvidia-ctk", "/usr/bin/nvidia-cdi-hook"])
def test_a_new_copy_earlier_on_the_path_hides_no_old_program(host, path):
    program(host, "1.20.0", "/usr/local/bin/nvidia-ctk")
    program(host, "1.17.7", path)
    assert toolkit.escape(host).message.startswith(f"{path} is of toolkit 1.17.7")


def test_the_owners_old_toolkit_is_refused_before_anything_changes(having):
    made = having("1.19.0")
    assert "nvidia_driver_allow_toolkit_upgrade=true" in made.problems()["unsafe_toolkit"]
    with pytest.raises(Refused, match=r"toolkit 1\.19\.0"):
        made.plan(check_mode=False, allow_toolkit_upgrade="false")


@pytest.mark.parametrize("system", ["debian13", "rocky9"])
def test_with_consent_all_its_packages_move_together(having, system):
    made = having("1.14.5", system=system)
    made.packages |= {"libnvidia-container1": "1.14.5-1", "nvidia-container-toolkit": "1.14.5-1"}
    steps = toolkit_steps(made.plan(allow_toolkit_upgrade=True))
    assert steps == [f"{UPGRADE}, nvidia-container-toolkit=1.20.0, libnvidia-container1=1.20.0"]


def test_consent_leaves_a_safe_toolkit_alone_and_is_not_remembered(having):
    made = having("1.19.1")
    assert toolkit_steps(made.plan(allow_toolkit_upgrade=True)) == []
    seen = Survey(made.host, Manifest(made.host), made.host.plan().package_manager, {"allow_toolkit_upgrade": True})
    assert "allow_toolkit_upgrade" not in seen.settings.lasting()


def test_our_own_needs_no_consent(having):
    assert toolkit_steps(having("1.17.8", ours=True).plan()) == [UPGRADE]


def test_a_copy_that_no_package_would_replace_is_refused_even_with_consent(having, host):
    made = having("1.17.8", ours=True)
    program(host, "1.17.8", "/usr/local/bin/nvidia-ctk")
    assert "Remove that file" in made.problems(allow_toolkit_upgrade=True)["unsafe_toolkit"]


def test_an_old_pin_is_never_installed(machine, having):
    assert "nvidia_driver_toolkit_version is 1.19.0" in machine().problems(toolkit_version="1.19.0")["unsafe_toolkit"]
    assert "unsafe_toolkit" in having("1.17.8", ours=True).problems(toolkit_version="1.17.8")
    assert having("1.20.0", ours=True).problems(toolkit_version="1.17.8") == {}


def test_an_upgrade_that_leaves_an_old_program_is_no_success(having, host):
    having("1.17.8", ours=True)
    plan = host.plan()
    install.plan_toolkit(plan, Survey(host, plan.manifest, plan.package_manager, {}))
    plan.steps.clear()
    with pytest.raises(FleetError, match=r"toolkit 1\.17\.8"):
        plan.apply()


def test_the_gpu_operator_gets_no_such_machine(having, host):
    having("1.19.0")
    with pytest.raises(Refused, match="break out"):
        backend.plan_backend(host.plan(), {"backend": "operator", "node_name": "gpu-1"})


@pytest.mark.parametrize(("ours", "steps"), [(True, [UPGRADE]), (False, [])])
def test_a_rollout_replaces_only_our_own_and_names_any_other(having, host, ours, steps):
    having("1.17.8", ours=ours)
    plan, options = host.plan(), {"allow_toolkit_upgrade": True}
    old_toolkit.plan_replacement(plan, options)
    assert toolkit_steps(plan) == steps
    note = old_toolkit.note(Survey(host, plan.manifest, plan.package_manager, options))
    assert ("offers none of the cards" in note) is not ours

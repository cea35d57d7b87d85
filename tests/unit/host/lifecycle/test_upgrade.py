"""What an upgrade finds on a machine, and what keeps `site` out of its way."""

from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.k3s_version import parse_version
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.driver import change
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.driver.offers import Offer
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.driver.survey import Survey
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.upgrade import guard, record
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.upgrade.steps import Upgrade
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.upgrade.survey import check_versions, survey
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.maintenance import Declined

from tests.unit.host.components.driver.conftest import machine

__all__ = ["machine"]

MODULES, K3S = "nvidia-kernel-open-dkms", "/usr/local/bin/k3s"
VERSION_FILE = "/opt/gpufleet/lib/ansible_collections/gpufleet/core/plugins/module_utils/version.py"


@pytest.fixture
def node(machine, host):
    made = machine()
    made.packages = {MODULES: "595.58.03-1", "nvidia-container-toolkit-base": "1.20.0-1"}
    made.record("nvidia", 595, "open", packages=dict.fromkeys(made.packages), inputs={K3S: "v1.35.3+k3s1 digest"})
    made.load("595.58.03")
    Manifest(host).set("settings", "k3s", {"node_name": "gpu-1", "role": "agent", "options": {}})
    made.needs = {}

    def relations(_):
        return "".join(f"installed\t{name}\t\t{made.needs.get(name, '')}\n" for name in made.packages)

    host.on("dpkg-query --show --showformat=${db:Status-Status}\t", relations)
    return made


def look(host, downgrade=False, **driver):
    return survey(host, {"k3s": {}, "driver": {"timeout": 1, **driver}, "allow_downgrade": downgrade})


@pytest.mark.parametrize(
    ("settings", "to"),
    [
        ({}, None),
        ({"branch": 595}, None),
        ({"version": "595.58.03"}, None),
        ({"branch": "620"}, "620 (open, nvidia)"),
        ({"version": "595.71.01"}, "595.71.01 (open, nvidia)"),
        ({"flavor": "proprietary"}, "595 (proprietary, nvidia)"),
    ],
)
def test_the_driver_moves_only_as_far_as_a_setting_asks(node, host, settings, to):
    found = look(host, **settings)
    assert (found["driver"] and found["driver"]["to"], found["problems"]) == (to, [])


@pytest.mark.parametrize("settings", [{"version": "595.45.04"}, {"source": "distribution"}])
def test_an_older_driver_needs_consent(node, host, settings):
    assert [problem["code"] for problem in look(host, **settings)["problems"]] == ["driver_downgrade"]
    assert look(host, "true", **settings)["driver"]


@pytest.mark.parametrize("settings", [{"version": 595.58}, {"version": "595"}, {"version": "620.1", "branch": 595}])
def test_a_bad_version_is_refused(node, host, settings):
    assert [problem["code"] for problem in look(host, **settings)["problems"]] == ["bad_setting"]


def test_a_driver_that_is_not_ours_stays(node, host):
    host.put("/usr/bin/nvidia-uninstall")
    found = look(host, branch=620)
    assert (found["driver"], "did not install" in found["notes"][0]) == (None, True)


def test_a_package_of_the_owners_is_never_removed_with_the_driver(node, host):
    node.packages["nvidia-driver"], node.needs["nvidia-driver"] = "595.58.03-1", MODULES
    assert "nvidia-driver, which gpufleet did not install" in look(host, branch=620)["obstacle"]


def test_a_display_means_a_reboot_and_a_lent_machine_never_has_consent(node, host):
    assert not look(host, branch=620)["reboot"]
    host.put("/sys/module/nvidia_drm/refcnt", "3")
    found = look(host, branch=620, allow_reboot=True)
    assert (bool(found["reboot"]), found["may_reboot"]) == (True, True)
    Manifest(host).set("settings", "owner_protection", {})
    assert not look(host, branch=620, allow_reboot=True)["may_reboot"]


def forward(host, offered="620.70.01"):
    host.put("/etc/apt/sources.list", "deb http://deb.example/debian trixie main contrib")
    url = "https://developer.download.nvidia.com/compute/cuda/repos/debian13/x86_64/"
    host.put("/etc/apt/sources.list.d/cuda.list", f"deb {url} /")
    host.on("apt-cache madison", f"{MODULES} | {offered}-1 | {url} Packages")
    target = {"driver": {"source": "nvidia", "branch": 620, "flavor": "open", "version": ""}}
    return Upgrade(host, 1).forward(target, {"driver": {}}, "", may_reboot=False)


def test_no_driver_is_unloaded_or_removed_for_one_that_cannot_be_had(node, host):
    with pytest.raises(FleetError, match=r"only 595\.58\.03"):
        forward(host, offered="595.58.03")
    assert not [line for line in host.commands if line.startswith(("rmmod", "apt-get purge", "systemctl stop"))]


def test_a_module_that_will_not_unload_leaves_the_machine_as_it_was(node, host):
    host.put("/sys/module/nvidia/version", "595.58.03")
    host.on("rmmod", code=1, err="Module nvidia is in use")
    with pytest.raises(Declined, match="in use"):
        forward(host)
    assert (record.unfinished(Manifest(host)), [line for line in host.commands if "purge" in line]) == ({}, [])


def test_the_toolkit_outlives_the_driver(node, host):
    plan = host.plan()
    seen = Survey(host, plan.manifest, plan.package_manager, {})
    change.plan_removal(plan, seen, change.Driver(Offer("nvidia", 620, "open")))
    assert plan.steps[0].summary == f"remove {MODULES}"


def test_a_server_does_not_go_back_over_a_minor_version(node, host):
    before = {"versions": {"k3s": "v1.34.1+k3s1"}, "settings": {"k3s": {"role": "server"}}}
    Manifest(host).set("pending", "upgrade", before)
    host.put(record.KEPT_K3S, "old")
    host.put(K3S, "new")
    with pytest.raises(FleetError, match="restore the snapshot"):
        Upgrade(host, 1).back("it failed", may_reboot=False)
    assert (host.read(K3S), record.unfinished(Manifest(host))["failed"]) == ("new", True)


@pytest.mark.parametrize(
    ("system", "install"), [("debian13", "nvidia-driver-pinning-595.45.04"), ("alma10", "nvidia-driver-cuda=595.45.04")]
)
def test_a_first_install_takes_the_exact_version(machine, system, install):
    assert install in " ".join(machine(system).installs(version="595.45.04"))


def test_the_role_keeps_an_installed_driver_and_its_pin(node):
    node.packages["nvidia-driver-pinning-595.58.03"] = "595.58.03-1"
    assert "pinning" not in " ".join(node.installs(version="595.71.01"))
    assert "fleet upgrade" in node.plan(version="595.71.01").warnings[0]


def test_site_is_refused_during_an_upgrade_and_from_another_release(node, host):
    def refusals(sha256=""):
        settings = SimpleNamespace(version=parse_version("v1.36.4+k3s1"), sha256=sha256)
        return [problem.code for problem in guard.problems(host, Manifest(host), settings)]

    assert (refusals(), refusals("a" * 64)) == ([], ["other_release"])
    Manifest(host).set("pending", "upgrade", {"cards": []})
    assert refusals() == ["unfinished_upgrade"]
    Manifest(host).set("pending", "upgrade", {"failed": True})
    assert refusals() == []
    for other in ("0.0.1", "9.0.0"):
        host.put(VERSION_FILE, f'VERSION = "{other}"')
        assert refusals() == ["other_release"]


def test_a_machine_counts_as_upgraded_only_with_the_wanted_versions(node, host):
    for driver in ({"branch": 595, "version": ""}, {"branch": 595, "version": "595.58.03"}, None):
        check_versions(host, {"k3s": "v1.35.3+k3s1", "gpufleet": "", "driver": driver})
    with pytest.raises(FleetError, match=r"k3s v1.35.3\+k3s1, not v1.36.5\+k3s1; driver 595.58.03, not 595.45.04"):
        check_versions(host, {"k3s": "v1.36.5+k3s1", "driver": {"branch": 595, "version": "595.45.04"}})
    with pytest.raises(FleetError, match=r"gpufleet none, not 0\.2\.0"):
        check_versions(host, {"gpufleet": "0.2.0+aaaaaaaa"})

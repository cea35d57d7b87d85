"""A server and a lent node with every role, which are damaged on purpose. GPUFLEET_SEED changes the damage."""

import os
import random
import re

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components import registry

from tests.lab.clusters import Cluster
from tests.lab.conftest import lab, play  # noqa: F401
from tests.lab.states import roles_run

SEED = os.environ.get("GPUFLEET_SEED", "1")
HUB, NODE = "svhub", "svnode"
UNITS = "/etc/systemd/system"
VARIABLES = {
    "gpufleet_kubevirt": True,
    "gpufleet_lent": "{{ 'gpufleet_nodes' in group_names }}",
    "gpufleet_gpu_backend": "guardian",
    "gpu_sharing_default_time_slicing": 2,
}
INTERRUPT = """/opt/gpufleet/venv/bin/python -c '
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import manifest, system
manifest.Manifest(system.Host()).set("pending", "gpu backend", True)'"""
# By component: the role that mends it, the host, and ways to damage it.
DAMAGE = {
    "runtime": ("runtime", NODE, ["rm /usr/local/bin/gpufleet", "echo 0 >/opt/gpufleet/release"]),
    "nvidia_driver": (
        "nvidia_driver",
        NODE,
        ["systemctl disable gpufleet-nvidia", "rm /etc/apt/apt.conf.d/60gpufleet-nvidia"],
    ),
    "owner_protection": (
        "owner_protection",
        NODE,
        ["systemctl disable gpufleet-protection", "chmod 666 /etc/gpufleet/protection.json"],
    ),
    "k3s": ("k3s", NODE, ["chmod 644 /etc/rancher/k3s/config.yaml", "systemctl stop gpufleet-certificates.timer"]),
    "hub": ("hub", HUB, ["systemctl disable gpufleet-hub", "chmod 644 /etc/gpufleet/hub.kubeconfig"]),
    "worker": ("hub", HUB, ["systemctl stop gpufleet-worker", f"echo '# mine' >>{UNITS}/gpufleet-worker.service"]),
    "node_registration": (
        "node_registration",
        NODE,
        ["chmod 644 /etc/gpufleet/machine.key", "rm /etc/gpufleet/hub.json.good"],
    ),
    "gpu_backend": ("gpu_operator", NODE, [INTERRUPT]),
    "gpu_guardian": (
        "gpu_guardian",
        NODE,
        ["systemctl disable gpufleet-guardian", f"echo '# mine' >>{UNITS}/gpufleet-guardian.service"],
    ),
    "vfio_mode": ("vfio_mode", NODE, [f"echo '# mine' >>{UNITS}/gpufleet-passthrough.service"]),
    "tunnel_endpoint": (
        "tunnel",
        HUB,
        ["systemctl disable gpufleet-sshd", f"echo '# mine' >>{UNITS}/gpufleet-tunnel-keeper.service"],
    ),
    "tunnel": ("tunnel", NODE, ["systemctl stop gpufleet-servers.timer", "echo x >>/etc/gpufleet/tunnel/known_hosts"]),
    "kubevirt": ("kubevirt", HUB, ["kubectl delete networkpolicy --namespace kubevirt gpufleet-virt-handler"]),
}
# What a node also runs, since no further survey comes between.
JOINING = ("k3s", "hub", "node_registration")
ALONG = {
    "runtime": ("owner_protection",),
    "nvidia_driver": ("preflight", "iommu_check"),
    **dict.fromkeys(JOINING, JOINING),
    "gpu_operator": ("gpu_guardian", "gpu_sharing"),
    **dict.fromkeys(("gpu_guardian", "vfio_mode"), ("gpu_sharing",)),
}
# It owns only the boot loader's settings, which no lab host may touch.
NOT_DAMAGED = {"iommu_check"}
_STATE = r"""find /etc/gpufleet /etc/rancher /etc/apt /etc/modprobe.d /etc/systemd/system /usr/local/bin \
  /opt/gpufleet/release -type f \
  -exec sh -c 'for f; do echo "$f $(stat -c %a:%U:%G "$f") $(sha256sum <"$f")"; done' - {} +
for unit in $(systemctl list-unit-files --no-legend 'k3s*' 'gpufleet*' |
  awk '!/@|passthrough|(servers|certificates)\.service/ {print $1}'); do
  echo "$unit $(systemctl is-enabled "$unit") $(systemctl is-active "$unit")"
done"""


@pytest.fixture(scope="module")
def site(lab, play):  # noqa: F811
    with Cluster(lab, "sv").running(play, ["server", "a100"], VARIABLES):
        yield lambda *args, **more: play("site", [HUB, NODE], *args, extra_vars={**VARIABLES, **more})


@pytest.fixture
def state(lab):  # noqa: F811
    """Each file's mode and digest, and each unit's state, as the hosts' own tools give them."""
    return lambda: {(host, line) for host in (HUB, NODE) for line in lab.run(host, _STATE).stdout.splitlines()}


@pytest.fixture
def damage(lab):  # noqa: F811
    def do(component, seed=SEED):
        _, host, ways = DAMAGE[component]
        lab.run(host, random.Random(f"{seed} {component}").choice(ways))

    return do


def surveyed(run):
    results = ((host, each) for host, found in run.results.items() for each in found)
    return {(host, role) for host, each in results if each["task"] == "Survey the machine" for role in each["work"]}


def changing(run):
    results = ((host, each) for host, found in run.results.items() for each in found)
    return {(host, re.match(r"gpufleet\.core\.(\w+)", each["task"])[1]) for host, each in results if each["changed"]}


def test_every_component_has_its_damage():
    assert {component.name for component in registry.COMPONENTS} - NOT_DAMAGED <= DAMAGE.keys()


@pytest.mark.parametrize("component", DAMAGE)
def test_the_survey_finds_and_mends_just_the_damaged_component(site, state, damage, component):
    role, host, _ = DAMAGE[component]
    whole = state()
    damage(component)

    run = site()

    assert surveyed(run) == changing(run) == {(host, role)}
    assert state() == whole
    assert roles_run(run, NODE) <= {role, *ALONG.get(role, ())}


def test_tags_choose_the_roles_that_mend(site, damage):
    for component in ("k3s", "node_registration", "gpu_guardian", "tunnel"):
        damage(component)

    assert changing(site("--tags=nvidia_driver,node_registration")) == {(NODE, "node_registration")}
    assert changing(site("--skip-tags=k3s,tunnel")) == {(NODE, "gpu_guardian")}
    assert changing(site()) == {(NODE, "k3s"), (NODE, "tunnel")}


def test_check_mode_shows_what_the_real_run_then_changes(site, state, damage):
    """The owner's new share restarts k3s, though the role that writes it does not."""
    for component in sorted(DAMAGE.keys() - {"gpu_backend"}):
        damage(component, f"{SEED} at once")
    before = state()

    check = site("--check", "--diff", owner_protection_memory="3Gi")
    assert state() == before
    real = site("--diff", owner_protection_memory="3Gi")

    def diffs(run):
        return {host: [each["diff"] for each in found if each.get("diff")] for host, found in run.results.items()}

    assert (check.changes, diffs(check)) == (real.changes, diffs(real))
    assert "restart k3s-agent.service" in check.changes[NODE]
    touched = {(host, line.split()[0]) for host, line in before ^ state()}
    assert len(touched) >= len(DAMAGE) - 3
    assert [(host, name) for host, name in touched if name not in " ".join(check.changes[host])] == []
    assert surveyed(site(owner_protection_memory="3Gi")) == set()

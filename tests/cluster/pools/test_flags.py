"""What --check, --diff and --limit do to sharing, pools, reservations and the taint."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools

from .conftest import GPU
from .test_commands import converge_lists, offline

PLAYBOOKS = Path(__file__).parents[3] / "playbooks"


@pytest.fixture
def play(world, tmp_path):
    """The playbook `sharing`, told where the kubeconfig is. Its hosts are this machine, under the Nodes' names."""
    (tmp_path / "tasks").symlink_to(PLAYBOOKS / "tasks")
    defaults = {"gpufleet.core.gpu_sharing": {"kubeconfig": str(world.plane.kubeconfig)}}
    plays = [
        {**each, "become": False, "module_defaults": defaults}
        for each in yaml.safe_load((PLAYBOOKS / "sharing.yml").read_text())
    ]
    (tmp_path / "play.yml").write_text(yaml.safe_dump(plays))

    def run(nodes, variables, *flags, code=0):
        local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        inventory = {
            "all": {"vars": {**local, "gpu_sharing_node_name": "{{ inventory_hostname }}", **variables}},
            "gpufleet_servers": {"hosts": {"server": {}}},
            "gpufleet_nodes": {"hosts": nodes},
        }
        (tmp_path / "hosts.yml").write_text(yaml.safe_dump(inventory))
        argv = [Path(sys.executable).with_name("ansible-playbook"), "-i", "hosts.yml", "play.yml", *flags]
        done = subprocess.run(argv, input="", capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def reservation(name, *gpus, **more):
    return {"name": name, "gpus": list(gpus), "namespaces": ["default"], **more}


def test_a_limit_leaves_other_hosts_alone_and_lists_the_clusters_changes(world, play):
    mine, other = offline(world), offline(world)
    wanted = {
        "gpu_sharing_time_slicing": 2,
        "gpu_sharing_pools": [{"name": "limited", "quota": {GPU: 1}}],
        "gpu_sharing_reservations": [reservation("Mine", f"{mine}:0"), reservation("Other", f"{other}:0")],
    }
    shown = play({mine: {}, other: {}}, wanted, "--limit", mine, "--tags", "gpu_sharing")
    assert list(world.reserved()) == ["Mine"]
    assert "limited" in [each["name"] for each in pools.listing(world.ctx)]
    assert "Create the pool limited" in shown and f"Other is left for a run that includes {other}" in shown
    labelled = world.api.by_name("/api/v1/nodes", labelSelector="nvidia.com/device-plugin.config")
    assert list(labelled) == [mine]


def test_a_limit_passes_over_each_change_that_touches_another_nodes_card(world):
    mine, other = offline(world), offline(world)
    both = reservation("Both", f"{mine}:0", f"{other}:0")
    converge_lists(world, reservations=[both])

    def limited(entry):
        found = converge_lists(world, nodes=[{"name": mine}], limited=True, reservations=[entry])
        assert not found.get("failed")
        return found["changed"], any("is left for a run" in each for each in found["warnings"])

    assert limited(both) == (False, False)
    for entry in (
        {**both, "state": "absent"},
        {**both, "exclusive": True},
        {**both, "namespaces": ["kube-public"]},
        reservation("Both", f"{mine}:0"),
        reservation("Both", f"{mine}:0", f"{other}:1"),
        reservation("Later", "not-joined:0"),
    ):
        assert limited(entry) == (False, True), entry
    assert limited(reservation("Both", f"{mine}:1", f"{other}:{world.uuids(other)[0]}")) == (True, False)
    assert world.reserved() == {"Both": {world.uuids(mine)[1], world.uuids(other)[0]}}

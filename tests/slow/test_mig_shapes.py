"""MIG instances made by hand, over a new driver, a layout and a reboot. Each test builds on those before it."""

import json
import os
import re
import shlex

import pytest

from lab import pods
from lab.system import wait_until
from tests.lab.rollouts import NEWEST_K3S, PATCHED_DRIVER, Site

MIG = "nvidia.com/mig-"
OFFERED = {"nvidia.com/gpu": "1", f"{MIG}1g.5gb": "2", f"{MIG}3g.20gb": "2"}
# The stand-in nvidia-smi makes no instances. With the guardian stopped, this is as if the owner had.
BY_HAND = """
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.geometry import Placed
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import system
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware import pci
from gpufleet.guardian.mig import nvml_mig
for gpu in pci.find_gpus(system.Host())[:2]:
    nvml_mig.set_mode(gpu.address, True)
    nvml_mig.set_layout(gpu.address, (Placed(2, 1, "1g.5gb"), Placed(4, 4, "3g.20gb")))
"""


@pytest.fixture(scope="module")
def site():
    with Site(os.environ.get("LAB_PREFIX", "mig"), 1).running(NEWEST_K3S) as made:
        made.node = made.nodes[0]
        make = f"/opt/gpufleet/venv/bin/python -c {shlex.quote(BY_HAND)}"
        on_node(made, f"systemctl stop gpufleet-guardian && {make} && systemctl start gpufleet-guardian")
        await_offers(made)
        made.instances = instances(made)
        yield made


def on_node(site, command):
    return site.lab.run(site.node, command).stdout


def instances(site):
    return re.findall(r"MIG (\S+) .*UUID: (MIG-[-0-9a-f]+)", on_node(site, "nvidia-smi -L"))


def status(site):
    return json.loads(site.kubectl("get", "node", site.node, "-o", "json"))["status"]


def await_offers(site):
    def offered():
        return {name: n for name, n in status(site)["allocatable"].items() if "nvidia" in name and n != "0"}

    wait_until(lambda: offered() == OFFERED, 180, "the instances to be offered")


def test_a_rollout_announces_the_instances_and_makes_them_again_also_on_a_kept_card(site):
    first = json.loads(on_node(site, "gpufleet node reclaim --dry-run -o json"))["cards"][0]["address"]
    on_node(site, f"gpufleet node config --keep {first}")

    row = site.upgrade("--driver", PATCHED_DRIVER)[site.node]

    assert (row["state"], site.driver(site.node)) == ("upgraded", PATCHED_DRIVER)
    assert "(2 x 1g.5gb, 2 x 3g.20gb) end with the old driver" in row["notes"][0]
    assert instances(site) == site.instances and len(site.instances) == 4
    assert on_node(site, "journalctl -u gpufleet-guardian").count("is being given") == 2
    on_node(site, "gpufleet node config --keep none")
    await_offers(site)


def test_undoing_a_layout_does_what_its_preview_said(site):
    def sharing(arguments):
        return json.loads(site.lab.run(site.hub, f"gpufleet sharing {arguments} -o json").stdout)

    sharing("defaults --evict")
    sharing(f"set {site.node} --mig all-1g.5gb")
    spec = pods.spec("trap exit TERM; sleep 86400 & wait")
    spec["containers"][0]["resources"] = {"limits": {f"{MIG}1g.5gb": 1}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "job"}, "spec": spec}
    site.kubectl("create", "-f", "-", input=json.dumps(pod))
    undo = f"set {site.node} --mig ''"
    wait_until(lambda: sharing(f"{undo} --dry-run")["evicts"] == ["default/job"], 120, "the preview to name the pod")
    promised = sharing(f"{undo} --dry-run")["resources"]

    (view,) = sharing(undo)["nodes"]

    assert (view["resources"], view["evicted"]) == (promised, ["default/job"])
    assert instances(site) == site.instances


def test_a_reboot_keeps_them(site):
    boot = status(site)["nodeInfo"]["bootID"]
    site.lab.reboot(site.node)
    wait_until(lambda: status(site)["nodeInfo"]["bootID"] != boot, 180, "the node to report")
    await_offers(site)
    assert instances(site) == site.instances

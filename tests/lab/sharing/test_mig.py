"""MIG layouts on three stand-in A100s, with real kubelet and containerd."""

import re

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import card_states

from tests.lab.sharing.trio import Trio

pytestmark = pytest.mark.slow

LABEL, MIG = "nvidia.com/mig.config", "nvidia.com/mig-"
BALANCED = {f"{MIG}1g.5gb": 6, f"{MIG}2g.10gb": 3, f"{MIG}3g.20gb": 3}
LOOK = "trap exit TERM; echo $(nvidia-smi -L; ls /dev/nvidia[0-9]* /dev/nvidia-caps/*); sleep 9999 & wait"


@pytest.fixture
def trio(cluster):
    made = Trio(cluster, "instances")
    yield made
    made.clear()
    made.kubectl("label", "node", made.name, f"{LABEL}-")
    made.until(lambda: made.is_whole() and f"{LABEL}.state" not in made.node()["metadata"]["labels"])


def choose(trio, name, state):
    def answered():
        node = trio.node()
        return card_states.sharing(node)["mig_label"] == name and node["metadata"]["labels"][f"{LABEL}.state"] == state

    trio.kubectl("label", "--overwrite", "node", trio.name, f"{LABEL}={name}")
    trio.until(answered)


def problems(trio):
    return " ".join(problem["message"] for problem in card_states.sharing(trio.node())["problems"])


def instances(trio):
    """Each card's profiles and UUIDs, as the host's nvidia-smi lists them."""
    cards = re.split(r"^GPU \d", trio.run("nvidia-smi -L"), flags=re.M)[1:]
    return [re.findall(r"MIG (\S+) .*UUID: (MIG-[-0-9a-f]+)", card) for card in cards]


def profiles(trio):
    return [sorted(profile for profile, _ in card) for card in instances(trio)]


def assert_sees_one_instance(trio, name, profile):
    """Returns its card."""
    trio.create("Pod", **trio.template(name, LOOK, MIG + profile))
    seen = trio.output(name)
    (uuid,) = re.findall(r"MIG-[-0-9a-f]+", seen)
    (card,) = (index for index, found in enumerate(instances(trio)) if (profile, uuid) in found)
    assert re.findall(r"/dev/nvidia\d+", seen) == [f"/dev/nvidia{card}"]
    assert len(re.findall(r"nvidia-cap\d+", seen)) == 2
    return card


def test_layouts_are_applied_card_by_card_refused_whole_and_restored_at_boot(trio):
    choose(trio, "all-1g.5gb", "success")
    trio.until(lambda: trio.offered() == {f"{MIG}1g.5gb": 21})
    assert profiles(trio) == [["1g.5gb"] * 7] * 3
    used = assert_sees_one_instance(trio, "small", "1g.5gb")

    before = instances(trio)
    choose(trio, "all-7g.80gb", "failed")
    assert "7g.80gb" in problems(trio)
    trio.run("systemctl restart gpufleet-guardian")
    trio.until(lambda: trio.offered() == {f"{MIG}1g.5gb": 21})
    assert instances(trio) == before

    mixed = ["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"]
    choose(trio, "all-balanced", "pending")
    trio.until(lambda: trio.offered().get(f"{MIG}3g.20gb") == 2)
    assert (instances(trio)[used], trio.running()) == (before[used], {"small"})
    assert "its work has ended: instances/small" in problems(trio)
    trio.kubectl("delete", "pod", "small")
    choose(trio, "all-balanced", "success")
    trio.until(lambda: trio.offered() == BALANCED)
    assert profiles(trio) == [mixed] * 3

    boot = trio.node()["status"]["nodeInfo"]["bootID"]
    trio.cluster.lab.reboot(trio.name)
    trio.until(lambda: trio.node()["status"]["nodeInfo"]["bootID"] != boot and trio.offered() == BALANCED)
    assert profiles(trio) == [mixed] * 3
    assert trio.run("journalctl -b -u gpufleet-guardian").count("is being given") == 3
    assert_sees_one_instance(trio, "large", "3g.20gb")

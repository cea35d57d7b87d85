"""The switch on a two-card node, with real kubelet and systemd, and stand-ins for the cards and for KubeVirt."""

import json

from lab import pods
from tests.slow.vms.switching import CARDS, FIRST, FOR_VMS, SECOND

ROLES = """
- hosts: gpufleet_nodes
  become: true
  gather_facts: false
  roles: [gpufleet.core.nvidia_driver, gpufleet.core.iommu_check, gpufleet.core.gpu_guardian, gpufleet.core.vfio_mode]
"""


def test_the_owners_program_is_named_and_lives_on(node):
    node.hold_open(SECOND, "owner")
    try:
        pid = node.run("systemctl show -P MainPID owner").stdout.strip()
        refused = node.switch("vfio --evict", check=False)
        assert refused.returncode == 1
        assert f"is in use by PID {pid} (sleep, of owner.service)" in refused.stdout
        assert node.run("systemctl is-active owner").stdout.strip() == "active"
        assert ([node.mode(card) for card in CARDS], node.holds()) == (["nvidia", "nvidia"], [])
    finally:
        node.run("systemctl stop owner")


def test_one_card_goes_to_vms_while_a_pod_runs_on_the_other(node, tmp_path):
    node.start_pod("stays")
    (other,) = set(CARDS) - {taken := node.card_of("stays")}
    before = node.get("pod", "stays")["status"]["containerStatuses"]
    with node.never_twice(tmp_path):
        assert "pod default/stays" in node.switch(f"vfio --gpu {taken}", check=False).stdout
        node.switch(f"vfio --gpu {other}")
        assert (node.mode(taken), node.mode(other), node.holds()) == ("nvidia", "vfio", [])
        node.await_counts(1, 1)
        assert "Nothing was changed" in node.switch(f"vfio --gpu {other}").stdout

        vm = {"labels": {"kubevirt.io": "virt-launcher"}, "annotations": {"kubevirt.io/domain": "cad"}}
        node.start_pod("virt-launcher-cad", FOR_VMS, **vm)
        status = json.loads(node.run("gpufleet node status -o json").stdout)
        assert (status["cards"]["vfio"], status["cards"]["in_use"]) == ([other], 2)
        assert "VM default/cad" in node.switch("nvidia", check=False).stdout
        node.switch("nvidia --evict")
        node.await_counts(2, 0)
    assert node.get("pod", "stays")["status"]["containerStatuses"] == before


def test_with_both_cards_switched_the_guardian_rests_and_the_mode_lasts(node, play, tmp_path):
    hosts, roles = node.cluster.hosts, tmp_path / "roles.yml"
    roles.write_text(ROLES)
    with node.never_twice(tmp_path):
        node.switch("vfio")
        node.await_counts(0, 2)
    assert node.guardian() == "inactive"
    assert "guardian inactive, since every card is for VMs" in node.run("gpufleet node status").stdout

    node.lab.reboot(node.name)
    assert [node.mode(card) for card in CARDS] == ["vfio", "vfio"]
    node.run("systemctl start k3s-agent; until systemctl start gpufleet-passthrough; do sleep 1; done")
    assert not any(play(roles, hosts, extra_vars={"vfio_mode_state": "nvidia"}).changes.values())
    assert (node.guardian(), node.published()) == ("inactive", ["vfio", "vfio"])

    play("gpu_mode", hosts, extra_vars={"vfio_mode_state": "nvidia", "vfio_mode_gpus": [SECOND]})
    assert (node.mode(FIRST), node.mode(SECOND), node.guardian()) == ("vfio", "nvidia", "active")
    uuid = json.loads(node.run("gpufleet node gpu-mode status -o json").stdout)["cards"][1]["uuid"]
    assert uuid in pods.run(node.lab, "returned", pods.spec("nvidia-smi -L", gpus=1), server=node.cluster.hub)

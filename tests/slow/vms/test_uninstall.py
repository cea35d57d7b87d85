"""It comes last in this folder, since it takes the cluster apart."""

from tests.slow.vms.switching import CARDS, FIRST, FOR_VMS, Workstation
from tests.slow.vms.test_lent_handler import await_handler

LEFT = """findmnt -rn -o TARGET | grep kubevirt
find /run /var/lib /etc -xdev -name '*lab-*' -prune -o -print |
  grep -e kubevirt -e vfio -e passthrough -e vm-cards; true"""


def test_uninstall_ends_the_vm_gives_the_cards_back_and_clears_what_kubevirt_left(cluster):
    node = Workstation(cluster)
    node.switch(f"vfio --gpu {FIRST}")
    node.allow()
    assert node.ask("vfio") == ""
    await_handler(node)
    node.start_pod("virt-launcher-last", FOR_VMS, labels={"kubevirt.io": "virt-launcher"})
    node.run("timeout 120 sh -c 'until mountpoint -q /run/kubevirt/container-disks; do sleep 1; done'")
    before = node.run(LEFT).stdout.split()
    assert {"/run/kubevirt", "/var/lib/kubevirt-node-labeller"} <= set(before)
    assert "VM default/virt-launcher-last" in node.run("gpufleet node uninstall --yes --timeout 0", check=False).stdout

    node.run("gpufleet node uninstall --yes --force --timeout 10m")
    assert [node.mode(card) for card in CARDS] == ["nvidia", "nvidia"]
    assert node.run("nvidia-smi -L").stdout.count("UUID") == 2
    assert node.run("systemctl is-active gpufleet-nvidia nvidia-persistenced").stdout.split() == ["active", "active"]
    assert node.run(LEFT).stdout == ""


def test_the_last_server_is_uninstalled_without_force_while_kubevirt_runs_on_it(cluster):
    cluster.kubectl("delete", "node", cluster.node, "--ignore-not-found")
    assert "virt-controller-pdb" in cluster.kubectl("get", "poddisruptionbudgets", "-nkubevirt").stdout
    cluster.lab.run(cluster.hub, "gpufleet node uninstall --yes --delete-cluster --timeout 2m", timeout=900)
    assert cluster.lab.run(cluster.hub, LEFT).stdout == ""

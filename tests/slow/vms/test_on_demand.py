"""Cards that change mode when the cluster asks, on a lent machine. The tests ask in the worker's place."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.kubevirt_names import VM_CARDS_LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio.passthrough_states import ANNOTATION

from lab.sleep import Sleeper
from lab.system import wait_until
from tests.slow.vms.conftest import VARIABLES
from tests.slow.vms.switching import CARDS, FIRST, FOR_VMS, PATIENCE, SECOND, counts
from tests.slow.vms.test_lent_handler import await_handler, running

UNIT, SCHEDULABLE = "gpufleet-vm-cards", "kubevirt.io/schedulable"
STEPS = ("keep new work", "begin", "stop", "withdraw", "bind", "keep that mode", "tell", "start", "lift")
# Longer than the policy's grace, which a VM is not held to.
GUEST = "trap 'sleep 5; echo powered off; exit' TERM; echo up; sleep 100000 & wait"
KILL = f"""
import os, signal, subprocess, sys, time
step, link = sys.argv[1], "/sys/bus/pci/devices/{SECOND}/driver"
was, pid = os.path.realpath(link), int(subprocess.check_output("systemctl show -P MainPID {UNIT}".split()))
assert pid
log = subprocess.Popen("journalctl -f -n1 -ocat -u {UNIT}".split(), stdout=subprocess.PIPE, text=True)
log.stdout.readline()
open("/run/ready-to-kill", "w")
for line in log.stdout:
    if line.startswith(step):
        while step == "bind" and os.path.realpath(link) == was:
            time.sleep(0.001)
        os.kill(pid, signal.SIGKILL)
        break
log.kill()
"""
OWN_VM = f"""set -e; systemctl stop gpufleet-guardian nvidia-persistenced; modprobe vfio-pci; cd /sys/bus/pci
for f in {FIRST} {FIRST[:-1]}1; do
  echo vfio-pci >devices/$f/driver_override; echo $f >devices/$f/driver/unbind; echo $f >drivers_probe
done
systemctl start gpufleet-guardian nvidia-persistenced gpufleet-passthrough"""


@pytest.fixture
def node(node):
    yield node
    node.run("gpufleet node reclaim --release; gpufleet node config --reset; gpufleet node resume")


def start_vm(node, name):
    fields = {"terminationGracePeriodSeconds": 120, "restartPolicy": "Never"}
    node.start_pod(name, FOR_VMS, GUEST, fields, labels={"kubevirt.io": "virt-launcher"})


def last_words(node, name):
    """A process whose output is the pod's log, up to its end."""
    follow = [*node.lab.kubectl_command(node.cluster.hub), "logs", "-f", name]
    log = subprocess.Popen(follow, stdout=subprocess.PIPE, text=True)
    assert log.stdout.readline() == "up\n"
    return log


def lend_to_a_vm(node, name):
    node.await_on_demand(True)
    assert node.ask("vfio") == ""
    start_vm(node, name)
    return last_words(node, name)


def handler_offers(node):
    return "kubevirt-vm." in node.run("ls /var/lib/kubelet/device-plugins").stdout


def strike(node, step, goal, signal="SIGKILL"):
    """Ask for that mode, and have the service get the signal as it begins that step."""
    node.run("rm -f /run/ready-to-kill")
    with ThreadPoolExecutor() as pool:
        killer = pool.submit(node.run, f"timeout {PATIENCE} python3 - '{step}'", input=KILL.replace("SIGKILL", signal))
        node.run("timeout 60 sh -c 'until [ -e /run/ready-to-kill ]; do sleep 0.1; done'")
        node.request(goal)
        killer.result()


def owner_sees(node):
    return node.run("nvidia-smi -L").stdout.count("UUID")


def test_requests_are_served_while_a_pod_runs_on_the_other_card_and_site_changes_nothing(node, play, tmp_path):
    assert node.run(f"systemctl is-active {UNIT}", check=False).stdout.strip() == "inactive"
    node.run(f"gpufleet node reclaim --gpu {SECOND}")
    node.start_pod("stays")
    node.run("gpufleet node reclaim --release")
    before = node.get("pod", "stays")["status"]["containerStatuses"]
    node.allow()
    with node.never_twice(tmp_path):
        assert node.ask("vfio") == ""
        assert (node.mode(FIRST), node.mode(SECOND), node.holds()) == ("nvidia", "vfio", [])
        assert node.published() == ["nvidia", "vfio"]
        start_vm(node, "cad")
        given = node.cluster.kubectl("exec", "cad", "--", "env").stdout
        assert f"PCI_RESOURCE_VM_GPUFLEET_IO_10DE-2684={SECOND}\n" in given
        assert "VM default/cad" in node.ask("nvidia")

        await_handler(node)
        handler = running(node, "virt-handler", node.name)[0]["metadata"]["uid"]
        again = play("site", node.cluster.hosts, extra_vars=VARIABLES)
        assert not any(counts["changed"] for counts in again.recap.values()), dict(again.changes)
        node.cluster.kubectl("delete", "pod", "cad")
        assert node.ask("vfio") == ""
        assert running(node, "virt-handler", node.name)[0]["metadata"]["uid"] == handler
        assert node.ask("nvidia") == ""
        node.start_pod("next")
    assert (node.card_of("next"), node.get("pod", "stays")["status"]["containerStatuses"]) == (SECOND, before)


def test_the_node_refuses_what_its_owner_has_not_allowed(node, play):
    refused = node.run(f"gpufleet node gpu-mode auto --gpu {FIRST} --yes", check=False)
    assert refused.returncode == 1 and "drives this machine's display" in refused.stdout
    run = play("gpu_mode", node.cluster.hosts, extra_vars={"vfio_mode_state": "auto"}, ok=False)
    assert "only the owner allows that" in run.output

    for arguments in ("vfio", f"nvidia --gpu {SECOND}", "nvidia"):
        node.switch(arguments)
    node.allow()
    assert "not allowed on its machine" in node.ask("vfio", FIRST)
    assert "minutes old" in node.ask("vfio", age=3 * 3600)
    # Its minor is no longer the one that it had at the boot.
    assert node.hold_open(SECOND, "diary") == 0
    try:
        refusal = node.ask("vfio")
        assert f"GPU {SECOND}" in refusal and "diary" not in refusal and "sleep" not in refusal
    finally:
        node.run("systemctl stop diary")
    node.run("gpufleet node config --hours never")
    node.await_on_demand(False)
    assert "at this hour" in node.ask("vfio")
    assert ([node.mode(card) for card in CARDS], node.holds()) == (["nvidia", "nvidia"], [])

    node.switch(f"nvidia --gpu {SECOND}")
    assert node.run(f"systemctl cat {UNIT}", check=False).returncode


def test_each_way_of_taking_a_card_back_shuts_the_vm_down_and_gives_its_owner_the_card(node):
    node.allow()
    node.run("gpufleet node config --grace 1s")
    log = lend_to_a_vm(node, "first")
    assert owner_sees(node) == 1
    assert f"{SECOND}  the VM of pod default/first has it" in node.run("gpufleet node status").stdout
    told = json.loads(node.run(f"gpufleet node reclaim --gpu {SECOND} -o json 2>/dev/null").stdout)
    assert (told["ended_pods"], told["cards"][0]["state"], owner_sees(node)) == (["default/first"], "kept", 2)
    assert log.communicate()[0] == "powered off\n"
    assert "taken it back" in node.ask("vfio")
    node.run("gpufleet node reclaim --release")

    log = lend_to_a_vm(node, "second")
    node.run("gpufleet node pause --evict")
    assert (owner_sees(node), log.communicate()[0], node.holds()) == (2, "powered off\n", ["owner"])
    node.run("gpufleet node resume")

    log = lend_to_a_vm(node, "third")
    assert "ends pod default/third" in node.run("gpufleet node config --hours never").stdout
    wait_until(lambda: node.mode(SECOND) == "nvidia" and not node.holds(), PATIENCE, "the card to return")
    assert (owner_sees(node), log.communicate()[0]) == (2, "powered off\n")


def test_a_vm_holds_off_idle_sleep_and_is_shut_down_for_a_sleep_that_is_asked_for(node):
    sleeper = Sleeper(node.lab, node.name)
    node.allow()
    log = lend_to_a_vm(node, "dozes")
    wait_until(lambda: " idle " in node.run("systemd-inhibit --list").stdout, PATIENCE, "the lock")
    sleeper.suspend()
    wait_until(sleeper.is_asleep, PATIENCE, "the sleep")
    sleeper.wake()
    assert log.communicate(timeout=PATIENCE)[0] == "powered off\n"
    wait_until(lambda: " idle " not in node.run("systemd-inhibit --list").stdout, PATIENCE, "the lock to go")


def test_a_reclaim_needs_neither_the_guardian_nor_the_cluster(node):
    node.switch(f"vfio --gpu {FIRST}")
    node.allow()
    assert (node.ask("vfio"), node.guardian()) == ("", "inactive")
    start_vm(node, "one")
    start_vm(node, "other")
    node.lab.run(node.cluster.hub, "systemctl stop k3s")
    try:
        told = node.run("gpufleet node reclaim").stdout
        assert f"{FIRST} stays in vfio mode" in told
        assert (node.mode(FIRST), node.mode(SECOND), owner_sees(node)) == ("vfio", "nvidia", 1)
    finally:
        node.lab.run(node.cluster.hub, "systemctl start k3s", timeout=PATIENCE)
    wait_until(lambda: node.published() == ["vfio", "nvidia"], PATIENCE, "the Node to hear of it")
    node.await_counts(0, 0)


def test_an_owners_own_vfio_card_is_neither_offered_nor_published(node):
    node.run(OWN_VM)
    try:
        assert (node.mode(FIRST), node.published()) == ("vfio", ["nvidia"])
        wait_until(lambda: VM_CARDS_LABEL not in node.get("node", node.name)["metadata"]["labels"], 60, "no label")
        wait_until(lambda: not running(node, "virt-handler", node.name), PATIENCE, "an earlier handler to leave")
        node.cluster.kubectl("label", "node", node.name, f"{SCHEDULABLE}-")
        # The handler that comes now finds both cards on vfio-pci.
        node.switch(f"vfio --gpu {SECOND}")
        wait_until(lambda: SCHEDULABLE in node.get("node", node.name)["metadata"]["labels"], PATIENCE, "the handler")
        start_vm(node, "cad")
        assert f"={SECOND}\n" in node.cluster.kubectl("exec", "cad", "--", "env").stdout
        assert not handler_offers(node)
        found = node.get("node", node.name)
        assert (counts(found), found["status"]["capacity"][FOR_VMS]) == ((0, 1), "1")
    finally:
        node.cluster.kubectl("delete", "pods", "-l", "test=gpu-mode")
        node.switch("nvidia --wait")


def test_a_vm_runs_on_while_the_service_takes_its_card_over_from_the_handler(node):
    """The server passes for a node of release 0.1.0 with such a card in vfio mode, and then for an upgraded one."""
    kubectl, hub = node.cluster.kubectl, node.cluster.hub
    earlier = {"version": 1, "cards": [{"address": FIRST, "pci_id": "10de:2684", "mode": "vfio"}]}
    former = {"pciHostDevices": [{"pciVendorSelector": "10de:2684", "resourceName": FOR_VMS}]}
    kubectl("annotate", "node", hub, f"{ANNOTATION}={json.dumps(earlier)}")
    try:
        patch = json.dumps({"spec": {"configuration": {"permittedHostDevices": former}}})
        kubectl("patch", "kubevirt", "kubevirt", "-nkubevirt", "--type=merge", "-p", patch)
        node.switch("vfio")
        start_vm(node, "cad")
        assert handler_offers(node)
        before = node.get("pod", "cad")["status"]["containerStatuses"]
    finally:
        kubectl("annotate", "node", hub, f"{ANNOTATION}-")
    wait_until(lambda: not handler_offers(node), PATIENCE, "the handler to let go")
    node.run(f"timeout 120 sh -c 'until journalctl -u {UNIT} -n3 | grep registered; do sleep 1; done'")
    start_vm(node, "next")
    given = (kubectl("exec", pod, "--", "env").stdout for pod in ("cad", "next"))
    assert sorted(card for text in given for card in CARDS if card in text) == list(CARDS)
    assert node.get("pod", "cad")["status"]["containerStatuses"] == before


def test_after_a_kill_at_any_step_the_service_ends_the_switch_and_answers(node):
    node.allow()
    for step in STEPS:
        for goal in ("vfio", "nvidia"):
            pid = node.run(f"systemctl show -P MainPID {UNIT}").stdout
            strike(node, step, goal)
            assert node.refusal() == "", (step, goal)
            # After the last step the answer may be out before the signal comes.
            node.run(f"timeout 60 sh -c 'until systemctl is-active {UNIT}; do sleep 0.1; done'")
            assert node.run(f"systemctl show -P MainPID {UNIT}").stdout != pid
            assert (node.mode(SECOND), node.holds(), node.guardian()) == (goal, [], "active"), (step, goal)
            node.await_counts(*((1, 1) if goal == "vfio" else (2, 0)))


def test_after_a_power_cut_in_mid_switch_the_card_is_usable_and_the_request_answered(node):
    node.allow()
    strike(node, "bind", "vfio", "SIGSTOP")
    assert node.holds() == ["mode-switch"]
    node.lab.power_off(node.name)
    node.lab.power_on(node.name)
    node.run("systemctl start k3s-agent")
    mode = "nvidia" if node.refusal() else "vfio"
    wait_until(lambda: not node.holds(), PATIENCE, "the hold to be lifted")
    assert node.mode(SECOND) == mode
    node.await_counts(*((1, 1) if mode == "vfio" else (2, 0)))

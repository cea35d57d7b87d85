"""The workstation of the VM tests, as its owner and the cluster see it."""

import json
import subprocess
import time
from contextlib import contextmanager

from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests, passthrough_states

from lab import pods
from lab.system import wait_until

PATIENCE = 300
FIRST, SECOND = CARDS = ("0000:41:00.0", "0000:61:00.0")
FOR_PODS, FOR_VMS = "nvidia.com/gpu", "vm.gpufleet.io/10de-2684"
WHOLLY = {"nvidia": ["nvidia", "(null)", "snd_hda_intel", "(null)"], "vfio": ["vfio-pci"] * 4}
KILL = """
import os, subprocess, sys, time
step, link = sys.argv[1], f"/sys/bus/pci/devices/{sys.argv[-1]}/driver"
was = os.path.realpath(link)
command = subprocess.Popen(sys.argv[2:], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
for line in command.stderr:
    if line.startswith(f"  {step}"):
        while step == "bind" and command.poll() is None and os.path.realpath(link) == was:
            time.sleep(0.001)
        command.kill()
print(command.wait())
"""


class Workstation:
    def __init__(self, cluster):
        self.cluster, self.lab, self.name = cluster, cluster.lab, cluster.node

    def run(self, command, check=True, **options):
        return self.lab.run(self.name, f"exec 2>&1; {command}", check=check, timeout=900, **options)

    def switch(self, arguments, check=True):
        return self.run(f"gpufleet node gpu-mode {arguments} --yes --allow-display", check)

    def kill_switch(self, mode, step):
        """Whether SIGKILL ended it, sent as it began that step, or for `bind` once the card had left its driver."""
        done = self.run(f"python3 - '{step}' gpufleet node gpu-mode {mode} --yes --wait --gpu {SECOND}", input=KILL)
        return done.stdout.strip() == "-9"

    def mode(self, card):
        """Read from sysfs. None unless both functions are wholly in one mode."""
        script = "cd /sys/bus/pci/devices/$f; basename $(readlink driver || echo none); cat driver_override"
        found = self.run(f"for f in {card} {card[:-1]}1; do {script}; done").stdout.split()
        return next((mode for mode, words in WHOLLY.items() if found == words), None)

    def hold_open(self, card, unit):
        """As an owner's program. A card that comes back from vfio gets the lowest free minor."""
        minor = self.run(f"grep 'Device Minor' /proc/driver/nvidia/gpus/{card}/information").stdout.split()[-1]
        self.run(f"systemd-run -q --collect -u {unit} -pType=exec -pStandardInput=file:/dev/nvidia{minor} sleep 100000")
        return int(minor)

    def guardian(self):
        return self.run("systemctl is-active gpufleet-guardian", check=False).stdout.strip()

    def get(self, *what):
        return json.loads(self.cluster.kubectl("get", *what, "-ojson").stdout)

    def holds(self):
        return [hold["holder"] for hold in holds.read(self.get("node", self.name))]

    def published(self):
        return [card["mode"] for card in passthrough_states.read(self.get("node", self.name))["cards"]]

    def await_counts(self, for_pods, for_vms):
        wanted = (for_pods, for_vms)
        wait_until(lambda: counts(self.get("node", self.name)) == wanted, PATIENCE, f"the Node to count {wanted}")

    def allow(self):
        self.run(f"gpufleet node gpu-mode auto --gpu {SECOND} --yes")
        self.await_on_demand(True)

    def await_on_demand(self, wanted):
        def said():
            return passthrough_states.read(self.get("node", self.name))["cards"][-1]["on_demand"]

        wait_until(lambda: said() == wanted, PATIENCE, f"the Node to say on_demand: {wanted}")

    def patch(self, path, body):
        """As much of a client as a request needs."""
        self.cluster.kubectl("patch", "node", path.rpartition("/")[2], "--type=merge", "-p", json.dumps(body))

    def request(self, mode, card=SECOND, age=0):
        mode_requests.ask(self, self.name, mode, [card], time.time() - age)

    def refusal(self):
        wait_until(lambda: not mode_requests.pending(self.get("node", self.name)), PATIENCE, "the node's answer")
        return mode_requests.answer(self.get("node", self.name)).refusal

    def ask(self, mode, card=SECOND, age=0):
        self.request(mode, card, age)
        return self.refusal()

    def start_pod(self, name, resource=FOR_PODS, script="exec sleep 100000", fields=(), **metadata):
        spec = pods.spec(script, node=self.name, tolerations=[{"key": FOR_PODS, "operator": "Exists"}]) | dict(fields)
        spec["containers"][0]["resources"] = {"limits": {resource: 1}}
        metadata = {**metadata, "name": name, "labels": {"test": "gpu-mode", **metadata.get("labels", {})}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self.cluster.kubectl("create", "-f", "-", input=json.dumps(pod))
        self.cluster.kubectl("wait", "--for=condition=Ready", f"pod/{name}", f"--timeout={PATIENCE}s")

    def card_of(self, pod):
        def lent():
            cards = json.loads(self.run("cat /run/gpufleet-guardian/status.json").stdout)["cards"]
            return [card["address"] for card in cards if f"default/{pod}" in card["pods"]]

        wait_until(lambda: bool(lent()), PATIENCE, f"the guardian to see pod {pod}")
        return lent()[0]

    def restore(self):
        self.cluster.kubectl("delete", "pods", "-l", "test=gpu-mode")
        self.switch("nvidia --wait")

    @contextmanager
    def never_twice(self, folder):
        """Fails if any version of the Node counted more cards, for pods and VMs together, than there are."""
        path = folder / "counts"
        watch = ["get", "node", self.name, "--watch", "-o", r'jsonpath={.status.allocatable}{"\n"}']
        with path.open("w") as file:
            process = subprocess.Popen([*self.lab.kubectl_command(self.cluster.hub), *watch], stdout=file)
        try:
            wait_until(lambda: bool(path.read_text()), PATIENCE, "the watch to start")
            yield
            assert process.poll() is None
        finally:
            process.terminate()
            process.wait()
        seen = {counts({"status": {"allocatable": json.loads(line)}}) for line in path.read_text().split("\n")[:-1]}
        assert len(seen) > 1
        assert max(map(sum, seen)) <= len(CARDS), seen


def counts(node):
    return tuple(int(node["status"]["allocatable"].get(resource, 0)) for resource in (FOR_PODS, FOR_VMS))


def survive_a_kill(node, start, goal, step):
    node.switch(f"{start} --gpu {SECOND}")
    killed = node.kill_switch(goal, step)
    # Its own request is for the other card, and is met already.
    node.switch(f"nvidia --gpu {FIRST}")
    mode = node.mode(SECOND)
    assert mode in (start, goal)
    assert (node.holds(), node.guardian(), node.published()) == ([], "active", ["nvidia", mode])
    node.await_counts(*((1, 1) if mode == "vfio" else (2, 0)))
    return killed

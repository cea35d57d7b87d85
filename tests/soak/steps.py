"""What can happen to the fleet. Faults last until a later step ends them, so they overlap."""

import json
from collections import Counter

from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds

from lab import pods
from lab.system import wait_until
from tests.slow.vms.switching import CARDS, FOR_PODS, FOR_VMS, PATIENCE

WITH_VMS = {"gpufleet_kubevirt": True}
WEIGHTS = {
    "pause": 16,
    "owner_use": 16,
    "switch": 14,
    "share": 10,
    "kill": 14,
    "scale": 10,
    "cut": 7,
    "disk": 7,
    "reboot": 4,
    "membership": 2,
}
ON_NODES = ("gpufleet-guardian", "k3s-agent", "'gpufleet-tunnel@*'")
ON_THE_HUB = ("gpufleet-hub", "gpufleet-worker", "gpufleet-sshd", "gpufleet-tunnel-keeper", "k3s")
GIVEN = {
    "job": (FOR_PODS, "$(nvidia-smi -L | grep -o 'GPU-[0-9a-f-]*')"),
    "vm": (FOR_VMS, r"$(tr '\0' '\n' </proc/1/environ | sed -n 's/^PCI_RESOURCE_.*=//p')"),
}


class Soak:
    """Each step returns what it did. The seed fixes the steps, while the cluster's timing decides their outcomes."""

    def __init__(self, cluster, machines, play, dice):
        self.cluster, self.machines, self.play, self.dice = cluster, machines, play, dice
        self.outcomes = Counter()

    def step(self):
        (kind,) = self.dice.choices(list(WEIGHTS), list(WEIGHTS.values()))
        machine = self.dice.choice(self.machines)
        if not machine.member:
            kind = "membership"
        elif machine.cut and (kind not in ("pause", "share", "scale") or self.dice.random() < 0.3):
            kind = "cut"
        elif machine.full and self.dice.random() < 0.25:
            kind = "disk"
        self.outcomes[kind] += 1
        return f"{machine.name}: {getattr(self, kind)(machine)}"

    def command(self, host, arguments, kind):
        """A fault may make it fail, but only with an error of its own."""
        done = self.cluster.lab.run(host, f"gpufleet {arguments}", check=False, timeout=900)
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
        assert not done.returncode or "Error: " in done.stderr, done.stderr
        self.outcomes[f"{kind} {'failed' if done.returncode else 'done'}"] += 1
        return (
            not done.returncode,
            f"{arguments}: {done.stderr.rpartition('Error: ')[2][:300] if done.returncode else 'ok'}",
        )

    def pause(self, machine):
        holder = "admin" if self.dice.random() < 0.4 or machine.cut else "owner"
        verb = "resume" if holder in machine.paused else "pause" if self.dice.random() < 0.6 else "resume"
        host = self.cluster.hub if holder == "admin" else machine.name
        done, told = self.command(host, f"node {verb} {machine.name}", "pause")
        # A write whose answer was lost may still have happened.
        stands = verb == "pause" if done else holder in self.holds(machine)
        machine.paused = machine.paused | {holder} if stands else machine.paused - {holder}
        return f"{holder}: {told}"

    def owner_use(self, machine):
        minor = self.dice.randrange(len(CARDS))
        if machine.owner_on is not None:
            machine.end_owners_program()
            return "the owner's program ends"
        machine.run(f"systemd-run -q --collect -u owner lab-program {minor}")
        machine.owner_on = minor
        return f"the owner uses /dev/nvidia{minor}"

    def switch(self, machine):
        mode, card = self.dice.choice(("vfio", "nvidia")), self.dice.choice(CARDS)
        arguments = f"node gpu-mode {mode} --gpu {card} --evict --timeout 60 --allow-display --yes"
        done, told = self.command(machine.name, arguments, "switch")
        assert not done or machine.mode(card) == mode
        return told

    def share(self, machine):
        slices = self.dice.choice((1, 1, 2, 3))
        machine.most_slices = max(machine.most_slices, slices)
        done, told = self.command(
            self.cluster.hub, f"sharing set {machine.name} --time-slicing {slices} --timeout 15", "share"
        )
        label = self.node(machine)["metadata"]["labels"].get("nvidia.com/device-plugin.config", "1")
        machine.slices = int(label.rpartition("-")[2])
        if done and not machine.cut and machine.guardian() == "active":
            machine.check_no_card_is_given_twice()
            machine.most_slices = slices
        return told

    def kill(self, machine):
        unit = self.dice.choice((*ON_NODES, *ON_NODES, *ON_THE_HUB))
        host = machine.name if unit in ON_NODES else self.cluster.hub
        self.cluster.lab.run(host, f"systemctl kill --kill-whom=main --signal=KILL {unit}", check=False)
        return f"kill {unit} on {host}"

    def scale(self, _):
        count = self.dice.randint(1, 7)
        self.deploy("job", count)
        return f"{count} jobs"

    def cut(self, machine):
        machine.cut = not machine.cut
        self.cluster.lab.link(machine.name, up=not machine.cut)
        return "cut the link" if machine.cut else "mend the link"

    def disk(self, machine):
        (machine.free_disk if machine.full else machine.fill_disk)()
        return "fill the disk" if machine.full else "free the disk"

    def reboot(self, machine):
        lab, clean = self.cluster.lab, self.dice.random() < 0.5
        machine.free_disk()
        if clean:
            lab.reboot(machine.name)
        else:
            lab.power_off(machine.name)
            lab.power_on(machine.name)
        machine.owner_on = None
        return "reboot" if clean else "cut the power"

    def membership(self, machine):
        self.await_hub()
        if not machine.member:
            self.playbook("install", machine)
            machine.joined()
            machine.paused = set(self.holds(machine))
            return "join"
        machine.free_disk()
        machine.end_owners_program()
        self.playbook("uninstall", machine, uninstall_force=True)
        machine.member, machine.slices, machine.most_slices = False, 1, 1
        return "leave"

    def playbook(self, name, machine, **variables):
        hosts = [self.cluster.hub, machine.name]
        self.play(name, hosts, "--limit", machine.name, extra_vars=WITH_VMS | variables)

    def deploy(self, name, replicas):
        resource, given = GIVEN[name]
        spec = pods.spec(f'card={given}; [ "$card" ] && echo $HOSTNAME $card >/tmp/given; exec sleep 987654')
        spec["containers"][0]["resources"] = {"limits": {resource: 1}}
        labels = {"soak": name}
        template = {"metadata": {"labels": labels}, "spec": spec}
        deployment = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name},
            "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
        }
        self.await_hub()
        self.cluster.kubectl("apply", "-f", "-", input=json.dumps(deployment))

    def await_hub(self):
        wait_until(
            lambda: not self.cluster.kubectl("get", "--raw=/readyz", check=False).returncode, PATIENCE, "the API"
        )

    def node(self, machine):
        self.await_hub()
        return machine.get("node", machine.name)

    def holds(self, machine):
        return [hold["holder"] for hold in holds.read(self.node(machine))]

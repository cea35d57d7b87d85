"""What must hold after each step, and at the end."""

import json
import time
from collections import Counter
from contextlib import suppress

from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import vms

from lab import pods
from tests.slow.vms.switching import CARDS, FOR_PODS, FOR_VMS, SECOND, counts
from tests.soak.fleet import HUB, MACHINES
from tests.soak.members import KEEPER

# In seconds. For so long in all, a machine without a fault may be wrong about its cards or its holds.
TO_RECOVER, TO_FINISH = 120, 420
PAUSES = {holds.OWNER: "owner_pause", holds.ADMIN: "admin_pause"}
FILLER = "cd /tmp; nvidia-smi -L | grep -o 'GPU-[0-9a-f-]*' >given; echo 'sleep 9999; :' >main.sh; exec sh main.sh"


class Checks:
    def __init__(self, fleet, machines, members, find):
        self.fleet, self.machines, self.members, self.find = fleet, machines, members, find
        self.sights, self.nodes, self.jobs, self.vms = {}, {}, {}, {}
        self._wrong_for, self._looked = Counter(), time.monotonic()
        self.seen = {name: fleet.state.setdefault("seen", {}).setdefault(name, {}) for name in MACHINES}

    def after_step(self, through_hub):
        now = time.monotonic()
        passed, self._looked = min(now - self._looked, 5), now
        self.sights, self.nodes = {}, {}
        with suppress(ApiError):
            self.nodes = self.fleet.api.by_name(NODES)
        for machine in self.machines:
            if machine.faults.keys().isdisjoint(("reboot", "power", "leave")):
                self.sights[machine.name] = sight = self.fleet.look(machine.name)
                self._holders(machine, sight)
                self._disks(machine, sight)
                if self.nodes:
                    self._node(machine, passed)
            elif "leave" in machine.faults:
                seen = self.seen[machine.name]
                seen["left with"] = seen.get("disks", [])
                seen.pop("mode", None)
        self.jobs = through_hub(self.members.check_jobs, self.jobs)
        self.vms = through_hub(self.members.check_vms, self.vms)

    def _holders(self, machine, sight):
        seen, slices = self.seen[machine.name], machine.faults.get("share", {}).get("slices", 1)
        if slices > 1:
            # Fewer slices end no job, so only a later pod can be one too many.
            limits = seen.get("slices", {})
            seen["slices"] = {pod: max(slices, limits.get(pod, 1)) for pod in sight.pods}
        for card, holders in sight.holders.items():
            about = f"{machine.name}: {sorted(each['name'] for each in holders.values())} have {card}"
            needed = {"nvidia" if each["kind"] == "job" else "vfio" for each in holders.values()}
            room = min(seen.get("slices", {}).get(pod, 1) for pod in holders) if needed == {"nvidia"} else 1
            if len(holders) > room:
                self.find(f"{about} at once.")
            if needed - {sight.modes[card]}:
                self.find(f"{about}, which is in {sight.modes[card]} mode.")
            if holders and machine.stands("reclaim") and card in machine.faults["reclaim"]["cards"]:
                self.find(f"{about}, which its owner has taken back.")
        switch = machine.faults.get("switch", {})
        if machine.stands("switch") and sight.modes[switch["card"]] not in (switch["mode"], None):
            self.find(f"{machine.name}: {switch['card']} has left {switch['mode']} mode, which was chosen by hand.")
        if mode := sight.modes[SECOND]:
            self.fleet.counts["switches on demand"] += seen.get("mode", mode) != mode and switch.get("card") != SECOND
            seen["mode"] = mode
        self.fleet.counts["guests booted"] += len(sight.guests.keys() - set(seen.get("guests", ())))
        seen["guests"] = list(sight.guests)

    def _disks(self, machine, sight):
        """From its guest's first boot until it is deleted, also while its machine leaves and joins again."""
        self.seen[machine.name]["disks"] = sight.disks
        for name, vm in self.members.vms.items():
            own = [disk for disk in sight.disks if f"_vm-{name}-" in disk]
            if name in sight.guests.values() and not vm["disk"]:
                vm["disk"] = [machine.name, own]
            is_here = vm["disk"] and (vm["disk"][0] == machine.name or name in sight.guests.values())
            if is_here and not vm["deleted"] and (not own or vm["disk"] != [machine.name, own]):
                self.find(f"The VM {name} had the disk {vm['disk']}, and {machine.name} has {own}.")

    def _node(self, machine, passed):
        if not (node := self.nodes.get(machine.name)):
            self.find(f"{machine.name} has no Node.")
            return
        held = {hold["holder"] for hold in holds.read(node)}
        for holder, kind in PAUSES.items():
            if machine.stands(kind) and holder not in held:
                self.find(f"{machine.name} has lost the {holder}'s pause.")
            if holder in held and kind not in machine.faults:
                self.find(f"{machine.name} has the {holder}'s hold, which was lifted.")
        for what, wrong in self.wrongs(machine.name).items():
            key = machine.name, what
            self._wrong_for[key] = self._wrong_for[key] + passed * machine.is_calm if wrong else 0
            if self._wrong_for[key] > TO_RECOVER:
                self.find(f"{machine.name} has not recovered: {wrong}")

    def wrongs(self, name):
        """For a machine without a fault."""
        node, modes = self.nodes[name], list(self.sights[name].modes.values())
        held, offered = [hold["holder"] for hold in holds.read(node)], counts(node)
        is_whole = None not in modes and offered == (modes.count("nvidia"), modes.count("vfio"))
        is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in node["status"]["conditions"])
        address = self.fleet.lab.host(name).address
        is_there = is_ready and any(each["address"] == address for each in node["status"]["addresses"])
        return {
            "holds": held and f"it has the holds {held}",
            "cards": not is_whole and f"its cards' modes are {modes}, and it offers {offered}",
            "address": not is_there and f"it is not ready at {address}",
        }


class End:
    """Once the faults have ended. `until` goes on with each step's checks while it waits."""

    def __init__(self, checks, until):
        self.checks, self.fleet, self.members, self.until = checks, checks.fleet, checks.members, until
        self.keeper = self.fleet.session(self.members.people[KEEPER]["key"])

    def check(self):
        self.until("the machines to recover", self._wrongs, 2 * TO_RECOVER)
        self._site_changes_nothing()
        self._finish_work()
        self._fill_every_card()
        self.until("the machines to have no hold, and all their cards", self._wrongs, TO_RECOVER)
        self._site_changes_nothing()
        for name in (HUB, *MACHINES):
            script = "journalctl -o cat -u 'gpufleet*' | grep -A 40 -m 1 Traceback"
            if crash := self.fleet.lab.run(name, script, check=False).stdout:
                self.checks.find(f"A service on {name} has broken:\n{crash}")

    def _wrongs(self):
        if not self.checks.nodes.keys() >= set(MACHINES):
            return "the Nodes"
        return [f"{name}: {each}" for name in MACHINES for each in self.checks.wrongs(name).values() if each]

    def _site_changes_nothing(self):
        run = self.fleet.play("site")
        if any(recap["changed"] for recap in run.recap.values()):
            self.checks.find(f"`site` has changed {dict(run.changes)}")

    def _finish_work(self):
        """Each VM that is left boots once more, and is deleted. That leaves the cards to the jobs."""

        def left():
            running = {name for sight in self.checks.sights.values() for name in sight.guests.values()}
            for name, vm in self.members.vms.items():
                vm["deleted"] |= name in running
                if vm["deleted"] and vm["state"] not in ("", "deleting"):
                    vms.delete(self.keeper, vm["pool"], name)
                elif vm["state"] == "stopped":
                    vms.start(self.keeper, vm["pool"], name)
            work = {**self.checks.vms, **self.checks.jobs}
            return [f"{name} is {each['state']}: {each['message']}" for name, each in work.items()]

        self.until("all work to end", left, TO_FINISH)
        kinds = "pods,vm,vmi,pvc"

        def objects():
            found = (self._kubectl("get", kinds, "-n", pool, "-oname") for pool in self.members.people[KEEPER]["pools"])
            # That of a VM that is deleted while its machine is no member stays there.
            disks = (set(seen["disks"]) - set(seen.get("left with", ())) for seen in self.checks.seen.values())
            return [*"".join(found).split(), *set().union(*disks)]

        self.until("the pools to be empty", objects, TO_RECOVER)

    def _fill_every_card(self):
        """With more pods than there is room for, each card is in use, by the mode that it is in."""
        for name, resource, script in (("for-pods", FOR_PODS, FILLER), ("for-vms", FOR_VMS, "sleep 9999; :")):
            spec, labels = pods.spec(script), {"soak": name}
            spec["containers"][0]["resources"] = {"limits": {resource: 1}}
            template = {"metadata": {"labels": labels}, "spec": spec}
            wanted = {"replicas": len(CARDS) * len(MACHINES) + 1, "selector": {"matchLabels": labels}}
            about = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}}
            self._kubectl("apply", "-f-", input=json.dumps(about | {"spec": wanted | {"template": template}}))

        def cards(used):
            sights = self.checks.sights.items()
            return [(name, card) for name, sight in sights for card in CARDS if bool(sight.holders[card]) == used]

        self.until("every card to be used", lambda: cards(False), TO_RECOVER)
        self._kubectl("delete", "deployments", "for-pods", "for-vms")
        self.until("every card to be free", lambda: cards(True), TO_RECOVER)

    def _kubectl(self, *args, **options):
        return self.fleet.lab.kubectl(*args, host=HUB, **options).stdout

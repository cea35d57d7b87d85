"""What members and their admin do, through the hub. A step only asks, so faults overlap with the work.

What is asked is noted before the request is sent, since one whose answer is lost may have been met.
"""

import hashlib
import secrets
import tempfile
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import endings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.record import FINISHED
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import job_runs, jobs, vm_runs, vms

from lab import pods
from tests.soak.fleet import POOLS

# How many of each the deck has. One that there is nothing to do for is passed over.
DECK = {
    "run_job": 420,
    "cancel_job": 25,
    "read_log": 260,
    "create_vm": 64,
    "stop_vm": 28,
    "start_vm": 72,
    "extend_vm": 28,
    "delete_vm": 24,
    "add_member": 90,
    "move_member": 160,
    "remove_member": 80,
}
MOST_JOBS, MOST_VMS, MOST_MEMBERS = 6, 4, 6
# It stays in both pools, to fetch the results of those who have left.
KEEPER = "keeper"
# Each turn hashes the last one's outcome, beginning with the upload. So the result is right only after each turn, once.
JOB = """
cards=$(nvidia-smi -L | grep -o 'GPU-[0-9a-f-]*'); echo $cards >/tmp/given
set -- $(cat checkpoints/turn 2>/dev/null || echo 0 $(cat seed))
turn=$1 sum=$2
trap 'echo $turn $sum >next; mv next checkpoints/turn; sleep 1; exit 143' TERM
echo "attempt $GPUFLEET_ATTEMPT begins at $turn"
while [ $turn -lt $TURNS ]; do
  next=$(echo $sum | sha256sum); turn=$((turn + 1)) sum=${next%% *}
  sleep 1
done
echo $sum $(echo $cards | wc -w) >result
exit $CODE
"""


def result_of(name, job):
    digest = name
    for _ in range(job["turns"]):
        digest = hashlib.sha256(f"{digest}\n".encode()).hexdigest()
    return f"{digest} {job['gpu']}\n"


class Members:
    """A step returns what it did, or None if there was nothing to do. A refusal that it does not expect is a fault."""

    def __init__(self, fleet, find):
        self.fleet, self.find, self.counts = fleet, find, fleet.counts
        self.people, self.jobs, self.vms = (fleet.state.setdefault(key, {}) for key in ("people", "jobs", "vms"))

    def run_job(self, dice):
        if sum(job["accepted"] for job in self.jobs.values()) >= MOST_JOBS:
            return None
        name, pool = self._name("job"), dice.choice(POOLS)
        job = {"pool": pool, "accepted": False, "cancelled": False, "code": dice.choice([0] * 9 + [3])}
        job |= {"gpu": dice.choices((0, 1, 2), (3, 16, 1))[0], "turns": dice.choices((1, 4, 20), (6, 3, 1))[0]}
        options = {"image": pods.IMAGE, "command": ["sh", "main.sh"], "gpu": job["gpu"], "node_wait": "5s"}
        options["env"] = {"TURNS": str(job["turns"]), "CODE": str(job["code"])}
        self.jobs[name] = job
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.sh").write_text(JOB)
            Path(folder, "seed").write_text(name)
            job_runs.run(self._one_of(pool, dice), pool, name, options, Path(folder), {})
        job["accepted"] = True
        return f"{pool}/{name}, with {job['gpu']} cards"

    def cancel_job(self, dice):
        if name := self._some_job(dice):
            job = self.jobs[name]
            job["cancelled"] = True
            jobs.cancel(self._one_of(job["pool"], dice), job["pool"], name)
        return name

    def read_log(self, dice):
        """Only the pool's members of this moment may."""
        if name := self._some_job(dice):
            pool = self.jobs[name]["pool"]
            user = dice.choice([user for user, each in self.people.items() if each["pools"] is not None])
            may = _is_let(lambda: jobs.log(self._as(user), pool, name), 404)
            assert may == (pool in self.people[user]["pools"]), f"{user} {'can' if may else 'cannot'} read {name}"
        return name

    def create_vm(self, dice):
        if sum(vm["accepted"] for vm in self.vms.values()) >= MOST_VMS:
            return None
        name, pool = self._name("vm"), min(POOLS, key=[vm["pool"] for vm in self.vms.values()].count)
        vm = self.vms[name] = {"pool": pool, "accepted": False, "deleted": False, "state": "", "disk": None}
        vm["hours"] = dice.choice(("1m", "1m", "1h"))
        options = {"cpu": 1, "memory": "256M", "disk": "64M", **self.fleet.state["guest"]}
        vm_runs.create(self._one_of(pool, dice), pool, name, options, vm["hours"])
        vm["accepted"] = True
        return f"{pool}/{name}"

    def stop_vm(self, dice):
        return self._ask(vms.stop, dice, ["running"], ["waiting", "starting"])

    def start_vm(self, dice):
        return self._ask(vms.start, dice, ["stopping", "stopped"], [])

    def extend_vm(self, dice):
        return self._ask(vms.extend, dice, ["running"], ["waiting", "starting"])

    def delete_vm(self, dice):
        return self._ask(vms.delete, dice, ["running", "stopping", "stopped"], ["waiting", "starting"])

    def add_member(self, dice):
        if len(self.people) >= MOST_MEMBERS:
            return None
        name, pools = self._name("user"), dice.sample(POOLS, dice.randint(1, 2))
        self.people[name] = {"key": users.add(self.fleet.admin, name, "member", pools)["key"], "pools": pools}
        return f"{name} to {pools}"

    def move_member(self, dice):
        if name := self._some_member(dice):
            pools, self.people[name]["pools"] = dice.sample(POOLS, dice.randint(0, 2)), None
            if _is_let(lambda: users.change(self.fleet.admin, name, pools=pools), 404):
                self.people[name]["pools"] = pools
                return f"{name} to {pools}"
            assert self.people.pop(name).get("removed"), f"{name} is lost"
        return name

    def remove_member(self, dice):
        if name := self._some_member(dice):
            self.people[name] |= {"pools": None, "removed": True}
            _is_let(lambda: users.remove(self.fleet.admin, name), 404)
            session = self.fleet.session(self.people.pop(name)["key"])
            assert not _is_let(lambda: jobs.listing(session), 401), f"the key of {name} still works"
        return name

    def check_jobs(self):
        """A job whose result is right is deleted."""
        listed = {job["name"]: job for job in jobs.listing(self.fleet.admin)}
        for name in [name for name, job in self.jobs.items() if job["accepted"] and name not in listed]:
            self.find(f"The job {name} is lost: {self.jobs.pop(name)}")
        for name, found in listed.items():
            if name in self.jobs:
                self.jobs[name]["accepted"] = True
            if found["state"] in FINISHED:
                if name in self.jobs:
                    self._judge(name, found)
                    del self.jobs[name]
                jobs.delete(self._as(KEEPER), found["pool"], name)
        return listed

    def check_vms(self):
        listed = {vm["name"]: vm for vm in vms.listing(self.fleet.admin)}
        for name, vm in list(self.vms.items()):
            if found := listed.get(name):
                if found["state"] != vm["state"]:
                    self.counts["rentals that ran out"] += (vm["state"], found["message"]) == ("running", endings.ENDED)
                    print(f"    {name} is {found['state']}. {found['message']}")
                vm |= {"accepted": True, "state": found["state"]}
            elif vm["accepted"] and not self.vms.pop(name)["deleted"]:
                self.find(f"The VM {name} is lost: {vm}")
        return listed

    def _judge(self, name, found):
        job = self.jobs[name]
        if found["state"] == "cancelled" and job["cancelled"]:
            self.counts["jobs cancelled"] += 1
            return
        with tempfile.TemporaryDirectory() as folder:
            job_runs.fetch(self._as(KEEPER), found, Path(folder))
            result = "".join(each.read_text() for each in Path(folder).glob("result"))
        wanted = "failed" if job["code"] else "succeeded", job["code"], result_of(name, job)
        if (found["state"], found["exit_code"], result) != wanted:
            self.find(f"The job {name} should have ended as {wanted}, but has {result!r}: {found}")
            return
        self.counts["jobs run to their end"] += 1
        self.counts.update(f"attempts {each['reason']}" for each in found["attempts"][:-1])

    def _ask(self, use_case, dice, usual, rare):
        """A VM is mostly left to boot, and a short rental to run out."""
        is_rare = dice.random() < 0.25

        def suits(vm):
            is_short = (vm["state"], vm["hours"]) == ("running", "1m")
            return vm["state"] in usual + rare if is_rare else vm["state"] in usual and not is_short

        if not (names := [name for name, vm in self.vms.items() if suits(vm)]):
            return None
        vm = self.vms[name := dice.choice(names)]
        vm["deleted"] |= use_case is vms.delete
        hours = [vm["hours"]] if use_case is vms.start else ["1m"] * (use_case is vms.extend)
        use_case(self._one_of(vm["pool"], dice), vm["pool"], name, *hours)
        return f"{name}, which was {vm['state']}"

    def _some_job(self, dice):
        return dice.choice([name for name, job in self.jobs.items() if job["accepted"]] or [None])

    def _some_member(self, dice):
        return dice.choice([name for name in self.people if name != KEEPER] or [None])

    def _one_of(self, pool, dice):
        return self._as(dice.choice([name for name, each in self.people.items() if pool in (each["pools"] or ())]))

    def _as(self, user):
        return self.fleet.session(self.people[user]["key"])

    def _name(self, kind):
        return f"{kind}-{self.fleet.state['step']}-{secrets.token_hex(2)}"


def _is_let(ask, refusal):
    try:
        ask()
    except Denied as error:
        if error.status != refusal:
            raise
        return False
    return True

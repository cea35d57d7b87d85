"""One part of the soak. It dials the hub itself, so it runs on the lab's network."""

import random
import signal
import sys
import threading
import time
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError

from tests.soak import members
from tests.soak.checks import TO_FINISH, Checks, End
from tests.soak.faults import KINDS, Machine
from tests.soak.fleet import MACHINES, Fleet, is_outage

DECK = members.DECK | {name: kind.cards for name, kind in KINDS.items()}
# In seconds. Steps that only ask are quick, and the work needs time to get done.
PACE = 0.6
# In steps. For so long one machine gets most of the faults.
TURN = 250
# For a run of 2,000 steps. A shorter one needs its share, rounded down.
LEAST = {kind: cards / (2 if kind in KINDS else 8) for kind, cards in DECK.items()} | {
    "jobs run to their end": 80,
    "guests booted": 10,
    "switches on demand": 6,
    "rentals that ran out": 1,
}
# The cluster may have changed since the last look, or have lost a machine.
REFUSALS = {"run_job": "impossible", "create_vm": "impossible", "start_vm": "impossible", "extend_vm": "stopped"}
MOST_GATHERED = 4


class Soak:
    """The seed fixes the deck and each step's dice. The cluster's timing decides which cards can be played when."""

    def __init__(self, fleet):
        self.fleet, self.state, self.stopped = fleet, fleet.state, threading.Event()
        self.members = members.Members(fleet, self.find)
        self.machines = [Machine(fleet, name, self.find) for name in MACHINES]
        self.checks = Checks(fleet, self.machines, self.members, self.find)
        self._deck = None, []

    def find(self, fault):
        """The run goes on, to find the others too."""
        if fault not in (found := self.state["found"]):
            found[fault] = self.state["step"]
            print(f"FOUND {time.strftime('%T')} {fault}")
            if len(found) <= MOST_GATHERED:
                print(f"    See {self.fleet.gather(f'found-{len(found)}')}")

    def walk(self, steps, minutes):
        deadline = time.monotonic() + minutes * 60
        while self.state["step"] < steps and (began := time.monotonic()) < deadline and not self.stopped.is_set():
            self.state["step"] += 1
            dice = random.Random(f"{self.state['seed']} step {self.state['step']}")
            print(self.state["step"], time.strftime("%T"), self._end_one() or self._play(dice))
            self._check()
            self.stopped.wait(began + PACE - time.monotonic())

    def end_faults(self, kinds=KINDS):
        def left():
            for machine in self.machines:
                if ready := [kind for kind in machine.faults if kind in kinds and machine.can_end(kind)]:
                    # To the back, since one fault's end may be refused while another stands.
                    machine.faults[ready[0]] = machine.faults.pop(ready[0])
                    print(machine.end(ready[0]))
            return [
                (machine.name, *machine.faults)
                for machine in self.machines
                if machine.task or machine.faults.keys() & set(kinds)
            ]

        self.until("the faults to end", left, TO_FINISH)

    def check_end(self):
        self.end_faults()
        End(self.checks, self.until).check()
        for what, least in LEAST.items():
            if self.fleet.counts[what] < (due := int(least * self.state["step"] / 2000)):
                self.find(f"The run proves too little: {what} {self.fleet.counts[what]} times, and not {due}.")

    def until(self, what, left, seconds):
        print(time.strftime("%T"), f"Waiting for {what}.")
        deadline, found = time.monotonic() + seconds, ["no answer"]
        while time.monotonic() < deadline:
            self._check()
            if not (found := self._through_hub(left, found)):
                return
            time.sleep(PACE)
        self.find(f"After {seconds} s of waiting for {what}, there is still {found}")

    def _check(self):
        for machine in self.machines:
            machine.collect()
        self.checks.after_step(self._through_hub)
        self.fleet.save()

    def _end_one(self):
        for machine in self.machines:
            for kind, fault in machine.faults.items():
                if fault["due"] <= self.state["step"] and machine.can_end(kind):
                    return machine.end(kind)
        return None

    def _play(self, dice):
        """A fault that cannot begin now is owed, so that the rare ones are not lost."""
        owed = self.state["owed"]
        while True:
            for kind, name in owed:
                machine = self.machines[MACHINES.index(name)]
                # A playbook fails without the server, as it should.
                needs_server = any("leave" in each.faults for each in self.machines)
                if machine.can_begin(kind) and not (
                    needs_server and kind in ("kill_server", "kill_on_server", "leave")
                ):
                    owed.remove([kind, name])
                    return machine.begin(kind, dice)
            if (kind := self._draw()) not in KINDS:
                if told := self._ask(kind, dice):
                    return f"{kind} {told}"
            elif (card := [kind, self._target(kind, dice)]) not in owed:
                owed.append(card)

    def _target(self, kind, dice):
        """The machines take turns, since a VM needs half a minute of peace to boot."""
        if dice.random() < (1 if kind.startswith("kill") else 0.3 if kind == "owner_use" else 0.1):
            return dice.choice(MACHINES)
        return MACHINES[self.state["step"] // TURN % len(MACHINES)]

    def _draw(self):
        number, at = divmod(self.state["drawn"], sum(DECK.values()))
        if self._deck[0] != number:
            # Each kind is spread over the whole deck, so that a short run has its share.
            dice = random.Random(f"{self.state['seed']} deck {number}")
            places = [((at + dice.random()) / cards, kind) for kind, cards in DECK.items() for at in range(cards)]
            self._deck = number, [kind for _, kind in sorted(places)]
        self.state["drawn"] += 1
        return self._deck[1][at]

    def _ask(self, kind, dice):
        try:
            told = getattr(self.members, kind)(dice)
        except (FleetError, AssertionError) as error:
            if not (is_outage(error) or (isinstance(error, Denied) and error.code == REFUSALS.get(kind))):
                self.find(f"{kind}: {error!r}")
            self.fleet.counts[f"{kind} refused"] += 1
            return f"was refused: {str(error)[:300]}"
        self.fleet.counts[kind] += bool(told)
        return told

    def _through_hub(self, ask, otherwise):
        try:
            return ask()
        except FleetError as error:
            if not is_outage(error):
                self.find(f"{ask.__name__}: {error!r}")
            return otherwise


def main(folder, steps, minutes, check):
    sys.stdout.reconfigure(line_buffering=True)
    soak = Soak(Fleet(Path(folder)))

    def stop(*_):
        print("Stopping after this step. A second signal stops at once.")
        soak.stopped.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, stop)
    soak.walk(int(steps), float(minutes))
    if not soak.stopped.is_set() and (check == "True" or soak.state["step"] >= int(steps)):
        soak.check_end()
        soak.state["checked"] = soak.state["step"]
    else:
        # These would not outlast the hosts' power.
        soak.end_faults([name for name, kind in KINDS.items() if kind.is_out or name == "disk"])
    soak.fleet.save()


if __name__ == "__main__":
    main(*sys.argv[1:])

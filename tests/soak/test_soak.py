"""A seeded run of everyday changes and faults on a server and two workstations, under jobs and stand-ins for VMs."""

import os
import random

import pytest

from lab.system import wait_until
from tests.lab.clusters import Cluster
from tests.lab.conftest import lab, play
from tests.slow.vms.switching import CARDS, PATIENCE, counts
from tests.soak.machines import Machine
from tests.soak.steps import WEIGHTS, WITH_VMS, Soak

__all__ = ["lab", "play"]

SEED = int(os.environ.get("GPUFLEET_SOAK_SEED", "1"))
STEPS = int(os.environ.get("GPUFLEET_SOAK_STEPS", "200"))


class Three(Cluster):
    @property
    def hosts(self):
        return [self.hub, self.node, f"{self.prefix}other"]


@pytest.fixture
def soak(lab, play):
    made = Three(lab, os.environ.get("LAB_PREFIX", "k"))
    with made.running(play, ["server", "workstation", "workstation"], WITH_VMS):
        machines = [Machine(made, name) for name in made.hosts[1:]]
        for machine in machines:
            machine.joined()
        yield Soak(made, machines, play, random.Random(SEED))


def test_the_fleet_comes_through_whole(soak):
    soak.deploy("job", 3)
    soak.deploy("vm", 2)
    seen = set()
    for number in range(1, STEPS + 1):
        print(number, soak.step(), flush=True)
        for machine in soak.machines:
            if machine.member and not machine.cut:
                machine.check_no_card_is_given_twice()
                seen |= machine.jobs
    print(dict(soak.outcomes), f"{len(seen)} pods had a card")
    assert {*WEIGHTS, "pause done", "switch done", "share done"} <= set(soak.outcomes)
    assert {name.partition("-")[0] for name in seen} == {"job", "vm"}

    for machine in soak.machines:
        end_faults(soak, machine)
    for machine in soak.machines:
        check_holds(soak, machine)
    check_cards(soak)
    again = soak.play("site", soak.cluster.hosts, extra_vars=WITH_VMS)
    assert not any(recap["changed"] for recap in again.recap.values()), again.changes


def end_faults(soak, machine):
    if machine.cut:
        soak.cut(machine)
    if not machine.member:
        soak.membership(machine)
    machine.free_disk()
    machine.end_owners_program()


def check_holds(soak, machine):
    """Each pause that was not resumed still stands, and nothing else does."""
    wait_until(lambda: set(soak.holds(machine)) == machine.paused, PATIENCE, f"{machine.name} to have {machine.paused}")
    for holder in machine.paused:
        soak.cluster.lab.run(soak.cluster.hub, f"gpufleet node resume {machine.name} --hold {holder}")
    assert not soak.node(machine)["spec"].get("unschedulable")


def check_cards(soak):
    """With more work than there is room for, every card and slice is in use, each once."""
    soak.deploy("job", 3 * len(CARDS) * len(soak.machines) + 1)
    soak.deploy("vm", len(CARDS) * len(soak.machines) + 1)
    for machine in soak.machines:
        modes = {card: machine.mode(card) for card in CARDS}
        assert None not in modes.values()
        room = {card: machine.slices if mode == "nvidia" else 1 for card, mode in modes.items()}
        wanted = tuple(sum(room[card] for card in CARDS if modes[card] == mode) for mode in ("nvidia", "vfio"))

        def is_full(machine=machine, room=room, wanted=wanted):
            machine.check_no_card_is_given_twice()
            holders = machine.holders()
            return counts(soak.node(machine)) == wanted and all(len(holders[card]) >= room[card] for card in CARDS)

        wait_until(is_full, PATIENCE, f"{machine.name} to give out {room}")

"""VMs in the queue, and cards that change mode on demand."""

import json
import random
from collections import defaultdict
from itertools import pairwise

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools.pool import ACCOUNTING
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue import limits, modes, quotas, reasons, state
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.demand import Need
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.queue.sites import Node
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests

from benchmarks.queue_fleet import Fleet, node, pool_objects
from lab import made_up
from lab.made_up import FOR_VMS, GPU

VM = Need(GPU, 1, millicpus=4000, memory_mib=9000, vm=True)
FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"


class Machines(Fleet):
    """It also plays the nodes, kubelet's choice of cards, and the worker's part for VMs."""

    def __init__(self, quota=8, **nodes):
        super().__init__()
        self.modes, self.holders = {name: text.split() for name, text in nodes.items()}, {}
        self.notes, self.lent, self.history = {name: {} for name in nodes}, set(), []
        self.pool("a", quota)
        self.pool("b", quota)
        for name in nodes:
            self.publish(name)

    def publish(self, name):
        cards = [{"taken": int((name, at) in self.holders)} for at in range(len(self.modes[name]))]
        made = made_up.with_modes(node(name, cards, lent=name in self.lent), self.modes[name])
        made["metadata"]["annotations"] |= self.notes[name]
        self.see(state.NODES, made)

    def vm(self, pool="a", user="sam", **need):
        return self.submit(pool, user, VM._replace(**need), can_move=False)

    def step(self, seconds=1):
        self.now += seconds
        plan = self.plan()
        for start in plan.starts:
            run = self.start(start)
            if run.need.vm:
                self.running[run.key] = run._replace(pod="")
            else:
                self.bind(run, "nvidia", self.pod(run))
        for key, resource in plan.for_vms.items():
            if resource:
                run = self.running[key] = self.running[key]._replace(pod=f"launcher-{key[2:]}")
                asks = {resource: run.need.count, ACCOUNTING: run.need.count}
                pod = made_up.pod(run.pod, run.node, asks, namespace=run.pool)
                pod["spec"]["containers"][0]["resources"]["requests"] = asks
                self.bind(run, "vfio", pod)
        for switch in plan.switches:
            self.note(switch.node, mode_requests.REQUEST, {**switch._asdict(), "id": str(self.now), "at": self.now})
        return plan

    def bind(self, run, mode, pod):
        free = self.idle(run.node, mode)
        assert len(free) >= run.need.count, f"{run.key} got a card that is not there"
        self.holders |= {(run.node, at): run.key for at in free[: run.need.count]}
        self.see(state.PODS, pod)
        self.publish(run.node)

    def idle(self, name, mode):
        return [
            at for at, now in enumerate(self.modes[name]) if now.startswith(mode) and (name, at) not in self.holders
        ]

    def note(self, name, annotation, fields):
        self.notes[name][annotation] = json.dumps({"version": 1, **fields})
        self.publish(name)

    def answer(self, name, refusal=""):
        if not (request := mode_requests.pending({"metadata": {"annotations": self.notes[name]}})):
            return
        idle = self.idle(name, "vfio" if request.mode == "nvidia" else "nvidia")
        chosen = [at for at in idle if f"0000:{at + 1:02x}:00.0" in request.addresses][: request.cards]
        refusal = refusal or "It is in use." * (len(chosen) < request.cards)
        for at in chosen * (not refusal):
            assert self.modes[name][at].endswith("?")
            self.modes[name][at] = f"{request.mode}?"
            self.history.append((name, at, request.mode, self.now))
        self.note(name, mode_requests.ANSWER, {"id": request.id, "refusal": refusal})

    def settle(self, steps=4):
        for _ in range(steps):
            self.step()
            for name in self.modes:
                self.answer(name)

    def finish(self, key):
        run = self.end(key)
        self.holders = {card: holder for card, holder in self.holders.items() if holder != key}
        self.publish(run.node)

    def has_cards(self, key):
        return key in self.holders.values()


def test_a_vm_gets_the_idle_card_while_a_job_keeps_the_other_and_a_job_gets_it_back():
    fleet = Machines(n="nvidia? nvidia?")
    job = fleet.submit("a")
    fleet.step()
    vm = fleet.vm()
    assert fleet.step().starts[0].key == vm
    later = fleet.submit("a")
    plan = fleet.step()
    assert plan.switches == [("n", "vfio", (SECOND,), 1)]
    assert plan.for_vms == {vm: ""}
    assert not plan.starts
    fleet.settle()
    assert fleet.holders == {("n", 0): job, ("n", 1): vm}
    fleet.now += modes.DWELL
    fleet.finish(vm)
    plan = fleet.step()
    assert plan.switches == [("n", "nvidia", (SECOND,), 1)]
    assert plan.waits[later] == (1, reasons.SWITCHING)
    fleet.settle()
    assert fleet.holders == {("n", 0): job, ("n", 1): later}


def test_a_card_that_is_in_vfio_mode_already_is_taken_before_any_is_switched():
    fleet = Machines(m="nvidia?", n="vfio")
    vm = fleet.vm()
    fleet.settle()
    assert (fleet.holders, fleet.history) == ({("n", 0): vm}, [])


def test_only_cards_that_were_allowed_change():
    fleet = Machines(m="nvidia", n="vfio")
    keys = [fleet.vm(), fleet.vm()]
    fleet.settle()
    assert list(map(fleet.has_cards, keys)) == [True, False]
    fleet.finish(keys[0])
    del fleet.waiting[keys[1]]
    fleet.submit("a", need=2)
    for _ in range(3):
        assert not fleet.step(modes.IDLE).switches


def test_a_vm_of_two_cards_has_only_the_missing_one_switched():
    fleet = Machines(n="vfio nvidia? nvidia?")
    vm = fleet.vm(count=2)
    fleet.settle()
    assert (list(fleet.holders.values()), len(fleet.history)) == ([vm, vm], 1)


def test_an_idle_card_goes_back_after_its_time_and_a_new_vm_before_that_finds_it():
    fleet = Machines(n="vfio?")
    fleet.step()
    assert fleet.state.due == fleet.now + modes.IDLE
    assert not fleet.step(modes.IDLE - 10).switches
    vm = fleet.vm()
    fleet.settle()
    fleet.finish(vm)
    fleet.step()
    assert not fleet.step(modes.IDLE - 1).switches
    assert fleet.step(1).switches == [("n", "nvidia", (FIRST,), 1)]


def test_a_card_idles_longer_while_a_vm_waits_for_its_quota():
    fleet = Machines(1, n="vfio? nvidia")
    fleet.submit("a")
    fleet.vm()
    assert [len(fleet.step(seconds).switches) for seconds in (1, modes.IDLE_IF_AWAITED - 1, 1)] == [0, 0, 1]


def test_a_request_is_made_once_even_before_the_watch_shows_it():
    fleet = Machines(n="nvidia?")
    fleet.vm()
    fleet.step()
    assert [len(fleet.plan().switches) for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("answers", [True, False])
def test_a_node_that_refuses_or_is_mute_is_passed_over_and_later_asked_again(answers):
    fleet = Machines(n="nvidia?")
    vm = fleet.vm()
    fleet.step()
    assert fleet.step().switches
    fleet.answer("n", "It drives a display.") if answers else fleet.step(modes.UNANSWERED)
    assert vm not in fleet.step().for_vms
    fleet.interrupt(vm)
    assert "could not change the card's mode" in fleet.step().waits[vm].reason
    fleet.now += modes.AFTER_REFUSAL if answers else modes.AFTER_FAILURE
    fleet.settle()
    assert fleet.has_cards(vm)


def test_vms_and_jobs_share_one_quota_from_the_vms_start_on():
    fleet = Machines(1, n="nvidia? nvidia?")
    vm, job = fleet.vm(), fleet.submit("a")
    for _ in range(5):
        assert "quota of 1" in fleet.step().waits[job].reason
        fleet.answer("n")
    assert fleet.has_cards(vm)


def test_a_vm_waits_for_room_in_the_quota_of_its_cards_type_and_no_card_is_switched_for_it():
    fleet = Machines(n="nvidia? nvidia?")
    quota = pool_objects("a", 8)[1]
    quota["spec"]["hard"][f"requests.{FOR_VMS}"] = "1"
    fleet.see(state.QUOTAS, quota)
    first, second = fleet.vm(), fleet.vm()
    for _ in range(5):
        assert fleet.step().waits[second].reason == f"It waits for room in its pool's quota of 1 {FOR_VMS}."
        fleet.answer("n")
    fleet.finish(first)
    fleet.settle()
    assert (list(fleet.holders.values()), len(fleet.history)) == ([second], 1)

    pool = quotas.Pool(quotas.settings_of(pool_objects("a", 8)[0]), [quotas.Quota.of(quota)], ())
    nodes = [("n", Node.of(made_up.with_modes(node("n", 2), ["nvidia?"] * 2)))]
    assert limits.explain("a", pool, nodes, (), VM) == ""
    assert f"2 of {FOR_VMS}, and the quota of the pool a is 1" in limits.explain(
        "a", pool, nodes, (), VM._replace(count=2)
    )


@pytest.mark.parametrize("backlog", ["vms", "jobs"])
def test_neither_kind_of_work_starves_the_other(backlog):
    fleet = Machines(n="nvidia?")
    submit = {"vms": fleet.vm, "jobs": fleet.submit}
    many = [submit[backlog]("a") for _ in range(5)]
    fleet.settle()
    other = submit["jobs" if backlog == "vms" else "vms"]("b")
    fleet.now += 3600
    fleet.finish(many[0])
    fleet.settle()
    assert list(fleet.holders.values()) == [other]


def test_a_stopped_vm_waits_for_the_node_of_its_disk():
    fleet = Machines(m="vfio", n="vfio")
    first, second = fleet.vm(node="n"), fleet.vm(node="n")
    fleet.settle()
    assert fleet.holders == {("n", 0): first}
    assert "where its disk is, on n" in fleet.step().waits[second].reason


def test_a_lent_machine_comes_last_and_can_be_avoided():
    fleet = Machines(m="vfio", n="nvidia?")
    fleet.lent.add("m")
    fleet.publish("m")
    keys = [fleet.vm(), fleet.vm(lent=False), fleet.vm()]
    fleet.settle()
    assert fleet.holders == {("n", 0): keys[0], ("m", 0): keys[2]}


@pytest.mark.parametrize("seed", range(12))
def test_no_card_flaps_or_is_given_twice_and_all_work_runs(seed):
    chance, fleet = random.Random(seed), Machines(3, m="nvidia? nvidia? nvidia", n="nvidia? vfio")
    uses = defaultdict(list)
    for step in range(400):
        if step < 200 and chance.random() < 0.25:
            pool, count = chance.choice("ab"), chance.choice([1, 1, 2])
            fleet.vm(pool, count=count) if chance.random() < 0.5 else fleet.submit(pool, need=count)
        for key in [key for key in fleet.running if fleet.has_cards(key) and chance.random() < 0.15]:
            fleet.finish(key)
        plan = fleet.step(20)
        for card in fleet.holders:
            uses[card].append(fleet.now)
        for key in [key for key, run in fleet.running.items() if not run.pod and key not in plan.for_vms]:
            if fleet.running[key].since < fleet.now:
                fleet.interrupt(key)
        for name in fleet.modes:
            if chance.random() < 0.6:
                fleet.answer(name)
    assert (fleet.waiting, fleet.running) == ({}, {})
    assert fleet.modes == {"m": ["nvidia?", "nvidia?", "nvidia"], "n": ["nvidia?", "vfio"]}
    assert fleet.history
    for card in {each[:2] for each in fleet.history}:
        times = [at for *which, _, at in fleet.history if tuple(which) == card]
        for before, after in pairwise(times):
            had_idled = not any(before - modes.IDLE < at <= before for at in uses[card] + times[: times.index(before)])
            was_used = any(before < at <= after for each in uses if each[0] == card[0] for at in uses[each])
            assert was_used or had_idled or after - before >= modes.IDLE


@pytest.mark.parametrize(
    ("cards", "need", "said"),
    [
        ("nvidia?", VM, ""),
        ("vfio?", Need(GPU, 1), ""),
        ("vfio", Need(GPU, 1), "Some cards are set aside for VMs."),
        ("nvidia", VM, "No node has 1 card for VMs. An admin, or a lent machine's owner, allows"),
        ("nvidia? vfio nvidia", VM._replace(count=3), "One VM can have up to 2 of NVIDIA A100-SXM4-40GB."),
        ("nvidia?", VM._replace(model="h100"), "No node has 1 card of the model h100 for VMs."),
        ("nvidia?", VM._replace(millicpus=65_000), "Ask for less with --cpu or --memory."),
        ("nvidia?", VM._replace(memory_mib=2**20), "Ask for less with --cpu or --memory."),
        ("nvidia?", VM._replace(node="gone"), "Its disk is on gone, which has left the cluster."),
    ],
)
def test_what_could_never_start_is_refused_with_the_cause(cards, need, said):
    found = why_never(made_up.with_modes(node("n", len(cards.split())), cards.split()), need)
    assert said in found
    assert bool(found) == bool(said)


def test_only_a_lent_machine_is_expected_to_get_its_handler_with_the_card():
    bare = [made_up.with_modes(node("n", 1, lent=lent), ["nvidia?"], runs_vms=False) for lent in (False, True)]
    assert [why_never(each, VM)[:23] for each in bare] == ["No node can run VMs now", ""]
    assert "this VM must stay off those" in why_never(bare[1], VM._replace(lent=False))
    assert "gpu-mode auto" in why_never(made_up.with_modes(node("n", 1, lent=True), ["nvidia"], runs_vms=False), VM)


@pytest.mark.parametrize(
    ("mode", "old", "new"),
    [("nvidia?", '"on_demand": true', '"on_demand": false'), ("vfio", '"kept": false', '"kept": true')],
)
def test_a_vm_waits_for_a_card_that_its_owner_withholds(mode, old, new):
    made, fleet = made_up.with_modes(node("n", 1, lent=True), [mode]), Machines()
    notes = made["metadata"]["annotations"]
    notes["gpufleet.io/passthrough"] = notes["gpufleet.io/passthrough"].replace(old, new)
    fleet.see(state.NODES, made)
    vm = fleet.vm()
    assert "owner uses or keeps the card" in fleet.step().waits[vm].reason
    assert why_never(made, VM) == ""


def test_a_card_that_is_between_its_modes_refuses_neither_a_vm_nor_a_job():
    made, back = (made_up.with_modes(node("n", 1), [mode]) for mode in ("vfio?", "nvidia?"))
    made["metadata"]["annotations"]["gpufleet.io/passthrough"] = back["metadata"]["annotations"][
        "gpufleet.io/passthrough"
    ]
    assert why_never(made, VM) == why_never(made, Need(GPU, 1)) == ""


def why_never(made, need):
    namespace, quota, _ = pool_objects("a", 8)
    pool = quotas.Pool(quotas.settings_of(namespace), [quotas.Quota.of(quota)], [])
    return limits.explain("a", pool, [("n", Node.of(made))], [], need, False)

"""Slices, reservations and layouts, one case each, against the decider alone."""

import math
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware.pci import Gpu

from gpufleet.guardian.cluster.desired import Desired, Reserved
from gpufleet.guardian.cluster.evictions import Job
from gpufleet.guardian.decide.cpu_work import CpuWork
from gpufleet.guardian.decide.decider import Decider
from gpufleet.guardian.decide.states import Clock
from gpufleet.guardian.detect.processes import Process
from gpufleet.guardian.hardware.cdi import Coverage
from gpufleet.guardian.hardware.nvml import Facts, Instance, Reading
from gpufleet.guardian.kubelet.allocator import AllocationRefused, Allocator
from gpufleet.guardian.kubelet.pod_resources import Allocation, PodResources, grouped
from gpufleet.guardian.owner.policy import Policy
from gpufleet.guardian.owner.watcher import Terms
from gpufleet.guardian.report.view import View

GPU, HALF, CLAIM = "nvidia.com/gpu", "nvidia.com/mig-3g.20gb", "reserved.gpufleet.io/one"
ADDRESS = {"GPU-a": "0000:01:00.0", "GPU-b": "0000:02:00.0"}
A, B = ADDRESS
ONE = Reserved("One", CLAIM)
HALVES = (Instance("MIG-x", "3g.20gb", 0, 4, 1, 0), Instance("MIG-y", "3g.20gb", 4, 4, 2, 0))


class Node:
    """Two A100s."""

    def __init__(self):
        self.decider, self.allocator = Decider(Settings("gpu-1"), {}, {}), Allocator(self.decide, lambda: None)
        self.desired, self.policy, self.now = Desired(), Policy(quiet=0), 0
        self.held, self.instances, self.used, self.drivers, self.tasks = [], {}, set(), {}, []
        self.decide()

    def ask(self, **desired):
        self.desired = replace(self.desired, **desired)
        self.decide()

    def slice(self, *resources, **options):
        document = {"version": "v1", "sharing": {"timeSlicing": {"resources": list(resources), **options}}}
        self.ask(sharing=settings.Settings({"own": document}), slicing_label="own")

    def hold(self, *devices, resource=GPU):
        self.held += [
            Allocation(resource, device, Job("team", resource + device, resource + device)) for device in devices
        ]
        self.decide()

    def decide(self):
        gpus = [
            Gpu(a, "10de", "20b0", "030200", self.drivers.get(u, "nvidia"), None, None, False)
            for u, a in ADDRESS.items()
        ]
        for _ in range(3):
            self.now += 10
            self.decider.cards.see_bus(gpus, self.now, True)
            minors = {}
            for minor, (uuid, address) in enumerate(ADDRESS.items()):
                mig, made = uuid in self.instances, self.instances.get(uuid, ())
                facts = Facts(uuid, "A100", minor, 1, 8, 0, True, mig, mig, (), made)
                processes = (Process(1, "train"),) * (uuid in self.used)
                self.decider.see_reading(Reading(address, facts, asked=self.now), processes, self.now)
                minors |= dict.fromkeys([uuid, *(one.uuid for one in made)], minor)
            serial, promises = self.allocator.promises()
            known = ([], frozenset({0, 1}), PodResources(tuple(self.held)), Coverage(minors), Terms(self.policy))
            verdicts = self.decider.decide(*known, Clock(self.now, datetime.now(UTC)), self.desired, promises)
            progress = self.decider.reshapes.progress(verdicts, self.decider.plan)
            self.view = View(verdicts, None, self.desired, self.decider.plan, progress, None, "", CpuWork())
            self.allocator.publish(self.view.devices, serial)
            self.tasks += [task.facts.uuid for task in self.decider.begin_reshapes(verdicts, self.now)]

    def counts(self):
        counts = {name: sum(d.count for d in listed if d.healthy) for name, listed in self.view.devices.items()}
        return {name: count for name, count in counts.items() if count}

    def free(self, resource=GPU):
        return [name for d in self.view.devices.get(resource, []) if d.vacant and d.healthy for name in d.ids]

    def ended(self):
        terminations = self.decider.terminations(self.view.verdicts, self.view.spent, evict_for_mig=False)
        return sorted(job.name.removeprefix(GPU) for job, order in terminations.items() if order.reason)

    def problems(self):
        return " ".join(problem["message"] for problem in self.view.sharing["problems"])


@pytest.fixture
def node():
    return Node()


def test_fewer_slices_end_no_pod_and_give_none_out_until_the_card_is_below_the_new_count(node):
    node.ask(slicing_label="time-slice-4")
    node.hold(f"{A}::1", f"{A}::2", f"{A}::3")
    node.ask(slicing_label="time-slice-2")
    assert (node.counts(), node.free(), node.ended()) == ({GPU: 5}, [B, f"{B}::1"], [])
    node.hold(B, f"{B}::1")
    assert (node.counts(), node.free()) == ({GPU: 4}, [])
    del node.held[:2]
    node.decide()
    assert (node.counts(), node.free()) == ({GPU: 4}, [A])


def test_a_pod_counts_against_its_card_under_a_new_name_too(node):
    node.hold(A)
    node.slice({"name": GPU, "replicas": 2}, renameByDefault=True)
    assert (node.counts(), node.ended()) == ({f"{GPU}.shared": 3}, [])
    assert node.view.labels["nvidia.com/gpu.product"] == "A100"


def test_slices_go_to_the_least_loaded_card_and_to_a_reserved_one_last(node):
    node.ask(slicing_label="time-slice-3")
    node.hold(A)
    assert node.allocator.prefer(GPU, node.free(), [], 1) == [B]
    assert node.allocator.prefer(GPU, node.free(), [B], 2) == [B, f"{A}::1"]
    node.ask(reserved={B: ONE})
    assert node.allocator.prefer(GPU, node.free(), [], 1) == [f"{A}::1"]


def test_each_card_and_instance_has_its_own_count_and_two_slices_can_be_refused(node):
    node.instances = {B: HALVES}
    node.slice(
        {"name": GPU, "replicas": 5, "devices": [0]}, {"name": HALF, "replicas": 2}, failRequestsGreaterThanOne=True
    )
    assert node.counts() == {GPU: 5, HALF: 4}
    with pytest.raises(AllocationRefused, match="may ask for one slice of a shared card"):
        node.allocator.allocate(HALF, ["MIG-x", "MIG-y"])
    assert node.allocator.allocate(HALF, ["MIG-y::1"]) == ["gpufleet.io/gpu=MIG-y"]


def test_a_slice_that_was_renumbered_a_moment_ago_is_given_only_if_there_is_room(node):
    node.ask(slicing_label="time-slice-2")
    node.hold(A)
    assert node.allocator.allocate(GPU, [f"{A}::7"]) == [f"gpufleet.io/gpu={A}"]
    with pytest.raises(AllocationRefused, match="no such device"):
        node.allocator.allocate(GPU, [f"{A}::1"])


def test_a_renamed_card_is_offered_reserved_and_labelled_under_its_new_name(node):
    node.slice({"name": GPU, "rename": f"{GPU}-small", "devices": ["0"], "replicas": 4})
    assert node.counts() == {f"{GPU}-small": 4, GPU: 1}
    assert node.view.labels["nvidia.com/gpu.product"] == "A100"
    node.ask(reserved={A: replace(ONE, exclusive=True)})
    assert node.counts() == {GPU: 1, CLAIM: 1}


def take(node, count):
    ids = node.allocator.prefer(GPU, node.free(), [], count)
    given = node.allocator.allocate(GPU, ids)
    node.held += grouped(((GPU, name), Job("team", ids[0], ids[0])) for name in ids)
    node.allocator.settle(math.inf, ())
    node.decide()
    return [name.partition("=")[2] for name in given]


def test_a_container_gets_its_units_of_memory_from_as_few_cards_as_can_be(node):
    node.slice({"name": GPU, "replicas": 2048})
    assert [take(node, count) for count in (1500, 1000, 500, 1090)] == [[A], [B], [A], [B, A]]
    assert (node.counts(), len(node.free())) == ({GPU: 4096}, 6)
    assert [card["taken"] for card in node.view.local] == [2042, 2048]
    assert len(node.view.devices[GPU]) == 6, "a decision's work must not grow with the slices"


def test_fewer_slices_are_packed_only_if_the_file_says_so(node):
    document = {"sharing": {"timeSlicing": {"resources": [{"name": GPU, "replicas": 16}]}}}
    flags = {"plugin": {"sharedDevicesAllocationPolicy": "packed"}}
    node.ask(sharing=settings.Settings({"spread": document, "packed": {**document, "flags": flags}}))
    node.ask(slicing_label="packed")
    assert [take(node, 8), take(node, 1)] == [[A], [A]]
    node.ask(slicing_label="spread")
    assert take(node, 2) == [B, A]


def test_slices_of_an_earlier_setting_leave_the_list_within_kubelets_limit(node):
    node.slice({"name": GPU, "replicas": 5000, "devices": [0]})
    take(node, 5000)
    node.slice({"name": GPU, "replicas": 60000, "devices": [1]})
    assert sum(device.count for device in node.view.devices[GPU]) == 61680


def test_too_many_mps_shares_are_reported_and_the_last_good_count_stays(node):
    node.ask(slicing_label="time-slice-2")
    mps = {"version": "v1", "sharing": {"mps": {"resources": [{"name": GPU, "replicas": 49}]}}}
    node.ask(sharing=settings.Settings({"mps": mps}), slicing_label="mps")
    assert node.counts() == {GPU: 4} and "from 1 to 48" in node.problems()


def test_the_owner_outranks_slices_and_claimants(node):
    node.ask(slicing_label="time-slice-3", reserved={A: ONE})
    assert node.counts() == {GPU: 6, CLAIM: 1}
    node.used = {A}
    node.decide()
    assert node.counts() == {GPU: 3}
    node.used = set()
    node.hold(A, resource=CLAIM)
    node.policy = Policy(keep=(A,), on_conflict="evict")
    node.decide()
    assert node.ended() == [CLAIM + A]


def test_a_claimant_of_a_sliced_card_gets_all_of_it(node):
    node.ask(slicing_label="time-slice-3", reserved={A: ONE})
    node.hold(A, f"{A}::2", B)
    node.hold(A, resource=CLAIM)
    assert (node.counts(), node.ended()) == ({GPU: 3, CLAIM: 1}, [A, f"{A}::2"])


def test_a_claimant_waits_for_a_borrower_that_kubelet_does_not_list_yet(node):
    node.ask(reserved={A: ONE})
    node.allocator.allocate(GPU, [A])
    node.allocator.allocate(CLAIM, [A])
    assert node.view.devices[CLAIM][0].wait
    with pytest.raises(AllocationRefused, match="a claimant has it"):
        node.allocator.start(GPU, [A])


def test_an_exclusive_card_is_not_lent_and_its_last_borrower_finishes(node):
    node.hold(A)
    node.ask(reserved={A: replace(ONE, exclusive=True)})
    assert (node.counts(), node.ended()) == ({GPU: 2, CLAIM: 1}, [])
    node.held = []
    node.decide()
    assert node.counts() == {GPU: 1, CLAIM: 1}


def test_a_claimant_takes_an_idle_card_first_and_keeps_it_from_the_next_reservation(node):
    node.ask(reserved={A: ONE, B: ONE})
    node.hold(A)
    assert node.allocator.prefer(CLAIM, [A, B], [], 1) == [B]
    node.hold(B, resource=CLAIM)
    node.ask(reserved={B: Reserved("Two", "reserved.gpufleet.io/two")})
    assert (node.counts(), node.ended()) == ({GPU: 1}, [])


def test_a_reservation_and_a_count_stay_with_their_card_when_the_one_before_it_leaves(node):
    node.ask(reserved={B: ONE})
    node.slice({"name": GPU, "replicas": 2, "devices": [1]})
    node.drivers = {A: "vfio-pci"}
    node.decide()
    assert (node.free(CLAIM), node.free()) == ([B], [B, f"{B}::1"])


def test_a_card_in_mig_mode_cannot_be_claimed_and_its_instances_are_lent_unless_exclusive(node):
    node.instances = {A: HALVES}
    node.ask(reserved={A: ONE})
    assert node.counts() == {GPU: 1, HALF: 2} and "cannot be claimed in MIG mode" in node.problems()
    node.ask(reserved={A: replace(ONE, exclusive=True)})
    assert node.counts() == {GPU: 1}


@pytest.mark.parametrize("why", ["is using it", "does not lend it", "is reserved for One"])
def test_a_busy_kept_or_reserved_card_is_not_reshaped(node, why):
    node.used = {A} if "using" in why else set()
    node.policy = Policy(keep=(A,) * ("lend" in why))
    node.ask(mig_label="all-3g.20gb", reserved={A: ONE} if "reserved" in why else {})
    assert (node.tasks, node.view.progress.state) == ([B], "pending") and why in node.problems()
    assert node.free(CLAIM) == [A] * ("reserved" in why)


@pytest.mark.parametrize("label", ["all-1g.24gb", "no-such-name"])
def test_a_layout_that_the_cards_do_not_offer_changes_nothing(node, label):
    node.ask(mig_label=label, slicing_label="time-slice-2")
    assert (node.tasks, node.counts(), node.view.progress.state) == ([], {GPU: 4}, "failed")
    assert [problem["topic"] for problem in node.view.sharing["problems"]] == ["mig"]


def test_cards_that_match_are_not_touched_and_single_names_their_instances_like_cards(node):
    node.instances = {A: HALVES, B: tuple(replace(one, uuid=f"{one.uuid}2") for one in HALVES)}
    node.ask(mig_label="all-3g.20gb", sharing=settings.Settings(mig_strategy="single"))
    assert (node.tasks, node.counts(), node.view.progress.state) == ([], {GPU: 4}, "success")
    found = [node.view.labels[f"nvidia.com/{key}"] for key in ("gpu.product", "gpu.count", "mig.strategy")]
    assert found == ["A100-MIG-3g.20gb", "4", "single"]
    node.ask(mig_label="all-balanced")
    assert (node.tasks, node.counts(), node.view.progress.state) == ([], {GPU: 4}, "failed")


@pytest.mark.parametrize(("slices", "others", "waits"), [(1, 0, True), (2, 0, False), (2, 1, True), (3, 1, False)])
def test_a_pod_does_not_start_in_the_place_of_one_that_was_deleted_by_force_and_still_runs(slices, others, waits):
    node = Node()
    if slices > 1:
        node.slice({"name": GPU, "replicas": slices})
    node.held = [Allocation(GPU, A, Job("team", "lost", "lost"), lingers=True)]
    node.hold(A, *[f"{A}::1"] * others)
    assert {device.id for device in node.view.devices[GPU] if device.wait} == (
        {A, *[f"{A}::1"] * others} if waits else set()
    )
    del node.held[0]
    node.decide()
    assert not any(device.wait for device in node.view.devices[GPU])

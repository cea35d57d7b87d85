"""Jobs, quotas, reservations and usage on MPS shares, time slices and small units. The node's list is hand-made."""

import itertools
import time

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage import days
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools, reservations, usage
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import jobs

from lab import made_up
from lab.process_kubelet import IMAGE

from .conftest import GPU, Member, eventually

SHARE, SLICE, MIB, CLAIM = f"{GPU}.shared", f"{GPU}-small", f"{GPU}-mib", "reserved.gpufleet.io/thesis"
CARDS = [
    {"resource": SHARE, "replicas": 4, "mps": 4, "reservation": "thesis"},
    {"resource": SLICE, "replicas": 4},
    {"resource": MIB, "replicas": 16384},
]
WAIT = "exec sleep 600"
pytestmark = pytest.mark.slow
_numbers = itertools.count()


@pytest.fixture(scope="module", autouse=True)
def node(shared_site):
    offered = {card["resource"]: card["replicas"] for card in CARDS} | {CLAIM: 1, "ephemeral-storage": "500Gi"}
    made = made_up.node("cut", offered, cards=CARDS)
    made["status"] |= shared_site.kubelet.address
    shared_site.hub.register("cut")
    made_up.create(shared_site.api, made)
    yield
    shared_site.api.delete(NODES, "cut")


def member(site, quota):
    name = f"cut{next(_numbers)}"
    pools.put(site.ctx, name, quota)
    return Member(site, name, name)


def waits(who, job, words):
    who.once(job, lambda now: now["state"] == "waiting" and words in now["message"])


def cards_counted(site, who, running, begun):
    """Ends the jobs. The least and the most cards that the ledger can have taken them for, by the times seen here."""
    inner = time.time()
    time.sleep(8)  # The run itself.
    inner = time.time() - inner
    for job in running:
        jobs.cancel(who.session, job["pool"], job["name"])
    eventually(lambda: not site.pods(who.pool))
    ended = time.time()
    eventually(lambda: days.open_part(site.api, days.day_of(time.time())).until > ended)
    seconds = usage.read(who.session, "2d", user=who.name)["gpu_hours"] * 3600
    return seconds / (ended - begun + 2), seconds / (inner - 2)


@pytest.mark.parametrize(("kind", "memory"), [(SHARE, 10240), (SLICE, 40960)])
def test_four_jobs_have_a_card_between_them_within_their_quota(site, kind, memory):
    who = member(site, {kind: 3})
    for options, words in (({"gpu": 2}, "at most one slice"), ({"gpu_memory": f"{memory + 1}M"}, f"{memory} MiB")):
        with pytest.raises(FleetError, match=words):
            who.submit(WAIT, slice=kind, **options)
    begun = time.time()
    *four, fifth = (who.submit(WAIT, slice=kind, gpu_memory=f"{memory}M") for _ in range(5))
    for job in four[:3]:
        who.running(job)
    waits(who, four[3], f"quota of 3 {kind}")
    assert [each["used"] for each in pools.listing(who.session)] == [{kind: 3}]
    pools.put(site.ctx, who.pool, {kind: 5})
    who.running(four[3])
    waits(who, fifth, "other work has the card")
    who.cancel(fifth)
    least, most = cards_counted(site, who, four, begun)
    assert least <= 1 <= most


def test_a_job_asks_for_a_cards_memory_by_the_unit(site, tmp_path):
    who, begun = member(site, {MIB: 16384}), time.time()
    for name in "abcde":
        words = f"run --detach --name={name} --image={IMAGE} --slice={MIB} --gpu=4096 -- sleep 600"
        done = who.command(*words.split(), folder=tmp_path)
        assert done.returncode == 0, done.stderr
    four = [who.running({"pool": who.pool, "name": name}) for name in "abcd"]
    waits(who, fifth := {"pool": who.pool, "name": "e"}, f"quota of 16384 {MIB}")
    limits = [pod["spec"]["containers"][0]["resources"]["limits"] for pod in site.pods(who.pool).values()]
    assert [(each[MIB], each["cpu"], each["memory"]) for each in limits] == [("4096", "5", "18Gi")] * 4
    who.cancel(fifth)
    least, most = cards_counted(site, who, four, begun)
    assert least <= 1 <= most


def test_a_reserved_cards_borrower_gets_a_share_and_its_claimant_all_of_it(site):
    claimant, borrower = member(site, {GPU: 1}), member(site, {SHARE: 2})
    reservations.put(site.ctx, "thesis", ["cut:0"], [claimant.pool], wait=0)
    try:
        borrowed = borrower.running(borrower.submit(WAIT, slice="shared"))
        begun = time.time()
        claim = claimant.running(claimant.submit(WAIT, reservation="thesis", gpu_memory="40G"))
        (pod,) = site.pods(claimant.pool).values()
        assert pod["spec"]["containers"][0]["resources"]["limits"][CLAIM] == "1"
        assert [each["used"] for each in pools.listing(claimant.session)] == [{GPU: 1}]
        # No guardian is here to evict the borrower, or to withdraw the other shares.
        borrower.cancel(borrowed)
        waits(borrower, late := borrower.submit(WAIT, slice="shared"), "other work has the card")
        least, most = cards_counted(site, claimant, [claim], begun)
        assert least <= 1 <= most
        borrower.cancel(borrower.running(late))
    finally:
        reservations.delete(site.ctx, "thesis", wait=0)

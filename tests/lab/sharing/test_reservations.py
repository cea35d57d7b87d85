"""Claimants and borrowers, with the real scheduler, kubelet and admission."""

import pytest

from tests.lab.sharing.trio import GPU, Trio

pytestmark = pytest.mark.slow

CLAIM = "reserved.gpufleet.io/certainone"
# The first process of a container ignores SIGTERM. Each pod notes its name on its card for as long as it runs.
NOTE = (
    "card=$(nvidia-smi -L | grep -o 'GPU-[-0-9a-f]*'); echo $card;"
    "while :; do echo $HOSTNAME >>/notes/$card; sleep 0.2; done"
)


@pytest.fixture
def trio(cluster):
    made = Trio(cluster, "claimants")
    yield made
    made.clear()
    cluster.lab.run(cluster.hub, "gpufleet reservation delete CertainOne", check=False)
    made.until(made.is_whole)


def reserve(trio, *cards):
    gpus = " ".join(f"--gpu {trio.name}:{card}" for card in cards)
    trio.cluster.lab.run(trio.cluster.hub, f"gpufleet reservation set CertainOne {gpus} --namespace {trio.namespace}")


def claim(trio, name):
    trio.create("Pod", **trio.template(name, NOTE, **{"gpufleet.io/reservation": "CertainOne"}))


def card_of(trio, name):
    return trio.uuids.index(trio.output(name).strip())


def borrowers(trio, count):
    """By card, once so many run."""
    trio.until(lambda: len(trio.running("-l", "app=borrower")) == count)
    return {card_of(trio, name): name for name in trio.running("-l", "app=borrower")}


def evicted(trio):
    return {event["involvedObject"]["name"] for event in trio.events() if event["reason"] == "GpuTakenBack"}


def assert_alone(trio, name):
    """No other pod has been on its card since it started."""
    notes = f"/run/{trio.namespace}/{trio.output(name).strip()}"
    trio.until(lambda: trio.run(f"cat {notes}").split().count(name) > 3)
    names = trio.run(f"cat {notes}").split()
    assert set(names[names.index(name) :]) == {name} and names[0].startswith("borrower")


def test_claimants_evict_exactly_the_borrowers_of_their_cards_and_follow_the_reservation(trio):
    reserve(trio, 0)
    template = trio.template("borrower", NOTE, grace=4, app="borrower")
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "borrower"}}, "template": template}
    trio.create("Deployment", "apps/v1", metadata={"name": "borrower"}, spec=spec)
    first = borrowers(trio, 3)
    assert sorted(first) == [0, 1, 2]

    claim(trio, "one")
    assert card_of(trio, "one") == 0
    assert borrowers(trio, 2) == {1: first[1], 2: first[2]}
    trio.until(lambda: evicted(trio) == {first[0]} and trio.offered() == {GPU: 2, CLAIM: 1})

    reserve(trio, 1)
    claim(trio, "moved")
    assert card_of(trio, "moved") == 1
    assert trio.running() == {"one", "moved", first[2]}
    assert_alone(trio, "one")
    trio.kubectl("delete", "pod", "one")
    second = borrowers(trio, 2)
    assert sorted(second) == [0, 2]

    reserve(trio, 1, 2)
    claim(trio, "widened")
    trio.until(lambda: first[2] not in trio.running())
    trio.run("systemctl kill --kill-whom=main -s KILL gpufleet-guardian")
    assert card_of(trio, "widened") == 2
    assert trio.running() == {"moved", "widened", second[0]}
    assert_alone(trio, "moved")
    assert_alone(trio, "widened")
    trio.until(lambda: trio.offered() == {GPU: 1, CLAIM: 2})
    reasons = {event["reason"] for event in trio.events()}
    assert [reason for reason in reasons if reason.startswith(("UnexpectedAdmission", "OutOf"))] == []

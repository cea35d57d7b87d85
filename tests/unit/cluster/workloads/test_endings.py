"""The pods' states are hand-made, after kubelet's source."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import endings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.endings import Ending
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.record import ATTEMPTS_KEPT, Job, wanted

ATTEMPT = {"number": 1, "pod": "p", "node": "n", "borrowed": False, "created": 0, "logFrom": 0}


def job(started=True, status=None, **options):
    stored = wanted("a", "b", {"options": {"image": "i", "command": "c", **options}})
    return Job(stored | {"status": status or {"attempts": [ATTEMPT | ({"started": 100} if started else {})]}})


def pod(state=None, disrupted="", deleted=False, **status):
    status |= {"containerStatuses": [{"state": state}]} if state else {}
    status |= {"conditions": [{"type": "DisruptionTarget", "reason": disrupted}]} if disrupted else {}
    metadata = {"deletionTimestamp": "2027-01-01T00:00:00Z"} if deleted else {}
    return {"metadata": metadata, "spec": {"nodeName": "n", "containers": [{}]}, "status": status}


def ended(code, reason="Error", message=""):
    return {"terminated": {"exitCode": code, "reason": reason, "message": message}}


@pytest.mark.parametrize(
    ("started", "seen", "reason", "state"),
    [
        (True, pod(ended(137, "OOMKilled")), "out-of-memory", "failed"),
        (
            True,
            pod(phase="Failed", reason="Evicted", message="Pod ephemeral local storage usage exceeds"),
            "out-of-disk",
            "failed",
        ),
        (
            True,
            pod(None, "TerminationByKubelet", phase="Failed", reason="Evicted", message="low on memory"),
            "evicted",
            "waiting",
        ),
        (True, pod(ended(137), "EvictionByEvictionAPI", True), "evicted", "waiting"),
        (True, pod(None, "PreemptionByScheduler", True), "given-back", "waiting"),
        (True, pod(ended(255, "Unknown")), "evicted", "waiting"),
        (True, None, "evicted", "waiting"),
        (False, pod(phase="Failed", reason="UnexpectedAdmissionError"), "not-placed", "waiting"),
        (False, pod(ended(97, message="tar\n")), "bad-image", "failed"),
        (False, pod(ended(128, "StartError", 'exec: "/bin/sh": no such file')), "bad-image", "failed"),
        (False, pod(ended(128, "StartError", "unresolvable CDI devices")), "not-started", "waiting"),
    ],
)
def test_only_its_own_faults_fail_a_job(started, seen, reason, state):
    ending = endings.of_pod(job(started), seen)
    assert (ending.reason, endings.after(job(started), ending, 130)["state"]) == (reason, state)


def test_interruptions_spend_nothing_and_bad_starts_do():
    def outcomes(reason, started, times):
        status, states = {}, []
        for number in range(1, times + 1):
            begun = endings.begun(job(status=status or {"state": "waiting"}), ATTEMPT | {"number": number} | started)
            status = endings.after(job(status=begun), Ending(reason, ""), 110)
            states.append(status["state"])
        return states, status

    states, status = outcomes(endings.TAKEN_BACK, {"started": 100}, 60)
    assert (set(states), status["ranSeconds"], len(status["attempts"])) == ({"waiting"}, 600, ATTEMPTS_KEPT)
    assert outcomes(endings.NOT_STARTED, {}, 3)[0] == ["waiting", "waiting", "failed"]
    assert [each["number"] for each in outcomes(endings.NOT_PLACED, {}, 9)[1]["attempts"]] == [9]


def test_a_job_that_may_not_run_again_still_gets_its_first_start():
    lost = Ending(endings.NODE_LOST, "")
    assert [endings.after(job(started, rerun=False), lost, 1)["state"] for started in (False, True)] == [
        "waiting",
        "failed",
    ]


@pytest.mark.parametrize(
    ("said", "failing", "reason"),
    [
        ("docker.io/library/x:latest: not found", 1, "bad-image"),
        ("dial tcp: i/o timeout", 1, None),
        ("dial tcp: i/o timeout", 99, "not-started"),
    ],
)
def test_an_image_that_is_not_there_differs_from_a_registry_that_is_not(said, failing, reason):
    stall = endings.of_stall(job(False), pod({"waiting": {"reason": "ErrImagePull", "message": said}}), 100, failing)
    assert (stall and stall.reason) == reason


@pytest.mark.parametrize(
    ("said", "reasons"),
    [
        ('secret "tokens" not found', [None, "refused", "refused"]),
        ("device plugin PreStartContainer rpc failed with err: rpc error", [None, None, "not-placed"]),
        ("endpoint not found in cache for a registered resource: nvidia.com/gpu", [None, None, "not-placed"]),
    ],
)
def test_a_job_does_not_fail_because_its_node_holds_its_card_back(said, reasons):
    waiting = pod({"waiting": {"reason": "CreateContainerConfigError", "message": said}})
    stalls = [endings.of_stall(job(False), waiting, age, 0) for age in (10, 100, 400)]
    assert [stall and stall.reason for stall in stalls] == reasons


def test_the_end_of_its_log_is_not_given_as_the_cause_of_a_stop():
    assert endings.of_pod(job(), pod(ended(255, "Unknown", "epoch 3"))).message.endswith("sleeps or restarts.")

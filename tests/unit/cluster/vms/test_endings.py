import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import endings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.endings import Ending

BEGUN = {"rental": 1, "node": "n", "lent": True, "since": 900}
RUNS = {"attempt": {**BEGUN, "started": 1000, "pod": "launcher"}, "disk": "n"}


def pod(phase="Running", **metadata):
    return {"metadata": metadata, "status": {"phase": phase}}


@pytest.mark.parametrize(
    ("rental", "launcher", "now", "said"),
    [
        ({}, pod(), 8199, None),
        ({}, pod(), 8200, endings.ENDED),
        ({"seconds": 7260}, pod(), 8200, None),
        ({"stop": True}, pod(), 2000, endings.STOPPED),
        ({"number": 2}, pod(), 2000, endings.STOPPED),
        ({}, pod(deletionTimestamp="2030-01-01T00:00:00Z"), 2000, endings.RECLAIMED),
        ({}, None, 2000, endings.RECLAIMED),
        ({}, pod("Succeeded"), 2000, endings.POWERED_OFF),
        ({}, pod("Failed"), 2000, "It broke off, or its machine restarted."),
    ],
)
def test_why_a_rental_is_over(vm_with, rental, launcher, now, said):
    assert endings.of(vm_with(RUNS, **rental), launcher, now) == (said and Ending(said))


def test_a_start_during_a_stop_is_not_lost(vm_with):
    stopping = endings.stopping(vm_with(RUNS), Ending(endings.ENDED), 8200)
    assert [vm_with(stopping, number=number).state for number in (1, 2)] == ["stopping", "waiting"]
    after = [vm_with(endings.ended(vm_with(stopping, number=n), 99_000), number=n) for n in (1, 2)]
    assert [(vm.state, vm.status["disk"], vm.attempt) for vm in after] == [
        ("stopped", "n", None),
        ("waiting", "n", None),
    ]


def test_a_vm_that_cannot_start_is_tried_elsewhere_and_then_given_up(vm_with):
    status, states = {}, []
    for node in "abc":
        failing = vm_with({**status, "attempt": {**BEGUN, "node": node}})
        status = endings.ended(vm_with(endings.stopping(failing, Ending("No room.", True), 5)), 99)
        states.append((vm_with(status).state, sorted(status.get("avoid", ()))))
    assert states == [("waiting", ["a"]), ("waiting", ["a", "b"]), ("stopped", [])]
    assert status["message"] == "No room."


def test_each_warning_is_owed_once_and_again_after_an_extension(vm_with):
    def owed(now, warned=0, **rental):
        return endings.warnings(vm_with({"attempt": {**RUNS["attempt"], "warned": warned}}, **rental), now)

    assert [owed(2000), owed(4600), owed(5000, 4600), owed(8100, 4600)] == [
        (0, 4600),
        (4600, 7600),
        (0, 7600),
        (8080, 8200),
    ]
    assert owed(8150, 8080, seconds=9000) == (6400, 9400)
    assert owed(1001, seconds=60) == (940, 1060)
    assert owed(1001, seconds=3600) == (0, 4000)

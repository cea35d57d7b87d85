import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.maintenance import (
    CHANGE,
    Declined,
    Maintenance,
    Suspended,
)


class Script(Maintenance):
    """Notes each step that it takes. A step that has a list raises the next error in it."""

    def __init__(self, resumed=False, reversible=True, **errors):
        self.resumed, self.reversible, self.taken = resumed, reversible, []
        for name in ("hold", "drain", "change", "verify", "roll_back", "release"):
            setattr(self, name, lambda name=name: self._take(name, errors.get(name)))

    def _take(self, name, errors):
        self.taken.append(name)
        if errors:
            raise errors.pop(0)


def failing(times=1):
    return [FleetError(f"failure {number + 1}") for number in range(times)]


@pytest.mark.parametrize(
    ("script", "taken", "state"),
    [
        ({}, "hold drain change verify release", "done"),
        ({"hold": failing()}, "hold release", "aborted"),
        ({"drain": failing()}, "hold drain release", "aborted"),
        ({"drain": failing(), "resumed": True}, "hold drain", "aborted"),
        ({"change": [Declined("failure 1")]}, "hold drain change verify release", "declined"),
        ({"change": failing()}, "hold drain change roll_back verify release", "rolled_back"),
        ({"verify": failing()}, "hold drain change verify roll_back verify release", "rolled_back"),
        ({"change": failing(), "reversible": False}, "hold drain change", "failed"),
        ({"change": failing(), "roll_back": [Declined("no reboot")]}, "hold drain change roll_back", "failed"),
        ({"verify": failing(2)}, "hold drain change verify roll_back verify", "failed"),
    ],
)
def test_the_hold_is_lifted_only_from_a_machine_that_is_verified_or_untouched(script, taken, state):
    routine = Script(**script)
    ended = routine.run()
    assert (" ".join(routine.taken), ended.state, ended.reason) == (taken, state, "failure 1" if script else "")


def test_a_failed_rollback_keeps_both_reasons():
    routine = Script(verify=failing(2))
    assert (routine.run().rollback_failure, str(routine.error)) == ("failure 2", "failure 1")


@pytest.mark.parametrize("error", [KeyboardInterrupt(), Suspended("reboot"), ValueError()])
@pytest.mark.parametrize("step", ["drain", "change", "verify"])
def test_an_interruption_leaves_the_hold_for_the_next_run(step, error):
    routine = Script(**{step: [error]})
    with pytest.raises(type(error)):
        routine.run()
    assert routine.taken[-1] == step


def test_an_interruption_is_rolled_back_where_it_counts_as_a_failure():
    routine = Script(change=[KeyboardInterrupt()])
    routine.failures = (KeyboardInterrupt,)
    assert routine.run()[1:3] == ("rolled_back", "It was interrupted.")


def test_a_hold_that_cannot_be_lifted_is_no_success():
    with pytest.raises(FleetError):
        Script(release=failing()).run()


def test_a_caller_may_take_the_change_itself():
    routine = Script()
    routine.run(until=CHANGE)
    assert routine.taken == ["hold", "drain"]
    assert routine.recover(CHANGE, FleetError("it broke")).state == "rolled_back"
    assert routine.taken[2:] == ["roll_back", "verify", "release"]

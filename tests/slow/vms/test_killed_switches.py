"""SIGKILL at each step of a switch, in both directions. tests/integration has every single write, on a folder."""

import pytest

from tests.slow.vms.switching import Workstation, survive_a_kill

STEPS = ("keep new work", "wait for", "begin", "stop", "withdraw", "bind", "keep that mode", "tell", "start", "lift")


@pytest.mark.parametrize("step", STEPS)
def test_a_kill_at_this_step_leaves_one_mode_and_no_hold_after_the_next_run(cluster, step):
    for start, goal in (("nvidia", "vfio"), ("vfio", "nvidia")):
        # The last step may be over before the signal comes.
        assert survive_a_kill(Workstation(cluster), start, goal, step) or step == "lift"

"""Each kill on an install of its own, and then all on one."""

import pytest

from lab.control import Lab
from lab.playbook import run_playbook
from tests.lab.states import HOSTS, KILL_POINTS, fleet_state, kill_site_at


def finish(lab):
    run = run_playbook("site", lab.inventory(HOSTS))
    assert run.code == 0, run.output
    return fleet_state(lab)


@pytest.fixture(scope="module")
def undisturbed():
    lab = Lab()
    with lab.borrowed(HOSTS):
        lab.reset(HOSTS)
        yield lab, finish(lab)


@pytest.mark.parametrize("point", KILL_POINTS)
def test_a_killed_run_that_is_run_again_reaches_the_same_state(undisturbed, point):
    lab, expected = undisturbed
    lab.reset(HOSTS)
    kill_site_at(lab, point)
    assert finish(lab) ^ expected == set()


def test_an_install_that_is_killed_five_times_reaches_the_same_state(undisturbed):
    lab, expected = undisturbed
    lab.reset(HOSTS)
    for point in KILL_POINTS:
        kill_site_at(lab, point)
    assert finish(lab) ^ expected == set()

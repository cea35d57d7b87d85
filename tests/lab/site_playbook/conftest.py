"""One cluster for the tests of the site playbook. Each leaves it as it found it."""

from types import SimpleNamespace

import pytest

from tests.lab.states import HOSTS, disk_state


@pytest.fixture(scope="package")
def site(lab, play):
    with lab.borrowed(HOSTS):
        lab.reset(HOSTS)
        bare = disk_state(lab)
        check = play("site", HOSTS, "--check", "--diff")
        after_check = disk_state(lab)
        first = play("site", HOSTS, "--diff", "-vvv")
        yield SimpleNamespace(bare=bare, check=check, after_check=after_check, first=first)

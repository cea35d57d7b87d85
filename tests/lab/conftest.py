import os
from pathlib import Path

import pytest

from lab.control import Lab
from lab.playbook import run_playbook

# They start first, or the run would end with one of them alone.
LONGEST = ["lending", "released", "site_playbook", "sharing", "test_guardian", "isolation"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each file or folder here has hosts of its own, so they can run side by side, each on one worker."""
    here = Path(__file__).parent
    ranks = {}
    for item in items:
        if item.path.is_relative_to(here):
            group = item.path.relative_to(here).parts[0].removesuffix(".py")
            item.add_marker(pytest.mark.xdist_group(group))
            ranks[item] = [*LONGEST, group].index(group)
    items.sort(key=lambda item: ranks.get(item, 0))


@pytest.fixture(scope="session")
def lab():
    if os.geteuid() != 0:
        pytest.skip("the lab needs root")
    return Lab()


@pytest.fixture(scope="session")
def play(lab):
    """Run a playbook on lab hosts (names, or an inventory's path). Unless `ok` is None, its outcome is asserted."""

    def run(playbook, hosts, *args, extra_vars=None, ok=True, **options):
        inventory = hosts if isinstance(hosts, os.PathLike) else lab.inventory(hosts)
        done = run_playbook(playbook, inventory, *args, extra_vars=extra_vars, **options)
        assert ok is None or (done.code == 0) == ok, done.output
        return done

    return run

"""One QEMU guest for all these tests, since each boot takes a minute or more."""

import json
import os

import pytest

from lab.playbook import run_playbook
from lab.qemu.guest import NAME, booted


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("building the guest's disk needs root")
    with booted(tmp_path_factory.mktemp("guest")) as started:
        yield started


@pytest.fixture
def play(guest, tmp_path):
    """Run one of the collection's playbooks or roles on the guest, and assert its outcome."""

    def run(playbook=None, *args, role=None, ok=True, **variables):
        if role:
            playbook = tmp_path / "role.yml"
            playbook.write_text(
                json.dumps([{"hosts": NAME, "gather_facts": False, "roles": [f"gpufleet.core.{role}"]}])
            )
        done = run_playbook(playbook, guest.inventory, *args, extra_vars=variables)
        assert (done.code == 0) == ok, done.output
        return done

    return run

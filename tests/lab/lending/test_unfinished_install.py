import os
import signal

import pytest

from lab.playbook import started
from lab.system import wait_until

from .test_uninstall import PATIENCE, Home, traces

pytestmark = pytest.mark.slow


def test_an_install_that_was_killed_as_k3s_started_is_undone(cluster, play):
    home, lab = Home(cluster, play), cluster.lab
    home.name = f"{cluster.prefix}half"
    with lab.borrowed([f"{home.name}=a100"]):
        home.playbook("prepare")
        before = home.snapshot()
        inventory = lab.inventory([cluster.hub, home.name])
        with started("install", inventory, extra_vars={"gpufleet_lent": True}) as (process, _):
            wait_until(lambda: home.run("test -d /etc/rancher/node", check=False).returncode == 0, 2 * PATIENCE, "k3s")
            os.killpg(process.pid, signal.SIGKILL)
        home.run("find /proc/[0-9]*/fd -lname /run/gpufleet.lock | cut -d/ -f3 | xargs -r kill -KILL", check=False)
        assert traces(before, home.snapshot())
        home.run("gpufleet node uninstall --yes --force")
        assert not (left := traces(before, home.snapshot())), "\n".join(left)
        assert not home.get("node", home.name)
        assert not home.get("noderegistration", home.name)

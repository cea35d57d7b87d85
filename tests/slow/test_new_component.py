"""A copy of gpufleet with one more component, written in one file, on a real host."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.lab.conftest import lab, play  # noqa: F401
from tests.paths import ROOT

HOST, CONFIG, UNIT, LAMP = "nchub", "/etc/beacon.conf", "beacon.service", "/var/lamp"
BEACON = f"""

def beacon(facts):
    from .diagnosis import judge

    return judge("It shines.", [] if facts.host.read("{CONFIG}") == "shine" else [Problem("dark", "Dark.", "Mend.")])


class Beacon(Component):
    name = "beacon"
    planned_with = "tunnel"

    def plan(self, plan, options):
        plan.file("{CONFIG}", "shine", triggers=["{UNIT}"])
        text = "[Service]\\nExecStartPre=touch {LAMP}\\nExecStart=sleep inf\\n[Install]\\nWantedBy=multi-user.target"
        plan.unit("{UNIT}", text)

    def checks(self):
        return (beacon,)

    def plan_removal(self, plan, removal):
        if plan.host.exists("{LAMP}"):
            plan.add("put out the lamp", plan.host.path("{LAMP}").unlink)


COMPONENTS = (*COMPONENTS, Beacon())
"""


@pytest.fixture
def environment(tmp_path):
    copy = tmp_path / "ansible_collections/gpufleet/core"
    for part in ("meta", "playbooks", "plugins", "roles", "src"):
        shutil.copytree(ROOT / part, copy / part, ignore=shutil.ignore_patterns("__pycache__"))
    with (copy / "plugins/module_utils/host/components/registry.py").open("a") as registry:
        registry.write(BEACON)
    return {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(tmp_path), "PYTHONPATH": f"{tmp_path}:{copy}/src"}


@pytest.fixture
def server(lab):  # noqa: F811
    lab.down([HOST])
    try:
        lab.up([f"{HOST}=server"])
        yield lambda command: lab.run(HOST, command, check=False).stdout.strip()
    finally:
        lab.down([HOST])


def test_install_drift_doctor_and_uninstall_all_handle_it(lab, play, server, environment):  # noqa: F811
    def doctor():
        checks = json.loads(server("gpufleet node doctor -o json"))["checks"]
        return next(check["status"] for check in checks if check["name"] == "beacon")

    def drift():
        check = ("-m", "gpufleet", "fleet", "check", "-i", lab.inventory([HOST]), "-o", "json")
        command = [*lab.bridge.enter, sys.executable, *check]
        done = subprocess.run(command, capture_output=True, env=environment, check=False, stdin=subprocess.DEVNULL)
        (host,) = json.loads(done.stdout)["hosts"]
        return host["state"], host["changes"]

    play("site", [HOST], env=environment)
    assert (server(f"systemctl is-active {UNIT}"), doctor(), drift()) == ("active", "ok", ("in_sync", []))

    server(f"echo edited >{CONFIG}")
    mending = [f"write {CONFIG}", f"restart {UNIT}"]
    assert (doctor(), drift()) == ("failed", ("drifted", mending))
    assert play("site", [HOST], env=environment).changes[HOST] == mending

    gone = play("uninstall", [HOST], extra_vars={"uninstall_delete_cluster": True}, env=environment)
    assert "put out the lamp" in gone.changes[HOST]
    assert server(f"systemctl is-active {UNIT}; ls {CONFIG} {LAMP} /etc/systemd/system/{UNIT}") == "inactive"

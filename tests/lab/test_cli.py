"""An owner prepares a bare workstation with the command, and an operator's program then finds nothing to do."""

import base64
import json
import shlex

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until

from gpufleet import Fleet, TaskFinished
from tests import installs

pytestmark = pytest.mark.slow

HOST = "x1"
# Not on sudo's PATH, nor is the ansible-playbook beside it.
FROM_WHEEL = "/home/lab/tools/bin/gpufleet"
MIRRORS = """
runtime_wheelhouse: http://10.77.0.1/wheels/
nvidia_driver_cuda_mirror: http://10.77.0.1/cuda
nvidia_driver_toolkit_mirror: http://10.77.0.1/toolkit
"""
WHEELHOUSE = "--no-index --find-links http://10.77.0.1/wheels/ --trusted-host 10.77.0.1"
PREPARE = "node prepare -e @mirrors.yml"
STATE = "find /etc /opt/gpufleet /var/lib/dpkg/status /var/lib/gpufleet -type f -exec cksum {} + 2>&1 | sort"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture
def owner(lab, tmp_path):
    """Runs shell text as an ordinary user with sudo, who has installed the wheel in their home."""

    def run(command, code=0, input=None):
        done = lab.run(HOST, f"runuser --login lab -c {shlex.quote(command)}", check=False, input=input or "")
        assert code is None or done.returncode == code, done.stdout + done.stderr
        return done

    wheel = installs.build_wheel(installs.ROOT, tmp_path)
    lab.down([HOST])
    lab.up([f"{HOST}=workstation"])
    try:
        lab.run(HOST, "apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qqy install python3-venv")
        run(f"base64 -d > {wheel.name}", input=base64.b64encode(wheel.read_bytes()).decode())
        run("cat > mirrors.yml", input=MIRRORS)
        run(f"python3 -m venv tools && tools/bin/pip install {WHEELHOUSE} {wheel.name}")
        yield run
    finally:
        lab.down([HOST])


def changes(done):
    return json.loads(done.stdout)["hosts"]["localhost"]["changes"]


def test_from_a_bare_machine_through_a_reboot_to_working_cards(lab, owner):
    def drivers():
        return [gpu["driver"] for gpu in json.loads(owner(f"{FROM_WHEEL} node inspect -o json").stdout)["gpus"]]

    def boot_id():
        return lab.run(HOST, BOOT_ID, check=False).stdout

    bare, first_boot = lab.run(HOST, STATE).stdout, boot_id()
    assert drivers() == ["nouveau", "nouveau"]

    assert "needs root" in owner(f"{FROM_WHEEL} {PREPARE} --yes", code=1).stderr
    assert "--yes" in owner(f"sudo {FROM_WHEEL} {PREPARE}", code=1).stderr
    assert "blue" in owner(f"sudo {FROM_WHEEL} {PREPARE} --yes --flavor blue", code=1).stderr
    plan = owner(f"sudo {FROM_WHEEL} {PREPARE} --dry-run -o json")
    assert "need a reboot" in plan.stderr
    assert lab.run(HOST, STATE).stdout == bare

    first = owner(f"sudo {FROM_WHEEL} {PREPARE} --yes -o json", code=1)
    assert changes(first) == changes(plan) != []
    assert "Install the NVIDIA driver" in first.stderr and "TASK [" not in first.stderr
    assert "nouveau" in first.stderr and "rerun continues" in first.stderr
    assert boot_id() == first_boot

    # From here on, the copy that the first run has put on sudo's PATH. The reboot may cut the session.
    assert "Rebooting now" in owner(f"sudo gpufleet {PREPARE} --yes --reboot", code=None).stderr
    assert wait_until(lambda: boot_id() not in ("", first_boot), seconds=180, interval=1)
    lab.run(HOST, "systemctl is-system-running --wait", check=False)

    owner(f"sudo gpufleet {PREPARE} --yes")
    assert drivers() == ["nvidia", "nvidia"]
    assert len(owner("nvidia-smi -L").stdout.splitlines()) == 2

    again = owner(f"sudo gpufleet {PREPARE} --yes -v")
    assert again.stdout == "" and "changed=0" in again.stderr and "already prepared" in again.stderr
    assert lab.run(HOST, "find /tmp /home/lab -maxdepth 1 -name 'gpufleet-*' -user root -o -name .ansible").stdout == ""

    events = []
    result = Fleet(lab.inventory([HOST])).prepare(on_event=events.append)
    assert (result.hosts[HOST].status, result.hosts[HOST].changes) == ("ok", ()), result.summary
    assert "gpufleet.core.nvidia_driver" in [event.action for event in events if isinstance(event, TaskFinished)]

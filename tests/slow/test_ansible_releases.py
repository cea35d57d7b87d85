"""`site` on the oldest ansible-core that we claim, and on the newest that there is. Other tests use the locked one."""

import re

import pytest
import yaml
from packaging.version import Version

from lab import conda, pods
from tests import installs
from tests.lab.conftest import lab, play  # noqa: F401
from tests.paths import ROOT

SERVER, NODE = HOSTS = ["corehub", "corenode"]
OLDEST = yaml.safe_load((ROOT / "meta/runtime.yml").read_text())["requires_ansible"].removeprefix(">=")


def oldest(folder):
    return installs.install("tarball", folder, beside=[f"ansible-core=={OLDEST}"], locked=False)


def newest(folder):
    """The floor makes it fail, and not take an older release, once this Python is too old for the locked ones."""
    python = conda.programs("newest-python", "Python 3.14", ["python 3.14.*"]) / "python"
    locked = re.findall(r"^ansible-core==(\S+)", (ROOT / "requirements-dev.txt").read_text(), re.MULTILINE)
    floor = f"ansible-core>={max(locked, key=Version)}"
    return installs.install("tarball", folder, python=python, beside=[floor], locked=False)


@pytest.mark.parametrize("release", [oldest, newest])
def test_site_forms_a_cluster_and_then_changes_nothing(lab, play, tmp_path, release):  # noqa: F811
    environment, program = release(tmp_path)
    options = {"env": environment, "program": program, "extra_vars": {"gpufleet_kubevirt": True}}
    with lab.borrowed([f"{SERVER}=server", f"{NODE}=a100"]):
        first = play("site", HOSTS, "-vv", "--diff", **options)
        print(first.output.partition("\n")[0])
        assert pods.run(lab, "gpu", pods.spec("nvidia-smi -L", gpus=4), server=SERVER).count("UUID: GPU-") == 4
        second = play("site", HOSTS, **options)
        for playbook in ("status", "prune", "upgrade"):
            play(playbook, HOSTS, **options)
        token = lab.run(NODE, "cat /etc/rancher/k3s/token").stdout.strip().rpartition(".")[2]
        admin_key = (lab.directory / f"{SERVER}.admin-key").read_text().strip()

    assert {host: counts["changed"] for host, counts in second.recap.items()} == dict.fromkeys(HOSTS, 0)
    # Releases differ in who hides a secret: the module or the controller.
    assert token not in first.output and admin_key not in first.output
    assert "[DEPRECATION WARNING]" not in first.output + second.output, first.output + second.output

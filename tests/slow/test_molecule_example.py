"""The commands of docs/operate/molecule.md, as they are written, after `pip install`."""

import os
import subprocess

import yaml

from tests import installs
from tests.lab.conftest import lab  # noqa: F401

HOST = f"{os.environ.get('LAB_PREFIX', 'o')}staging"


def test_the_example_passes_and_notices_a_node_that_takes_no_work(lab, tmp_path):  # noqa: F811
    environment, _ = installs.install("wheel", tmp_path / "installed", beside=["molecule"])

    def run(commands):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, text=True, **pipes)

    with lab.borrowed([f"{HOST}=a100"]):
        hosts = yaml.safe_load(lab.inventory([HOST]).read_text())
        hosts["gpufleet_servers"]["hosts"] = {HOST: None}
        (tmp_path / "inventory/group_vars").mkdir(parents=True)
        (tmp_path / "inventory/group_vars/all.yml").write_text(yaml.safe_dump(hosts.pop("all")["vars"]))
        (tmp_path / "inventory/staging.yml").write_text(yaml.safe_dump(hosts))

        tested = run(installs.molecule_commands())
        assert tested.returncode == 0, tested.stdout
        lab.kubectl("cordon", HOST, host=HOST)
        verified = run("molecule verify")
        assert verified.returncode != 0 and "It is draining" in verified.stdout, verified.stdout

"""Tests that start real programs, but need neither root nor the lab. Their playbooks touch temporary folders only."""

import sys
import tempfile

import pytest
import yaml

from gpufleet import Fleet

REPORT_MODULE = """
from ansible.module_utils.basic import AnsibleModule

module = AnsibleModule({"result": {"type": "dict"}, "warn": {}}, supports_check_mode=True)
if module.params["warn"]:
    module.warn(module.params["warn"])
(module.fail_json if "msg" in module.params["result"] else module.exit_json)(**module.params["result"])
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where runs put their private folders."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def fleet_of(tmp_path, scratch):
    """A fleet whose hosts are all this machine."""

    def make(*names, environment=None, **options):
        local = {
            "ansible_connection": "local",
            "ansible_python_interpreter": sys.executable,
            "ansible_pipelining": True,
            "ansible_remote_tmp": tmp_path / "remote",
        }
        hosts = names[0] if isinstance(names[0], dict) else dict.fromkeys(names)
        environment = {"ANSIBLE_HOME": str(tmp_path / "ansible"), **(environment or {})}
        return Fleet({"machines": {"hosts": hosts, "vars": local}}, environment=environment, **options)

    return make


@pytest.fixture
def playbook(tmp_path):
    """Write a playbook. A list of tasks is a play on all hosts. The module `report` returns what it is given."""

    def write(*plays):
        (tmp_path / "library").mkdir(exist_ok=True)
        (tmp_path / "library/report.py").write_text(REPORT_MODULE)
        plays = [play if isinstance(play, dict) else {"tasks": play} for play in plays]
        path = tmp_path / "play.yml"
        path.write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, **play} for play in plays]))
        return path

    return write

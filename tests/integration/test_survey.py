"""A module run from a host's own copy of the code, with a folder for that host."""

import json
import sys
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime import bundle
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import layout
from ansible_collections.gpufleet.core.plugins.modules import installed_call
from ansible_collections.gpufleet.core.plugins.plugin_utils.settings import COLLECTION

NOT_INSTALLED = {"not_installed": True}
SAMPLE = f"{bundle.COLLECTION}/plugins/modules/sample.py"
SOURCE = b"""
import os, pathlib
from ansible.module_utils.basic import AnsibleModule

def main():
    module = AnsibleModule({"text": {}, "secret": {"no_log": True}, "mark": {}}, supports_check_mode=True)
    pathlib.Path(module.params["mark"]).touch()
    if module.params["text"] == "die":
        os.kill(os.getpid(), 9)
    module.warn("careful")
    seen = {**module.params, "check": module.check_mode, "name": module._name}
    module.exit_json(seen=seen, argv=pathlib.Path("/proc/self/cmdline").read_text())
"""


@pytest.fixture
def call(tmp_path, monkeypatch):
    files = {**bundle.collect(COLLECTION), SAMPLE: SOURCE}
    for name, content in files.items():
        (tmp_path / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "lib" / name).write_bytes(content)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nshift\nPYTHONPATH={tmp_path}/lib exec {sys.executable} -P "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(installed_call, "HOME", Path("/"))
    monkeypatch.setattr(installed_call, "PYTHON", python)

    def run(settings=None, **options):
        options["mark"] = str(tmp_path / "ran")
        arguments = {"name": "sample", "digest": bundle.digest(files), "options": options}
        return installed_call.call({**arguments, **(settings or {})})

    return run


def test_it_looks_where_the_runtime_is():
    assert (str(installed_call.HOME), str(installed_call.PYTHON)) == (layout.HOME, layout.PYTHON)


def test_options_and_check_mode_arrive_and_a_secret_shows_nowhere(call):
    text = "\"\"\" ''' \\ {{ x }} é\n"

    result = call({"_ansible_check_mode": True, "_ansible_of_a_later_release": 1}, text=text, secret="hunter2")

    assert [result["seen"][key] for key in ("text", "check", "name")] == [text, True, "gpufleet.core.sample"]
    assert result["warnings"] == ["careful"]
    assert "hunter2" not in json.dumps(result) and "*" not in result["argv"]


@pytest.mark.parametrize("fault", ["edited", "added", "no starter", "no python"])
def test_other_code_is_not_run(call, tmp_path, fault):
    if fault == "edited":
        (tmp_path / "lib" / SAMPLE).write_bytes(SOURCE + b"# edited")
    elif fault == "added":
        (tmp_path / "lib/gpufleet/stray.py").touch()
    elif fault == "no starter":
        (tmp_path / "lib" / bundle.COLLECTION / "plugins/module_utils/glue/installed_module.py").unlink()
    else:
        (tmp_path / "python").unlink()

    assert call() == NOT_INSTALLED
    assert not (tmp_path / "ran").exists()


def test_a_module_that_dies_fails_and_is_not_run_again(call):
    result = call(text="die")

    assert result["failed"] and "code -9" in result["msg"] and "not_installed" not in result


def test_the_secrets_that_a_later_ansible_lists_do_not_reach_the_controller():
    assert installed_call.portable({"changed": True, "_ansible_new_secrets": ["hunter2"]}) == {"changed": True}

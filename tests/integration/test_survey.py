"""The survey, run from a host's own copy of the code, with a folder for that host."""

import json
import sys
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime import bundle
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import layout
from ansible_collections.gpufleet.core.plugins.modules import survey as module
from ansible_collections.gpufleet.core.plugins.plugin_utils.settings import COLLECTION

SAMPLE = f"{bundle.COLLECTION}/plugins/modules/sample.py"
SOURCE = b"""
import os, pathlib

OPTIONS = {"text": {}, "secret": {"no_log": True}, "mark": {}, "result": {"type": "dict", "default": {}}}

def run(module):
    text, secret = module.params["text"], module.params["secret"]
    with open(module.params["mark"], "a") as mark:
        print(text, file=mark)
    if text == "die":
        os.kill(os.getpid(), 9)
    if text == "raise":
        raise ValueError(secret)
    if text == "fail":
        module.fail_json(f"It refuses {secret}.")
    module.warn(f"careful with {secret}")
    seen = {**module.params, "check": module.check_mode, "confirming": module.confirming}
    argv = pathlib.Path("/proc/self/cmdline").read_text()
    module.exit_json(**{"changed": False, "seen": seen, "argv": argv, **module.params["result"]})
"""


@pytest.fixture
def survey(tmp_path, monkeypatch):
    files = {**bundle.collect(COLLECTION), SAMPLE: SOURCE}
    for name, content in files.items():
        (tmp_path / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "lib" / name).write_bytes(content)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nshift\nPYTHONPATH={tmp_path}/lib exec {sys.executable} -P "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(module, "HOME", Path("/"))
    monkeypatch.setattr(module, "PYTHON", python)

    def run(check_mode=False, **roles):
        given = {"secret": "hunter2", "mark": str(tmp_path / "ran")}
        pairs = [(role, {"sample": {"text": role, **given, **options}}) for role, options in roles.items()]
        reply = module.survey({"request": {"roles": pairs, "digest": bundle.digest(files), "check_mode": check_mode}})
        assert "hunter2" not in json.dumps(reply)
        return reply.get("answer")

    return run


def test_it_looks_where_the_runtime_is():
    assert (str(module.HOME), str(module.PYTHON)) == (layout.HOME, layout.PYTHON)


@pytest.mark.parametrize("check_mode", [False, True])
def test_a_module_gets_its_options_and_is_always_in_check_mode(survey, check_mode):
    text = "\"\"\" ''' \\ {{ x }} é\n"

    answer = survey(check_mode, tunnel={"text": text})

    found = answer["found"]["sample"]
    assert [found["seen"][key] for key in ("text", "check", "confirming")] == [text, True, not check_mode]
    assert (answer["work"], answer["warnings"]) == ({}, ["careful with ********"])
    assert "*" not in found["argv"]


def test_whatever_is_not_plainly_done_is_work(survey):
    answer = survey(
        changed={"result": {"changed": True, "changes": ["write it"]}},
        asking={"result": {"needs_token": True}},
        waiting={"result": {"settled": False}},
        failing={"text": "fail"},
        raising={"text": "raise"},
        mistyped={"result": "hunter2"},
    )

    assert answer["work"] == {
        "changed": ["write it"],
        "asking": ["needs_token"],
        "waiting": ["not settled"],
        "failing": ["It refuses ********."],
        "raising": ["sample ended with ValueError."],
        "mistyped": ["sample refuses its options."],
    }
    assert (answer["found"], answer["warnings"]) == ({}, [])


def test_a_role_that_builds_on_one_with_work_is_not_planned(survey, tmp_path):
    answer = survey(nvidia_driver={"text": "fail"}, owner_protection={}, k3s={}, gpu_guardian={})

    assert list(answer["work"]) == ["nvidia_driver"]
    assert (tmp_path / "ran").read_text().split() == ["fail", "owner_protection"]


@pytest.mark.parametrize("fault", ["edited", "added", "no program", "no python"])
def test_other_code_is_not_run(survey, tmp_path, fault):
    if fault == "edited":
        (tmp_path / "lib" / SAMPLE).write_bytes(SOURCE + b"# edited")
    elif fault == "added":
        (tmp_path / "lib/gpufleet/stray.py").touch()
    elif fault == "no program":
        (tmp_path / "lib" / bundle.COLLECTION / "plugins/module_utils/glue/survey.py").unlink()
    else:
        (tmp_path / "python").unlink()

    assert survey(tunnel={}) is None
    assert not (tmp_path / "ran").exists()


def test_a_survey_that_dies_gives_no_answer(survey):
    assert survey(runtime={}, tunnel={"text": "die"}) is None

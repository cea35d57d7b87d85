import json
import syslog

import pytest
from ansible.module_utils import basic
from ansible.module_utils.testing import patch_module_args
from ansible_collections.gpufleet.core.plugins.module_utils.glue.ansible_module import Module

SPEC = {"token": {"no_log": True}, "settings": {"type": "dict"}, "count": {"type": "int"}}
GIVEN = {"token": "hunter2", "settings": {"mirrors": ["https://ann:hunter3@mirror.example.org/k3s"]}}
SAID = "hunter2 at https://ann:hunter3@mirror.example.org"
ENDS = {
    "exit": lambda module: module.exit_json(diff=[{"after": SAID}]),
    "fail": lambda module: module.fail_json(msg=SAID, problems=({"fix": SAID},)),
}


@pytest.fixture
def logged(monkeypatch):
    """With Ansible's own hiding switched off, as in ansible-core 2.22."""
    lines = []
    monkeypatch.setattr(basic, "remove_values", lambda value, _: value, raising=False)
    monkeypatch.setattr(basic, "heuristic_log_sanitize", lambda value, *_: value)
    monkeypatch.setattr(basic, "has_journal", False, raising=False)
    monkeypatch.setattr(syslog, "syslog", lambda _, line: lines.append(line))
    return lines


def printed(capsys):
    """ansible-core 2.22 lists the secrets under a key of its own, which its controller does not show."""
    result = json.loads(capsys.readouterr().out)
    return json.dumps({key: value for key, value in result.items() if not key.startswith("_ansible")})


@pytest.mark.parametrize("end", ENDS)
def test_no_secret_reaches_the_result_or_the_hosts_log(end, logged, capsys):
    with patch_module_args(GIVEN), pytest.raises(SystemExit):
        ENDS[end](Module(SPEC))

    result = printed(capsys)
    assert "******** at https://********@mirror.example.org" in result
    assert "********@mirror.example.org/k3s" in logged[0]
    assert "hunter" not in f"{result} {logged}"


def test_nor_does_a_warning_hold_one(logged, monkeypatch):
    # Once a controller's code has been imported, Ansible prints warnings and keeps them out of the result.
    warnings = []
    monkeypatch.setattr(basic.AnsibleModule, "warn", lambda _, text: warnings.append(text))
    with patch_module_args(GIVEN):
        Module(SPEC).warn(SAID)

    assert warnings == ["******** at https://********@mirror.example.org"]


def test_nor_does_a_refusal_of_the_options_quote_one(logged, capsys):
    with patch_module_args({**GIVEN, "count": "hunter2"}), pytest.raises(SystemExit):
        Module(SPEC)

    result = printed(capsys)
    assert json.loads(result)["failed"] and "hunter" not in result

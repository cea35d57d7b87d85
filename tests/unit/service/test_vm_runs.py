import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import vm_runs


@pytest.mark.parametrize("answers", [[""], ["no", "", "restarting", "", "", ""]])
def test_a_guest_that_was_booting_must_greet_steadily(monkeypatch, answers):
    left, vm = answers.copy(), {"name": "box", "state": "running"}
    monkeypatch.setattr(vm_runs, "_silence", lambda *_: left.pop(0))
    monkeypatch.setattr(vm_runs, "_now", lambda *_: vm)
    monkeypatch.setattr(vm_runs, "_PAUSE", 0)
    assert (vm_runs.await_sshd(None, vm), left) == (vm, [])

"""Scripts run in a local shell, behind a stream that may break off as Kubernetes' does."""

import subprocess
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.container import Container, ScriptFailed
from ansible_collections.gpufleet.core.plugins.module_utils.kube import streams

FAILURE = '{"status": "Failure", "details": {"causes": [{"reason": "ExitCode", "message": "%d"}]}}'


def execute(command, _):
    """One that is killed counts as a success."""
    done = subprocess.run(command, capture_output=True)
    status = FAILURE % done.returncode if done.returncode > 0 else '{"status": "Success"}'
    messages = iter([(streams.OUTPUT, done.stdout), (streams.ERRORS, done.stderr), (streams.STATUS, status.encode())])
    return SimpleNamespace(receive=lambda _: next(messages), close=lambda: None)


def test_only_a_script_that_has_run_to_its_end_has_succeeded():
    inside = Container(execute)
    assert inside.answer("echo whole; seq 2000 >&2; exit") == b"whole\n"
    with pytest.raises(ScriptFailed, match=r"^why$") as failure:
        inside.answer("echo why >&2; exit 98")
    assert failure.value.code == 98
    with pytest.raises(streams.StreamBroken):
        inside.answer("echo half; kill -KILL $$")

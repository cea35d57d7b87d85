import io
import json
import locale
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base import audit
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.service import core

from gpufleet import cli
from gpufleet.cli.common import access
from gpufleet.cli.node import pause as node_holds
from gpufleet.cli.node import status
from tests.unit.nodes.conftest import api, clock

__all__ = ["api", "clock"]


class DeadHub:
    def request(self, *_):
        raise HubUnreachable("The hub cannot be reached.")


@pytest.fixture
def run(api, monkeypatch, capsys):
    """`gpufleet node ...` in this process, by an admin on a machine that is no node."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(audit, "record", lambda by, source, *rest, **details: api.log(*rest))
    monkeypatch.setattr(locale, "getencoding", lambda: "UTF-8")
    monkeypatch.setattr(core, "KubeClient", lambda *_: api)
    monkeypatch.setattr(access, "resolve", lambda *_, **__: access.Access(access.Way.KUBECONFIG, Path("config")))
    monkeypatch.setattr(access, "this_node", lambda: None)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["gpufleet", "node", *line.split()])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err)

    return command


@pytest.fixture
def on_the_node(run, api, host, monkeypatch):
    """Its hub service is down. Call it with the kubelet's kubeconfig, or None if that is no use either."""
    api.user = "system:node:gpu-1"
    monkeypatch.setattr(node_holds, "Host", lambda: host)
    monkeypatch.setattr(access, "this_node", lambda: "gpu-1")
    monkeypatch.setattr(status, "_local", lambda: {"services": {"k3s-agent.service": "failed"}, "tunnel": None})
    return lambda config: monkeypatch.setattr(
        access, "resolve", lambda *_, **__: access.Access(access.Way.NODE, config, DeadHub())
    )


def test_pause_and_resume_say_what_they_did_and_whose_holds_remain(run, api):
    holds.place(api, "gpu-1", "owner", "ada", "games")
    assert "Would place the admin hold" in run("pause gpu-1 --dry-run").err
    assert run("pause GPU-1").out == "◐ gpu-1 is draining: held by admin and owner; empty\n"
    assert "already stands" in run("pause gpu-1").err
    assert run("resume gpu-1").err == "Lifted the admin hold on gpu-1.\nStill held by owner (ada): games\n"
    assert run("resume gpu-1 --hold Owner").out == "● gpu-1 is online: it takes new work\n"
    assert api.logged == ["hold.place", "hold.lift", "hold.lift"]


def test_only_evict_evicts(run, api):
    api.pod("train", gpus=1)
    assert "Would evict pod jobs/train" in run("pause gpu-1 --evict --dry-run").err
    waited = run("pause gpu-1 --wait --timeout 1m")
    assert (waited.code, waited.err.count("pod jobs/train (running, 1 GPU)")) == (1, 2)
    assert api.pods
    assert json.loads(run("pause gpu-1 --evict -o json").out)["node"]["work"] == []


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("pause", 1, "name one"),
        ("status nowhere", 1, "No node named 'nowhere'"),
        ("pause gpu-1 --timeout 5m", 2, "needs --wait or --evict"),
        ("pause gpu-1 --wait --timeout soon", 2, "30s, 5m, 2h"),
        ("resume gpu-1 --hold cordon", 1, "kubectl uncordon"),
    ],
)
def test_bad_input_changes_nothing(run, api, line, code, message):
    done = run(line)
    assert (done.code, done.out, api.writes) == (code, "", [])
    assert message in done.err


def test_json_and_yaml_hold_the_same(run):
    for line in ("status gpu-1", "list"):
        assert json.loads(run(f"{line} -o json").out) == yaml.safe_load(run(f"{line} -o yaml").out)


@pytest.mark.parametrize("line", ["status gpu-1", "list", "resume gpu-1", "pause gpu-1 --wait --timeout 1"])
def test_text_from_nodes_and_tenants_stays_text(run, api, line):
    text = "\x1b[2J[bold]\u202e\nFORGED"
    hold = json.dumps({"version": 1, "by": text, "reason": text, "since": text})
    node = api.node(ready="False", cordoned=True, annotations={holds.PREFIX + "owner": hold})
    node["status"]["conditions"][0]["message"] = text
    api.pod("vm", labels={"kubevirt.io": "virt-launcher"}, annotations={"kubevirt.io/domain": text})
    done = run(line)
    lines = (done.out + done.err).splitlines()
    assert r"\x1b[2J[bold]\u202e" in done.out + done.err
    assert all(line.isprintable() and not line.startswith("FORGED") for line in lines)


def test_symbols_follow_the_locale(run, monkeypatch):
    monkeypatch.setattr(locale, "getencoding", lambda: "ANSI_X3.4-1968")
    assert run("status gpu-1").out.startswith("* gpu-1 is online")


def test_symbols_fall_back_to_ascii(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii"))
    run("status gpu-1")
    assert written.getvalue().startswith(b"* gpu-1 is online")


def test_a_node_without_its_hub_still_reports_its_services(run, on_the_node):
    on_the_node(None)
    done = run("status")
    assert (done.code, done.out.splitlines()[0]) == (0, "○ gpu-1 is offline: The hub cannot be reached.")
    assert "k3s-agent failed" in done.out
    assert json.loads(run("status -o json").out)["holds"] is None


def test_a_hub_that_never_answers_is_given_up(run, on_the_node, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(DeadHub, "request", lambda *_: released.wait())
    monkeypatch.setattr(status, "LOCAL_DEADLINE", 0)
    on_the_node(None)
    assert "did not answer" in run("status").out
    released.set()


def test_an_owner_can_pause_while_only_the_hub_service_is_down(run, on_the_node):
    on_the_node(Path("kubelet.kubeconfig"))
    assert "Placed the owner hold" in run("pause").err


def test_the_commands_load_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "gpufleet", "node", "pause", "a", "--kubeconfig=/absent"]
    loaded = subprocess.run(command, capture_output=True, text=True).stderr.split()
    assert "/absent" in loaded
    slow = {"ansible", "ansible_runner", "lightkube", "pydantic", "rich", "gpufleet.cli.node.install"}
    assert not slow & set(loaded)

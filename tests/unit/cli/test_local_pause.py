"""Pausing a machine whose hub and API do not answer."""

import json
import threading
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration.membership import HUB_FILE
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import KUBELET_KUBECONFIG
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle import local_pause
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds

from gpufleet import pausing
from gpufleet.cli.common import access
from gpufleet.cli.common.output import Format
from gpufleet.cli.node import pause as node_holds
from gpufleet.cli.node import pause_here
from tests.unit.host.lifecycle.uninstall.conftest import machine
from tests.unit.host.lifecycle.uninstall.test_removal import install

__all__ = ["machine"]


@pytest.fixture
def alone(machine, monkeypatch):
    def unreachable(*_):
        raise ApiUnreachable("The hub cannot be reached.")

    install(machine)
    host, this_node = machine.host, access.this_node
    host.put(HUB_FILE, '{"version": 1, "na')
    monkeypatch.setattr(access, "this_node", lambda given=None: this_node(host))
    monkeypatch.setattr(node_holds, "Host", lambda: host)
    monkeypatch.setattr(node_holds, "connect", unreachable)
    monkeypatch.setattr("os.geteuid", lambda: 0)
    return host


def pause(name=None, **options):
    given = {"wait": False, "evict": False, "stop_vms": False, "timeout": None, "dry_run": False} | options
    node_holds.pause(name, output=Format.JSON, reason="gaming", **given)


def test_it_pauses_and_resumes_on_the_machine(alone, capsys):
    pause(dry_run=True)
    assert not local_pause.stands(alone)
    capsys.readouterr()
    pause()
    assert json.loads(capsys.readouterr().out)["changed"]
    assert local_pause.stands(alone)
    assert alone.commands[-1].endswith("-m gpufleet.pausing")
    node_holds.resume(output=Format.JSON)
    assert not local_pause.stands(alone)


def test_it_needs_no_room_in_the_state_folder(alone, capsys, monkeypatch):
    monkeypatch.setattr(local_pause, "MARKS", ("/takes/no/file", local_pause.MARKS[1]))
    pause()
    assert local_pause.stands(alone)
    assert "a reboot" in capsys.readouterr().err


def test_another_node_and_a_user_without_root_get_the_failure(alone, monkeypatch):
    with pytest.raises(ApiUnreachable):
        pause("other")
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    with pytest.raises(FleetError, match="sudo gpufleet node pause"):
        pause()
    assert not local_pause.stands(alone)


def test_what_it_cannot_do_or_see_is_no_success(alone, monkeypatch):
    with pytest.raises(FleetError, match=r"is paused, but .*node reclaim"):
        pause(evict=True)
    monkeypatch.setattr(pause_here, "live_status", lambda host: {"paused": False})
    monkeypatch.setattr(pause_here, "ANSWER_SECONDS", 0)
    with pytest.raises(FleetError, match="still offers"):
        pause()


def test_the_pause_stands_until_the_cluster_has_the_hold(alone, monkeypatch):
    class Cluster:
        placed, up = (), False

        def read(self, ctx, name):
            if not self.up:
                raise ApiUnreachable

        def pause(self, ctx, name, reason):
            assert local_pause.stands(alone)
            self.placed = (name, holds.as_reason(reason))

    cluster = Cluster()
    monkeypatch.setattr(pausing, "Context", SimpleNamespace(open=lambda path, timeout: None))
    monkeypatch.setattr(pausing, "nodes", cluster)
    pause()
    with pytest.raises(ApiUnreachable):
        pausing.deliver(alone)
    cluster.up = True
    pausing.deliver(alone)
    assert cluster.placed == ("ws", "gaming")
    assert not local_pause.stands(alone)


def test_a_resume_waits_for_a_pause_that_is_on_its_way_to_the_cluster(alone, monkeypatch):
    order = []
    resume = threading.Thread(target=lambda: (pause_here.lift(alone, False), order.append("resume")))

    def slow_pause(*_):
        resume.start()
        resume.join(0.1)
        order.append("pause")

    monkeypatch.setattr(pausing, "Context", SimpleNamespace(open=lambda path, timeout: None))
    monkeypatch.setattr(pausing, "nodes", SimpleNamespace(read=lambda *_: None, pause=slow_pause))
    pause()
    pausing.deliver(alone)
    resume.join()
    assert order == ["pause", "resume"]


def test_without_its_hub_file_a_node_still_has_the_api(alone):
    alone.put(KUBELET_KUBECONFIG)
    assert access._of_machine(alone, 1) == access.Access(access.Way.NODE, alone.path(KUBELET_KUBECONFIG))

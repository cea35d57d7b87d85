"""A guardian at rest makes no decision, and still notices all that no thread announces."""

import time
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle import local_pause

from gpufleet.guardian import daemon
from gpufleet.guardian.cluster import allocatable, node
from gpufleet.guardian.hardware import cdi
from gpufleet.guardian.owner import reclaims
from tests.integration.guardian.test_daemon import FIRST

SPEC = "/var/run/cdi/gpufleet.io-gpu.json"


@pytest.fixture
def rest(machine, kubelet, until, monkeypatch):
    """Waits for twelve checks in a row without a decision. No timer would make one for an hour."""
    for module, name in ((daemon, "LONGEST_REST_SECONDS"), (node, "IDLE_SECONDS"), (node, "ALERT_INTERVAL")):
        monkeypatch.setattr(module, name, 3600)
    monkeypatch.setattr(allocatable, "ALERT_INTERVAL", 3600)
    steps, act, poll = [], daemon.Guardian._act, daemon.Guardian._poll
    monkeypatch.setattr(daemon.Guardian, "_act", lambda *arguments: (steps.clear(), act(*arguments)))
    monkeypatch.setattr(daemon.Guardian, "_poll", lambda self: steps.append(None) or poll(self))
    machine.start()
    until(lambda: kubelet.healthy == machine.all_but())

    def wait():
        steps.clear()
        until(lambda: len(steps) >= 12)

    return wait


def test_use_and_faults_end_the_rest(machine, kubelet, until, rest):
    rest()
    program = machine.program(uses=[FIRST])
    until(lambda: kubelet.healthy == machine.all_but(FIRST))
    rest()
    program.kill()
    until(lambda: kubelet.healthy == machine.all_but())
    rest()
    machine.state.lose(FIRST)
    until(lambda: kubelet.healthy == machine.all_but(FIRST))
    machine.state.restore(FIRST)
    until(lambda: kubelet.healthy == machine.all_but())
    rest()
    machine.state.xid(FIRST, 48)
    until(lambda: kubelet.healthy == machine.all_but(FIRST))


def test_a_card_that_hangs_at_rest_fails_at_its_deadline(machine, kubelet, until, rest):
    machine.guardian._nvml._timeout = 0.5
    rest()
    machine.state.hang(FIRST)
    until(lambda: kubelet.healthy == machine.all_but(FIRST))


def test_a_pause_and_the_end_of_a_reclaim_are_noticed(machine, kubelet, until, rest, monkeypatch):
    rest()
    machine.host.put(local_pause.MARKS[1])
    until(lambda: not kubelet.healthy)
    local_pause.lift(machine.host)
    until(lambda: kubelet.healthy == machine.all_but())
    reclaims.record(machine.host, {FIRST: time.time() + 3600})
    until(lambda: kubelet.healthy == machine.all_but(FIRST))
    rest()
    monkeypatch.setattr(daemon, "datetime", SimpleNamespace(now=lambda: datetime.now() + timedelta(hours=2)))
    until(lambda: kubelet.healthy == machine.all_but())


def test_changed_files_and_new_device_nodes_are_noticed(machine, programs, until, rest):
    def generated():
        return sum("cdi generate" in line for line in machine.host.commands)

    rest()
    machine.host.path(SPEC).unlink()
    until(lambda: machine.spec().keys() == machine.all_but())
    rest()
    machine.host.path(daemon.STATUS).unlink()
    until(machine.states)
    rest()
    before = generated()
    machine.host.put(cdi.WITNESSES[0], "another driver's")
    until(lambda: generated() > before)
    rest()
    programs.make_nodes()
    machine.program(opens=[FIRST])
    until(lambda: machine.card(FIRST)["state"] == "busy")

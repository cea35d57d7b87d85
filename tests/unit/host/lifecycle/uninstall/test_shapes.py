import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import SHARING, STATE_DIR
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.layout import PYTHON

from tests.unit.host.lifecycle.uninstall.test_removal import ALL, install

RESTORE = f"{PYTHON} -I -m gpufleet.guardian.restore"
RECORD = json.dumps({"version": 1, "cuts": {"found": {"GPU-a": None, "GPU-b": [[0, 4, "3g.20gb"]]}}})


@pytest.fixture
def reshaped(machine, before):
    install(machine)
    machine.change("runtime", lambda plan: plan.file(PYTHON, "python"))
    machine.change("gpu_guardian", lambda plan: plan.state(STATE_DIR))
    machine.host.put(SHARING, RECORD)
    machine.host.put(f"{STATE_DIR}/reclaims.json")
    return machine


def test_the_cards_get_their_former_shapes_once_nothing_uses_them(reshaped, before):
    def restore(argv):
        assert "k3s-agent.service" not in reshaped.active
        assert reshaped.host.read(SHARING) == RECORD

    reshaped.host.on(RESTORE, restore)
    assert reshaped.uninstall(**ALL).result["not_restored"] == []
    assert RESTORE in reshaped.host.commands
    assert reshaped.state() == before


@pytest.mark.parametrize("keep_cli", [True, False])
def test_a_card_that_refuses_keeps_its_record_and_the_rest_goes(reshaped, keep_cli):
    reshaped.host.on(RESTORE, code=1, err="GPU 0000:41:00.0 is in use")
    [undone] = reshaped.uninstall(keep_cli=keep_cli, **ALL).result["not_restored"]
    assert "is in use" in undone
    assert "GPU-a had MIG off; GPU-b had MIG on, with 3g.20gb" in undone
    assert reshaped.host.names(STATE_DIR) == ["sharing.json"]
    assert not reshaped.host.exists("/usr/local/bin/k3s")


def test_the_next_uninstall_tries_again(reshaped, before):
    reshaped.host.on(RESTORE, code=1)
    reshaped.uninstall(keep_cli=True)
    reshaped.host.on(RESTORE)
    assert reshaped.uninstall(**ALL).result["not_restored"] == []
    assert reshaped.host.commands.count(RESTORE) == 2
    assert reshaped.state() == before


def test_a_later_releases_record_is_left(reshaped):
    reshaped.host.put(SHARING, '{"version": 2}')
    assert "newer gpufleet" in reshaped.uninstall(**ALL).result["not_restored"][0]
    assert reshaped.host.read(SHARING) == '{"version": 2}'

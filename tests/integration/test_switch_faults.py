"""A failure or a kill at each write of a switch: to sysfs, to systemd, to the cluster, or to a file."""

import time
from itertools import count

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import layout
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.record import load_record
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.services import GUARDIAN
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import stored
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests

from tests.unit.conftest import host
from tests.unit.host.components.vfio.conftest import make, pair
from tests.unit.vm_cards.conftest import service

__all__ = ["host", "make", "pair", "service"]

CARD = "0000:61:00.0"


class Killed(BaseException):
    """Nothing catches it, so nothing runs after it, as with SIGKILL."""


@pytest.mark.parametrize("fault", [FleetError, Killed])
@pytest.mark.parametrize(("start", "goal"), [("nvidia", "vfio"), ("vfio", "nvidia")])
def test_after_any_fault_the_next_run_leaves_one_mode_and_no_hold(pair, monkeypatch, start, goal, fault):
    whole, write = {}, stored.replace
    monkeypatch.setattr(stored, "replace", lambda path, *rest: (pair.before_write(str(path)), write(path, *rest)))
    for mode in ("vfio", "nvidia"):
        pair.switch(mode, CARD)
        whole[mode] = pair.bindings()
    struck, undone = [], 0
    for point in count():
        pair.switch(start, CARD)
        writes = count()

        def strike(what, point=point, writes=writes):
            if next(writes) == point:
                struck.append(what)
                raise fault(what)

        pair.before_write = strike
        try:
            pair.switch(goal, CARD)
        except fault as error:
            if "It was rolled back" in str(error):
                undone += 1
                assert (pair.bindings(), pair.holds()) == (whole[start], []), struck[-1]
        pair.before_write = lambda _: None
        if len(struck) == point:
            break
        pair.switch()
        mode = "vfio" if CARD in load_record(pair.host).cards else "nvidia"
        assert (pair.bindings(), pair.holds()) == (whole[mode], []), struck[-1]
        assert (CARD in pair.for_vms, CARD in pair.for_pods) == (mode == "vfio", mode == "nvidia"), struck[-1]
        assert (f"card {CARD}" in pair.host.read(layout.BOOT_SCRIPT)) == (mode == "vfio"), struck[-1]
        assert GUARDIAN in pair.active
        assert not pair.host.exists(layout.JOURNAL)
    # Every failure is rolled back but that of the last write, which lifts the hold.
    assert undone == (len(struck) - 1 if fault is FleetError else 0)
    for kind in ("PATCH", "DELETE", "systemctl stop", "systemctl start", "unbind", "driver_override", layout.RECORD):
        assert any(kind in what for what in struck), kind


@pytest.mark.parametrize(("start", "goal"), [("nvidia", "vfio"), ("vfio", "nvidia")])
def test_after_a_kill_at_any_write_the_service_ends_its_switch_and_answers(service, pair, monkeypatch, start, goal):
    whole, write = {}, stored.replace
    monkeypatch.setattr(stored, "replace", lambda path, *rest: (pair.before_write(str(path)), write(path, *rest)))
    for mode in ("vfio", "nvidia"):
        assert service.ask(mode, CARD) == ""
        whole[mode] = pair.bindings()
    for point in count():
        assert service.ask(start, CARD) == ""
        mode_requests.ask(pair.api, "gpu-1", goal, [CARD], time.time())
        writes = count()

        def strike(what, point=point, writes=writes):
            if next(writes) == point:
                raise Killed(what)

        pair.before_write = strike
        try:
            service.turn()
        except Killed as error:
            where = str(error)
        else:
            break
        pair.before_write = lambda _: None
        # Were the power cut here, the boot would bind no card that the record takes for the owner's own.
        assert f"card {CARD}" not in pair.host.read(layout.BOOT_SCRIPT) or CARD in load_record(pair.host).cards, where
        service.restart()
        service.turn()
        assert mode_requests.answer(service.node).refusal == "", where
        assert (pair.bindings(), pair.holds(), pair.published()[CARD]["mode"]) == (whole[goal], [], goal), where
        assert GUARDIAN in pair.active and not pair.host.exists(layout.JOURNAL), where
    assert point > 15

"""A failure or a kill at each write of a switch: to sysfs, to systemd, to the cluster, or to a file."""

from itertools import count

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import layout
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.record import load_record
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.services import GUARDIAN
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import stored

from tests.unit.conftest import host
from tests.unit.host.components.vfio.conftest import make, pair

__all__ = ["host", "make", "pair"]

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

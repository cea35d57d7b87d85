"""The service's parts on the synthetic node of the switch's tests. Its loop is played by `follow`."""

import os
import time

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import settings as guardian
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import layout, service_status
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests, permitted

from gpufleet.guardian.store import Store
from gpufleet.vm_cards.switcher import Switcher, Wish
from tests.unit.host.components.vfio.conftest import make, pair

__all__ = ["make", "pair"]
FIRST, SECOND = CARDS = "0000:21:00.0", "0000:61:00.0"


class Service:
    def __init__(self, rig):
        self.rig, self.host, self.node = rig, rig.host, rig.api.nodes["gpu-1"]
        self.follow()
        self.watch()
        self.restart()

    def restart(self):
        self.switcher = Switcher(self.host, guardian.Settings("gpu-1"), lambda: None)

    def follow(self, withheld=""):
        cards = [{"address": address, "withheld": withheld, "pods": []} for address in CARDS]
        status = {"pid": os.getpid(), "cards": cards, "settled": True, "problem": ""}
        Store(self.host.path(layout.STATUS), service_status.FORMAT).save(status)

    def watch(self, **state):
        """What the guardian says of every card."""
        usual = {"state": "free", "reason": "", "reservation": None, "mig_enabled": False, "pods": []}
        cards = [{"address": address, **usual, **state} for address in CARDS]
        Store(self.host.path(guardian.STATUS), guardian.STATUS_FORMAT).save({"pid": os.getpid(), "cards": cards})

    def turn(self, *returning):
        return self.switcher.turn(Wish(returning, "mode-switch" in self.rig.holds(), mode_requests.pending(self.node)))

    def ask(self, mode, *addresses, age=0, cards=0):
        """The refusal."""
        mode_requests.ask(self.rig.api, "gpu-1", mode, addresses, time.time() - age, cards)
        self.turn()
        return mode_requests.answer(self.node).refusal


@pytest.fixture
def service(pair):
    """Its owner lets the second card change mode."""
    pair.api.permitted = [permitted.entry("10de:1ff2")]
    made = Service(pair)
    pair.switch("auto", SECOND, by_owner=True)
    return made

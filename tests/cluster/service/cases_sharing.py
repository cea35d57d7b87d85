"""Sharing, pools and reservations."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools, reservations, sharing
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from lab.plane_hub import OPERATOR

from .parity import case

GPU = "nvidia.com/gpu"


def join(hub, name):
    """A node with one card. It is offline, so nothing waits for its guardian."""
    card = {"index": 0, "address": "0000:07:00.0", "uuid": "GPU-0", "name": "T4", "resource": GPU}
    card |= {"state": "free", "reason": "", "pods": []}
    published = json.dumps({"version": 1, "cards": [card], "sharing": {"revision": "", "problems": []}})
    metadata = {"name": name, "annotations": {"gpufleet.io/cards": published}}
    hub.register(name)
    hub.store.api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})


@case(sharing.of_fleet, sharing.of_node, sharing.preview, sharing.change)
def a_default_is_previewed_set_and_unset(session, hub, name):
    join(hub, name)
    assert sharing.preview(session, name, "4")["resources"] == {GPU: 4}
    with pytest.raises(FleetError, match="no time-slicing configuration named 'typo'"):
        sharing.preview(session, name, "typo")
    assert sharing.change(session, default_time_slicing=2, dry_run=True)["affected"] == [name]
    assert [sharing.change(session, default_time_slicing=2)["changed"] for _ in range(2)] == [True, False]
    assert sharing.of_fleet(session)["settings"]["default_time_slicing"] == "time-slice-2"
    assert [card["uuid"] for card in sharing.of_node(session, name)["nodes"][0]["cards"]] == ["GPU-0"]
    sharing.change(session, default_time_slicing="")
    hub.store.api.delete(NODES, name)
    with pytest.raises(Denied, match="No node named"):
        sharing.of_node(session, name)


@case(reservations.put, reservations.listing, reservations.delete)
def a_card_is_reserved_and_given_back(session, hub, name):
    join(hub, name)
    planned = reservations.put(session, name, [f"{name}:0"], ["default"], dry_run=True)
    assert reservations.put(session, name, [f"{name}:0"], ["default"]) == planned
    with pytest.raises(Denied, match="is in the reservation"):
        reservations.put(session, f"{name}-too", [f"{name}:0"], ["default"])
    assert reservations.put(session, name, exclusive=True)["after"]["exclusive"]
    assert [card["state"] for each in reservations.listing(session) for card in each["cards"]] == ["offline"]
    assert [reservations.delete(session, name)["changed"] for _ in range(2)] == [True, False]
    hub.store.api.delete(NODES, name)


@case(pools.listing, pools.submit_put, pools.submit_delete)
def a_pools_change_is_asked_for(session, hub, name):
    pools.put(Context(hub.store.api, OPERATOR), name, {GPU: 1}, limits={"pods": 9})
    assert [pool["ceilings"]["pods"] for pool in pools.listing(session) if pool["name"] == name] == ["9"]
    assert pools.submit_put(session, name, {"gpu": 2}, open=["10.1.0.0/24"])["parameters"]["quota"] == {GPU: 2}
    with pytest.raises(Denied, match="is busy with pool-set"):
        pools.submit_delete(session, name)
    assert pools.submit_delete(session, f"{name}-absent", allow_busy=True)["parameters"] == {"allow_busy": True}

"""The tables of `gpufleet sharing`."""

from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.availability import state_with_cause
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.nodes import NodeSharing
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.offers import counted
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.results import PARTIAL
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import listed
from ansible_collections.gpufleet.core.plugins.module_utils.service.sharing import Sharing

from ..common.output import show, table


def show_plan(found: dict[str, Any]) -> None:
    rows = [
        [
            str(gpu["index"]),
            gpu["product"],
            "on" if gpu["mig_enabled"] else "off",
            _offers(gpu["resources"], gpu["mps"]),
        ]
        for gpu in found["gpus"]
    ]
    table(["CARD", "PRODUCT", "MIG", "OFFERS"], rows)
    names = " and ".join(filter(None, (found["time_slicing"], found["mig"])))
    show(f"\n{f'With {names}, the' if names else 'The'} node would advertise {counted(found['resources'])}.")


def show_sharing(found: Sharing, cards: bool) -> None:
    settings, views = found["settings"], found["nodes"]
    rows = [
        ["Default time-slicing:", settings["default_time_slicing"] or "whole cards"],
        ["Default MIG layout:", settings["default_mig"] or "none"],
        ["MIG strategy:", settings["mig_strategy"]],
        ["A new layout:", "evicts work" if settings["mig_evict"] else "waits for work"],
        ["Named time-slicing:", listed(sorted(settings["time_slicing_configs"])) or "none"],
        ["Named MIG layouts:", listed(sorted(settings["mig_configs"])) or "none"],
    ]
    table(["", ""], rows)
    show()
    rows = [
        [v["name"], v["time_slicing"] or "-", v["mig"] or "-", counted(v["resources"]), _state(v), v["message"]]
        for v in views
    ]
    table(["NODE", "TIME-SLICING", "MIG", "ADVERTISES", "STATE", "MESSAGE"], rows)
    for view in views if cards else ():
        rows = [
            [
                "-" if c["index"] is None else str(c["index"]),
                c["uuid"] or "-",
                c["name"] or "-",
                state_with_cause(c["state"], c.get("unavailable", "")),
                _offers(c["offers"], c.get("mps", 0)),
                ": ".join(filter(None, [c.get("result", "-"), c.get("detail")])),
            ]
            for c in view["cards"]
        ]
        show()
        table(["CARD", "UUID", "PRODUCT", "STATE", "OFFERS", "SETTING"], rows)


def _state(view: NodeSharing) -> str:
    return PARTIAL if view.get("outcome") == PARTIAL else view["state"]


def _offers(resources: dict[str, int], shares: int) -> str:
    return counted(resources) + " (MPS shares)" * bool(shares)

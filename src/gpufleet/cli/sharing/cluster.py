"""The `gpufleet sharing` commands that read or change the cluster, with a kubeconfig or through the hub."""

import getpass
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from ansible_collections.gpufleet.core.plugins.module_utils.base import audit
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import changes, nodes
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.names import config_name
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.nodes import View
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.offers import counted
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import listed
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.wishes import ABSENT, NodeWish
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json, KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.holds import as_node_name
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.hub_client import HubClient

from ..common import access
from ..common.output import Format, emit, say, show, table


class Direct:
    def __init__(self, kubeconfig: Path) -> None:
        self._api = KubeClient(kubeconfig)

    def overview(self, node: str | None) -> Json:
        return changes.overview(self._api, node)

    def change(self, options: Mapping[str, Any], dry_run: bool) -> Json:
        return changes.change_fleet(self._api, options, dry_run, self._log)

    def choose(self, node: str, wish: NodeWish, dry_run: bool) -> Json:
        choice = nodes.choose(self._api, node, wish.slicing, wish.mig, dry_run)
        if choice.changed and not dry_run:
            self._log("sharing.choose", node, labels=choice.labels)
        return changes.describe(choice)

    def has_labelled(self) -> bool:
        return True

    def _log(self, action: str, subject: str, **details: Any) -> None:
        audit.record(f"({os.environ.get('SUDO_USER') or getpass.getuser()})", "kubeconfig", action, subject, **details)


class ThroughHub:
    """The hub may not label nodes, so the worker does that a moment later."""

    def __init__(self, hub: HubClient) -> None:
        self._hub = hub
        self._begun: tuple[str, str, dict[str, str]] | None = None

    def overview(self, node: str | None) -> Json:
        return dict(self._hub.request("GET", f"/nodes/{node}/sharing" if node else "/sharing"))

    def change(self, options: Mapping[str, Any], dry_run: bool) -> Json:
        return dict(self._hub.request("PATCH", f"/sharing?dry_run={str(dry_run).lower()}", options))

    def choose(self, node: str, wish: NodeWish, dry_run: bool) -> Json:
        asked = {key: name for key, name in (("time_slicing", wish.slicing), ("mig", wish.mig)) if name is not None}
        found = dict(self._hub.request("GET", f"/nodes/{node}/sharing/preview?{urlencode(asked)}"))
        if found["changed"] and not dry_run:
            found["operation"] = self._hub.request("POST", f"/nodes/{node}/configure", asked)["id"]
            self._begun = found["operation"], node, asked
        return found

    def has_labelled(self) -> bool:
        if self._begun:
            id_, node, asked = self._begun
            operation = self._hub.request("GET", f"/operations/{id_}")
            if asked.items() <= self.overview(node)["nodes"][0].items():
                self._begun = None
            elif operation["state"] in ("succeeded", "failed"):
                raise FleetError(f"{node} does not have the labels after operation {id_}: {operation['message']}")
        return not self._begun


def show_all(kubeconfig: Path | None, node: str | None, output: Format) -> None:
    found = _connect(kubeconfig).overview(None if node is None else as_node_name(node))
    emit(found, output, lambda: _show(found["settings"], found["nodes"], cards=node is not None))


def choose(
    kubeconfig: Path | None,
    node: str,
    time_slicing: str | None,
    mig: str | None,
    seconds: int | None,
    dry_run: bool,
    output: Format,
) -> None:
    node = as_node_name(node)
    wish = NodeWish.of(node, time_slicing, mig)
    cluster = _connect(kubeconfig)
    found = cluster.choose(node, wish, dry_run)
    if dry_run and found["resources"] is not None:
        say(f"{node} would advertise {counted(found['resources'])}.")
    _finish(cluster, found, found["notes"], [node], seconds, dry_run, output)


def change(
    kubeconfig: Path | None, options: Mapping[str, Any], seconds: int | None, dry_run: bool, output: Format
) -> None:
    cluster = _connect(kubeconfig)
    found = cluster.change(options, dry_run)
    if dry_run and found["affected"]:
        say(f"That would change {listed(found['affected'])}.")
    _finish(cluster, found, found["warnings"], found["affected"], seconds, dry_run, output)


def read(file: Path, name: str | None) -> dict[str, Any]:
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import files

    contents = files.read(file)
    if name is not None and files.BARE not in contents.sound().slicing:
        raise FleetError(f"{file} names its configurations itself. Leave --name out.")
    for note in dict.fromkeys(note for config in contents.slicing.values() for note in config.notes):
        say(f"Note: {note}")
    return contents.as_options(file.stem if name is None else name)


def unload(kubeconfig: Path | None, name: str, seconds: int | None, dry_run: bool, output: Format) -> None:
    name, kinds = config_name(name), ("time_slicing_configs", "mig_configs")
    settings = _connect(kubeconfig).overview(None)["settings"]
    stored = sorted({each for kind in kinds for each in settings[kind]})
    if name not in stored:
        say(f"No stored configuration is named {name}. Stored are: {listed(stored) or 'none'}.")
    change(kubeconfig, {kind: {name: ABSENT} for kind in kinds}, seconds, dry_run, output)


def _connect(kubeconfig: Path | None) -> Direct | ThroughHub:
    way = access.resolve(kubeconfig)
    if way.hub:
        return ThroughHub(way.hub)
    assert way.kubeconfig
    return Direct(way.kubeconfig)


def _finish(
    cluster: Direct | ThroughHub,
    found: Json,
    notes: Sequence[str],
    names: Sequence[str],
    seconds: int | None,
    dry_run: bool,
    output: Format,
) -> None:
    def look() -> list[View]:
        labelled = cluster.has_labelled()
        views: list[View] = [
            v for v in cluster.overview(names[0] if len(names) == 1 else None)["nodes"] if v["name"] in names
        ]
        waiting = "The worker has not taken the request up."
        return views if labelled else [{**view, "state": nodes.PENDING, "message": waiting} for view in views]

    for line in found["changes"]:
        say(f"{'Would' if dry_run else 'Asked to' if 'operation' in found else 'Done:'} {line}.")
    for note in notes:
        say(f"Note: {note}")
    if not found["changes"]:
        say("There is nothing to change.")
    try:
        views = nodes.settle(look, seconds, say) if names and seconds and not dry_run else []
    except KeyboardInterrupt:
        raise FleetError("Interrupted. The setting stands, and `gpufleet sharing show` follows it.") from None
    missed = [view for view in views if view["state"] in (nodes.PENDING, nodes.FAILED)]

    def for_people() -> None:
        for view in views:
            if view not in missed:
                show(nodes.summary({**view, "message": ""} if view["message"] in notes else view))

    emit({**found, "dry_run": dry_run, "nodes": views}, output, for_people)
    if missed:
        raise FleetError("\n".join(map(nodes.summary, missed)))


def _show(settings: Json, views: Sequence[View], cards: bool) -> None:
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
        [v["name"], v["time_slicing"] or "-", v["mig"] or "-", counted(v["resources"]), v["state"], v["message"]]
        for v in views
    ]
    table(["NODE", "TIME-SLICING", "MIG", "ADVERTISES", "STATE", "MESSAGE"], rows)
    for view in views if cards else ():
        rows = [
            [
                "-" if c["index"] is None else str(c["index"]),
                c["uuid"] or "-",
                c["name"] or "-",
                c["state"],
                counted(c["offers"]),
            ]
            for c in view["cards"]
        ]
        show()
        table(["CARD", "UUID", "PRODUCT", "STATE", "OFFERS"], rows)

"""What a rollout has left undone, as a note on the Node. The node may write there, so nothing is trusted."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from ..kube.client import KubeClient
from .holds import as_node_name

ANNOTATION = "gpufleet.io/upgrade"
FORMAT = 1
DRIVER_CHOICES = ("source", "branch", "version", "flavor")


class Notice(TypedDict):
    gpufleet: str
    k3s: str
    driver: dict[str, str]
    """Those of the driver's source, branch, version and flavor that are not left to `auto`."""


def driver_wish(options: Mapping[str, object]) -> dict[str, str]:
    chosen = {name: str(options.get(name) or "").strip().lower() for name in DRIVER_CHOICES}
    return {name: value for name, value in chosen.items() if value not in ("", "auto")}


def read(node: Mapping[str, Any]) -> tuple[Notice | None, bool]:
    """The note, unless this release cannot read it, and whether the owner has done what it says."""
    try:
        data = json.loads(node["metadata"]["annotations"][ANNOTATION])
        notice = Notice(gpufleet=data["gpufleet"], k3s=data["k3s"], driver=driver_wish(data["driver"]))
        texts = (notice["gpufleet"], notice["k3s"], *notice["driver"].values())
        if data["version"] == FORMAT and all(re.fullmatch(r"[0-9A-Za-z.+-]{1,40}", text) for text in texts):
            return notice, data.get("done") is True
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        pass
    return None, False


def waiting(node: Mapping[str, Any]) -> Notice | None:
    notice, done = read(node)
    return None if done else notice


def reminders(names: Iterable[str]) -> list[str]:
    """For the nodes on which a note is waiting."""
    listed = ", ".join(sorted(names))
    fix = "Run `gpufleet fleet upgrade` again, or have the owner run `sudo gpufleet node upgrade`."
    return [f"Not yet upgraded, as far as the last rollout could tell: {listed}. {fix}"] if listed else []


def write(api: KubeClient, name: str, notice: Notice | None, done: bool = False) -> None:
    text = json.dumps({"version": FORMAT, **notice, "done": done}, sort_keys=True) if notice else None
    api.patch(f"/api/v1/nodes/{as_node_name(name)}", {"metadata": {"annotations": {ANNOTATION: text}}})


def describe(notice: Notice) -> str:
    wish = notice["driver"]
    driver = " ".join(filter(None, [wish.get("version") or wish.get("branch"), wish.get("flavor"), wish.get("source")]))
    return ", ".join([f"gpufleet {notice['gpufleet']}", f"k3s {notice['k3s']}", *[f"driver {driver}"] * bool(driver)])

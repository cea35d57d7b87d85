"""What the doctor's checks share: how one ends, and the facts that several need. None changes the machine."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ...base.errors import FleetError, Problem
from ...kube.client import Json, KubeClient
from ...kube.errors import NotFound
from ...kube.paths import NODES
from ..engine.k3s_layout import KUBELET_KUBECONFIG, OPERATOR_ROLE, UNITS
from ..engine.manifest import MANIFEST, Manifest
from ..engine.system import Host
from ..engine.systemd import UnitState, unit_state
from ..hardware.pci import Gpu, find_gpus
from .guardian import install
from .guardian.status import live_status
from .vfio.layout import JOURNAL, resting

OK, WARNING, FAILED, UNKNOWN, NOT_NEEDED = "ok", "warning", "failed", "unknown", "not_needed"
REPAIR = "Run the site playbook, or on a lent machine `sudo gpufleet node install`."
T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    status: str
    summary: str
    problems: tuple[Problem, ...] = ()


class CannotCheck(FleetError):
    """What a check needs is not to be had, so it has found nothing out."""

    def __init__(self, code: str, message: str, fix: str) -> None:
        self.problem = Problem(code, message, fix)
        super().__init__(str(self.problem))


class NotNeeded(Exception):
    """The machine has no such part, and is not meant to."""


def judge(fine: str, failures: Sequence[Problem] = (), warnings: Sequence[Problem] = ()) -> Finding:
    problems = (*failures, *warnings)
    return Finding(
        FAILED if failures else WARNING if warnings else OK, problems[0].message if problems else fine, problems
    )


def within(seconds: float, work: Callable[[], T]) -> T:
    """A sick driver, a dead mount or a name lookup can block a call for good. Its thread is then left behind."""
    ended: queue.SimpleQueue[tuple[T] | Exception] = queue.SimpleQueue()

    def run() -> None:
        try:
            ended.put((work(),))
        except Exception as error:
            ended.put(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        outcome = ended.get(timeout=seconds)
    except queue.Empty:
        fix = "Allow more with --timeout, and look for a hung driver or mount with `dmesg`."
        raise CannotCheck("timeout", f"It did not end within {seconds:g} seconds.", fix) from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]


class NoAnswer(CannotCheck):
    """The Kubernetes API was asked in vain. One check reports that as its failure, and the others cannot run."""

    def __init__(self, error: FleetError) -> None:
        self.error = error
        self.gone = isinstance(error, NotFound)
        super().__init__("no_api", "This machine's Node cannot be read.", "Mend what the check `node` found.")


class Facts:
    """`seconds` is how long a card or a server may take to answer."""

    def __init__(self, host: Host, seconds: float, api: KubeClient | None = None, root: bool | None = None) -> None:
        self.host, self.seconds = host, seconds
        self._api, self._root = api, os.geteuid() == 0 if root is None else root
        self._node: Json | NoAnswer | None = None

    def need_root(self) -> None:
        if not self._root:
            raise CannotCheck("not_root", "Only root can see this.", "Run it with sudo.")

    def manifest(self) -> Manifest:
        try:
            return Manifest(self.host)
        except FleetError:
            raise CannotCheck(
                "manifest", f"{MANIFEST} cannot be read.", "Mend what the check `install` found."
            ) from None

    def settings(self) -> dict[str, Any]:
        return self.manifest().section("settings")

    def k3s(self) -> dict[str, Any]:
        if "k3s" not in self.settings():
            raise CannotCheck("not_joined", "This machine has not joined a cluster.", REPAIR)
        return dict(self.settings()["k3s"])

    def k3s_unit(self) -> str:
        return UNITS[self.k3s()["role"]]

    def is_server(self) -> bool:
        return bool(self.settings().get("k3s", {}).get("role") == "server")

    def unit(self, name: str) -> UnitState:
        if not self.host.exists("/run/systemd/system"):
            raise CannotCheck(
                "no_systemd", "systemd does not run here.", "Run this on the machine, not in a container."
            )
        return unit_state(self.host, name)

    def stopped(self, unit: str) -> list[Problem]:
        state = self.unit(unit)
        if not state.exists:
            return [Problem("unit_missing", f"{unit} is not installed.", REPAIR)]
        if not state.active:
            fix = f"Run `sudo systemctl enable --now {unit}`. If it does not stay up, read `journalctl -u {unit}`."
            return [Problem("unit_stopped", f"{unit} is {state.activity}.", fix)]
        if not state.enabled:
            return [Problem("unit_disabled", f"{unit} will not start at boot.", f"Run `sudo systemctl enable {unit}`.")]
        return []

    def need_gpu_node(self) -> None:
        if self.is_server() and self.settings().keys().isdisjoint(("nvidia_driver", install.ROLE, OPERATOR_ROLE)):
            raise NotNeeded("This server is no GPU node.")

    def host_gpus(self) -> list[Gpu]:
        """The cards that NVIDIA's driver should have. Asking them during a switch would hold it up."""
        self.need_gpu_node()
        if self.host.exists(JOURNAL):
            raise CannotCheck("switching", "A switch of mode is not finished.", "See the check `vfio`.")
        if not (gpus := find_gpus(self.host)):
            raise CannotCheck("no_gpu", "There is no card to check.", "Mend what the check `cards` found.")
        if not (kept := [gpu for gpu in gpus if gpu.mode != "vfio"]):
            raise NotNeeded("Every card is set aside for VMs.")
        return kept

    def need_guardian(self) -> None:
        self.need_gpu_node()
        if OPERATOR_ROLE in self.settings():
            raise NotNeeded("NVIDIA's GPU Operator serves the cards.")
        if resting(self.host):
            self.host_gpus()
        self.k3s()

    def guardian(self) -> dict[str, Any]:
        self.need_guardian()
        if (status := live_status(self.host)) is None:
            raise CannotCheck("no_guardian", "The guardian does not run.", "Mend what the check `guardian` found.")
        return status

    def node(self) -> Json:
        """It is asked for once, so that a dead server costs one wait."""
        name = self.k3s()["node_name"]
        self.need_root()
        if self._node is None:
            try:
                self._api = self._api or KubeClient(self.host.path(KUBELET_KUBECONFIG), self.seconds)
                self._node = self._api.read(NODES, name)
            except FleetError as error:
                self._node = NoAnswer(error)
        if isinstance(self._node, NoAnswer):
            raise self._node
        return self._node

    def ask(self, method: str, path: str, body: object = None) -> Any:
        self.node()
        assert self._api
        return self._api.request(method, path, body)


Check = Callable[[Facts], Finding]

"""What install, restore, upgrade, drift, doctor and uninstall ask of each component of a node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from ...base.errors import Problem
from ...base.values import as_bool, as_count, setting
from ..engine.manifest import Manifest
from ..engine.plan import Plan
from ..engine.system import Host

if TYPE_CHECKING:
    from .diagnosis import Check

Options = Mapping[str, Any]
Entries = dict[str, dict[str, Any]]
LONGEST_WAIT = 7 * 24 * 3600
DOCTOR = "Run `sudo gpufleet node doctor` on it."


@dataclass(frozen=True)
class UninstallOptions:
    force: bool = setting(False, as_bool)
    purge_driver: bool = setting(False, as_bool)
    keep_cli: bool = setting(False, as_bool)
    delete_cluster: bool = setting(False, as_bool)
    delete_volumes: bool = setting(False, as_bool)
    timeout: int = setting(60, as_count, 0, LONGEST_WAIT)
    leaving: Collection[str] = setting((), lambda names, _: names or ())


@dataclass(frozen=True)
class Removal:
    """What an uninstall tells each component."""

    options: UninstallOptions
    say: Callable[[str], object]
    node_name: str
    has_k3s: bool
    is_server: bool
    going: Entries
    """By section, the manifest's entries that are undone."""
    paths: Collection[str]
    """Those of them that go before the packages do, which is all but the runtime's."""
    units: Collection[str]
    """The units that gpufleet wrote among those."""


class Layer(Enum):
    """The doctor checks from the bottom up, so that the first failure is the likeliest cause of the others."""

    HARDWARE = auto()
    KUBERNETES = auto()
    NETWORK = auto()
    WORKLOAD = auto()


class Component:
    """Only `name` and `plan` must be given. The manifest records what the plan does, and uninstall undoes that."""

    name = ""
    planned_with = ""
    """For a component with no module of its own: the one whose module plans it too, at no further remote call."""
    filed_under = ""
    """The name that the manifest has for its changes, where that is another's."""
    layer = Layer.WORKLOAD
    restored = True
    """Whether a re-provisioning plans it again."""
    upgraded = True
    """Whether an upgrade plans it again, once the new code, driver and k3s are there."""

    @property
    def part(self) -> str:
        return self.filed_under or self.name

    def plan(self, plan: Plan, options: Options) -> None:
        """Add a step for all that differs. `options` are those of the module, or else the `record`."""
        raise NotImplementedError

    def record(self, manifest: Manifest) -> Options | None:
        """Its settings on this machine. None if the machine is not meant to have it."""
        recorded = manifest.section("settings")
        record: Options | None = recorded.get(self.name, {} if self.planned_with in recorded else None)
        return record

    def plan_restore(self, plan: Plan, record: Options, request: Options) -> None:
        """`request` has the options of the module restore."""
        self.plan(plan, record)

    def plan_upgrade(self, plan: Plan, record: Options, timeout: int) -> None:
        self.plan(plan, record)

    def checks(self) -> Sequence[Check]:
        """For the doctor, which shows each under its function's name."""
        return ()

    def faults(self, node: Mapping[str, Any]) -> Sequence[Problem]:
        """Drift that no plan shows or mends, from the node's status in the cluster."""
        return ()

    def stays(self, options: UninstallOptions) -> bool:
        """Whether an uninstall leaves all its changes in place."""
        return False

    def spared(self, host: Host) -> Sequence[str]:
        """What an uninstall must not delete along with the folders that hold it."""
        return ()

    def has_remains(self, host: Host) -> bool:
        """Whether an earlier uninstall has left work for another, though the manifest is gone."""
        return False

    # The stages of an uninstall, for what the manifest cannot undo. Each is asked of every component, the last one
    # first, and on any machine: a run that was killed, or a manifest that was lost, may have left no record.

    def prepare_removal(self, plan: Plan, removal: Removal) -> None:
        """Refuse, or plan what must come while everything still runs."""

    def plan_stop(self, plan: Plan, removal: Removal) -> None:
        """The units have stopped. End what outlives them."""

    def plan_removal(self, plan: Plan, removal: Removal) -> None:
        """No pod runs, and all files are still there. The disk may be full."""

    def plan_cleanup(self, plan: Plan, removal: Removal) -> None:
        """What the services made is gone, so the disk has room."""

    def finish_removal(self, plan: Plan, removal: Removal) -> None:
        """The files, users and packages are gone too, but for the runtime."""

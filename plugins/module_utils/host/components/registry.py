"""The components of a node, in the order in which they are installed.

Each method imports what it needs: every module reads this list, and all the code would double the time of its start.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...base.errors import Problem
from ..engine.k3s_layout import DATA
from ..engine.manifest import Manifest
from ..engine.plan import Plan
from ..engine.system import Host
from .component import DOCTOR, Component, Layer, Options, Removal, UninstallOptions

if TYPE_CHECKING:
    from .diagnosis import Check


class Runtime(Component):
    name = "runtime"
    upgraded = False  # An upgrade moves it itself, and can move it back.

    def plan(self, plan: Plan, options: Options) -> None:
        from .runtime.install import plan_runtime

        plan_runtime(plan, options, options["bundle"])

    def record(self, manifest: Manifest) -> Options:
        return super().record(manifest) or {}

    def plan_restore(self, plan: Plan, record: Options, request: Options) -> None:
        self.plan(plan, {**record, "bundle": request["bundle"]})

    def stays(self, options: UninstallOptions) -> bool:
        return options.keep_cli


class Driver(Component):
    name = "nvidia_driver"
    layer = Layer.HARDWARE

    def plan(self, plan: Plan, options: Options) -> None:
        from .driver.provision import provision

        provision(plan, options)

    def plan_restore(self, plan: Plan, record: Options, request: Options) -> None:
        from .driver.settings import with_variables

        lent = plan.manifest.has(Protection.name)
        consent = {
            "allow_reboot": request["allow_reboot"] and not lent,
            "controller_boot_id": request["controller_boot_id"],
        }
        self.plan(plan, {**with_variables(record, request["variables"]), **consent})

    def plan_upgrade(self, plan: Plan, record: Options, timeout: int) -> None:
        from .driver.provision import complete

        complete(plan, record)

    def checks(self) -> Sequence[Check]:
        from .driver import doctor

        return doctor.cards, doctor.driver, doctor.nvml, doctor.toolkit

    def stays(self, options: UninstallOptions) -> bool:
        return not options.purge_driver

    def finish_removal(self, plan: Plan, removal: Removal) -> None:
        from .driver import nouveau

        nouveau.plan_unblock(plan, removal.paths)
        if removal.options.purge_driver and (record := self.record(plan.manifest)):
            loaded = "The driver's kernel modules stay loaded until the next boot. Reboot before the machine sleeps."
            foreign = "The NVIDIA driver stays, since gpufleet did not install it."
            plan.warnings.append(loaded if record.get("installed") else foreign)


class Iommu(Component):
    name = "iommu_check"
    restored = upgraded = False

    def plan(self, plan: Plan, options: Options) -> None:
        from .boot.iommu import plan_iommu

        plan_iommu(plan, options)

    def plan_cleanup(self, plan: Plan, removal: Removal) -> None:
        from .boot import kernel_args

        kernel_args.plan_removal(plan)


class Protection(Component):
    """A lent machine's. k3s plans the reserve and the firewall of any other, since they must precede its start."""

    name = "owner_protection"

    def plan(self, plan: Plan, options: Options) -> None:
        from .protection.install import plan_protection

        plan_protection(plan, options, options.get("chooser", "role"))

    def plan_restore(self, plan: Plan, record: Options, request: Options) -> None:
        self.plan(plan, {})

    def plan_upgrade(self, plan: Plan, record: Options, timeout: int) -> None:
        """It gets all that is new, since no `site` may ever reach it."""
        from .protection.install import plan_with_restart

        plan_with_restart(plan, {})

    def plan_removal(self, plan: Plan, removal: Removal) -> None:
        from .protection import firewall

        if removal.has_k3s or self.record(plan.manifest) is not None:
            plan.add("remove the firewall table that shields this machine", lambda: firewall.remove(plan.host))


class K3s(Component):
    name = "k3s"
    layer = Layer.KUBERNETES

    def plan(self, plan: Plan, options: Options) -> None:
        from .k3s.install import foresee, plan_k3s

        foresee(plan, options.get("foreseen", ()))
        plan_k3s(plan, {**options["settings"], "secrets": options["secrets"]}, options["cluster"], options["token"])

    def plan_restore(self, plan: Plan, record: Options, request: Options) -> None:
        from .k3s.install import plan_restore

        plan_restore(plan, record, request["cluster"], request["ready"])

    def plan_upgrade(self, plan: Plan, record: Options, timeout: int) -> None:
        from .protection.service import plan_after_upgrade

        plan_after_upgrade(plan, record["node_name"])

    def checks(self) -> Sequence[Check]:
        from .k3s import doctor

        return doctor.k3s, doctor.certificates, doctor.node, doctor.clock

    def spared(self, host: Host) -> Sequence[str]:
        from .k3s.removal import volumes

        return volumes.spared(host)

    def has_remains(self, host: Host) -> bool:
        from .k3s.removal import volumes

        return volumes.were_kept(host)

    def prepare_removal(self, plan: Plan, removal: Removal) -> None:
        from .k3s.packages import claim_policy_folders
        from .k3s.removal import leave

        # Its folders are on record before its binary is.
        if removal.has_k3s or DATA in removal.going["state"]:
            leave.refuse_a_rival(plan)
        if removal.has_k3s:
            claim_policy_folders(removal.going)
            leave.plan_leaving(plan, removal)

    def plan_stop(self, plan: Plan, removal: Removal) -> None:
        from .k3s import disk
        from .k3s.removal import leave, volumes

        if removal.has_k3s:
            leave.plan_remains(plan, removal.going)
        if removal.has_k3s or self.has_remains(plan.host):
            volumes.plan_fate(plan, removal.options.delete_volumes)
        disk.plan_removal(plan)

    def plan_cleanup(self, plan: Plan, removal: Removal) -> None:
        from .k3s.removal import volumes

        if removal.has_k3s or self.has_remains(plan.host):
            volumes.plan_note(plan)


class Hub(Component):
    name = "hub"
    restored = upgraded = False  # Its settings are the inventory's.

    def plan(self, plan: Plan, options: Options) -> None:
        from .hub.install import plan_hub

        plan_hub(plan, options, options["read_cluster"])

    def has_remains(self, host: Host) -> bool:
        from .hub.removal import has_data

        return has_data(host)

    def plan_stop(self, plan: Plan, removal: Removal) -> None:
        from .hub.removal import plan_data

        plan_data(plan, removal.options.delete_volumes)


class Worker(Component):
    name = "worker"
    planned_with = filed_under = Hub.name
    restored = upgraded = False  # It may be the one that runs the restore.

    def plan(self, plan: Plan, options: Options) -> None:
        from .hub.install import plan_worker

        plan_worker(plan, options)


class Registration(Component):
    name = "node_registration"
    layer = Layer.NETWORK
    restored = upgraded = False  # Registering takes a token.

    def plan(self, plan: Plan, options: Options) -> None:
        from .registration.register import plan_registration

        plan_registration(plan, options)

    def checks(self) -> Sequence[Check]:
        from .registration import doctor

        return (doctor.hub,)

    def plan_stop(self, plan: Plan, removal: Removal) -> None:
        from .registration.removal import plan_notice

        if removal.node_name and not removal.is_server:
            plan_notice(plan, removal.node_name)


class Backend(Component):
    name = "gpu_backend"
    filed_under = K3s.name
    restored = upgraded = False

    def plan(self, plan: Plan, options: Options) -> None:
        from .guardian.backend import plan_backend

        plan_backend(plan, options)


class Guardian(Component):
    name = "gpu_guardian"

    def plan(self, plan: Plan, options: Options) -> None:
        from .guardian.install import plan_guardian

        plan_guardian(plan, options)

    def plan_restore(self, plan: Plan, record: Options, request: Options) -> None:
        from .guardian.install import plan_restore

        plan_restore(plan, record)

    def plan_upgrade(self, plan: Plan, record: Options, timeout: int) -> None:
        from .driver import toolkit
        from .guardian.install import plan_recorded

        plan_recorded(plan, record, timeout, barred=toolkit.escape(plan.host) is not None)

    def checks(self) -> Sequence[Check]:
        from .guardian import doctor

        return doctor.guardian, doctor.cdi, doctor.advertised

    def faults(self, node: Mapping[str, Any]) -> Sequence[Problem]:
        failed = (card for card in node["cards"]["each"] or () if card["state"] == "failed")
        return [Problem("card_failed", f"GPU {c['address']} has failed: {c['reason']}.", DOCTOR) for c in failed]

    def spared(self, host: Host) -> Sequence[str]:
        from .guardian.removal import RECORD

        return list(filter(host.exists, RECORD))

    def has_remains(self, host: Host) -> bool:
        return bool(self.spared(host))

    def plan_removal(self, plan: Plan, removal: Removal) -> None:
        from .guardian import mps_daemons
        from .guardian.removal import plan_return

        mps_daemons.plan_removal(plan)
        plan_return(plan)


class Vfio(Component):
    name = "vfio_mode"
    layer = Layer.HARDWARE
    restored = False  # Each boot binds the cards as its own record says.

    def plan(self, plan: Plan, options: Options) -> None:
        from .vfio.options import read_options
        from .vfio.switch import plan_switch

        plan_switch(plan, read_options(options))

    def record(self, manifest: Manifest) -> Options | None:
        from .vfio.layout import BOOT_UNIT, REPORT_UNIT

        return {} if manifest.section("services").keys() & {BOOT_UNIT, REPORT_UNIT} else None

    def plan_upgrade(self, plan: Plan, record: Options, timeout: int) -> None:
        from .vfio.switch import plan_upgrade

        plan_upgrade(plan)

    def checks(self) -> Sequence[Check]:
        from .vfio import doctor

        return (doctor.vfio,)

    def prepare_removal(self, plan: Plan, removal: Removal) -> None:
        from .vfio.removal import check

        check(plan.host)

    def plan_removal(self, plan: Plan, removal: Removal) -> None:
        from .vfio.removal import plan_return

        plan_return(plan, [*removal.going["services"], *removal.units])


class TunnelEndpoint(Component):
    name = "tunnel_endpoint"
    filed_under = "tunnel"
    restored = upgraded = False  # The run may have come through it.

    def plan(self, plan: Plan, options: Options) -> None:
        from .tunnel.endpoint import plan_endpoint

        plan_endpoint(plan, options)


class Tunnel(Component):
    name = "tunnel"
    layer = Layer.NETWORK
    restored = upgraded = False  # Likewise.

    def plan(self, plan: Plan, options: Options) -> None:
        from .tunnel.client import plan_tunnel

        plan_tunnel(plan, options)

    def checks(self) -> Sequence[Check]:
        from .tunnel import doctor

        return (doctor.tunnel,)

    def faults(self, node: Mapping[str, Any]) -> Sequence[Problem]:
        down = node["tunnel"] and node["tunnel"]["state"] == "down"
        return [Problem("tunnel_down", "The servers have no tunnel from it.", DOCTOR)] if down else []

    def prepare_removal(self, plan: Plan, removal: Removal) -> None:
        from .tunnel.status import refuse_own_login

        refuse_own_login(plan.host, removal.units)


COMPONENTS: Sequence[Component] = (
    Runtime(),
    Driver(),
    Iommu(),
    Protection(),
    K3s(),
    Hub(),
    Worker(),
    Registration(),
    Backend(),
    Guardian(),
    Vfio(),
    TunnelEndpoint(),
    Tunnel(),
)


def plan_install(plan: Plan, name: str, options: Options) -> None:
    """All that one module does: its own component, and those that are planned with it."""
    for component in COMPONENTS:
        if name in (component.name, component.planned_with):
            with plan.part(component.part):
                component.plan(plan, options)


def restored() -> list[Component]:
    return [component for component in COMPONENTS if component.restored]


def upgraded() -> list[Component]:
    return [component for component in COMPONENTS if component.upgraded]


def plan_upgrade(plan: Plan, component: Component, timeout: int) -> None:
    if (record := component.record(plan.manifest)) is not None:
        component.plan_upgrade(plan, record, timeout)


def import_all() -> None:
    """For a process that is about to replace or delete the files that it runs from."""
    from pkgutil import walk_packages

    for found in walk_packages(sys.modules[__package__].__path__, f"{__package__}."):
        import_module(found.name)

"""Bringing a machine back to the settings in its own manifest. They never leave it, since it is only half trusted."""

from ...base.errors import FleetError
from ..components import registry
from ..components.component import Options
from ..components.k3s.install import RECORD_AGAIN, secret_config
from ..components.k3s.joining import must_join
from ..engine.plan import Plan


def plan_part(plan: Plan, request: Options) -> None:
    """A component that has left no record here is passed over."""
    plan.result["reboot_required"] = False
    _check(plan, request)
    for component in registry.restored():
        if component.name == request["part"] and (record := component.record(plan.manifest)) is not None:
            with plan.part(component.part):
                component.plan_restore(plan, record, request)


def _check(plan: Plan, request: Options) -> None:
    k3s, name = plan.manifest.settings("k3s"), request["node_name"]
    if k3s.get("node_name") != name:
        raise FleetError(f"This machine has no record of having joined as {name}. {RECORD_AGAIN}")
    if "options" not in k3s:
        raise FleetError(f"{name} was installed by a release that did not record all its settings. {RECORD_AGAIN}")
    secret_config(plan)
    if not k3s["options"]["first"] and must_join(plan.host, name, k3s["role"], request["cluster"]):
        raise FleetError(f"{name} has lost its k3s credentials, and joining takes a token. Install it again.")

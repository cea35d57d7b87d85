"""The reserve and the firewall of a server, or of a node that is not lent. install.py plans a lent machine's."""

from __future__ import annotations

from ...engine.manifest import UPGRADING
from ...engine.plan import Plan
from .reserve import plan_reserve
from .service import UNIT, plan_service
from .settings import ROLE


def plan_node(plan: Plan, role: str, node_name: str) -> None:
    """Call it before k3s' service is planned."""
    upgrade = plan.manifest.section("pending").get(UPGRADING)
    # An upgrade may yet be taken back, and then restores only versions.
    if ROLE in plan.manifest.section("settings") or (upgrade and not upgrade.get("failed")):
        return
    plan_reserve(plan, role, node_name)
    plan_service(plan, not_lent=node_name)


def plan_after_upgrade(plan: Plan, node_name: str) -> None:
    """Have the firewall run the installed code."""
    if ROLE not in plan.manifest.section("settings") and UNIT in plan.manifest.section("services"):
        plan_service(plan, not_lent=node_name)

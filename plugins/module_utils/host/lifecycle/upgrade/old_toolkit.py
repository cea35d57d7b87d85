"""What an upgrade does about a container toolkit with a known escape.

It replaces gpufleet's own. Anyone else's stays, and the machine is upgraded all the same: that brings the guardian
which keeps the cards from such a toolkit.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ....base.errors import Problem
from ...components.driver import install, toolkit
from ...components.driver.survey import ROLE, Survey
from ...engine.plan import Plan


def note(seen: Survey) -> str:
    """For the rollout's plan. Empty unless an unsafe toolkit will stay."""
    problem = _obstacle(seen)
    return f"The driver stays as it is, and a guardian offers none of the cards. {problem}" if problem else ""


def plan_replacement(plan: Plan, options: Mapping[str, object]) -> None:
    if plan.manifest.has(ROLE) and toolkit.escape(plan.host):
        seen = Survey(plan.host, plan.manifest, plan.package_manager, options)
        if seen.gpus and not _obstacle(seen):
            install.plan_toolkit(plan, seen)


def _obstacle(seen: Survey) -> Problem | None:
    settings = replace(seen.settings, allow_toolkit_upgrade=False)
    due = toolkit.is_due(seen.host, seen.packages.installed, toolkit.BASE in seen.added, settings)
    return toolkit.obstacle(seen.host, due, settings) if seen.gpus else None

"""What the commands for reservations, pools and the taint share."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from . import access
from .output import Format, emit, say

if TYPE_CHECKING:
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]
# The hub answers a change once the nodes have followed.
_PATIENCE = 120


def admin_access(kubeconfig: Path | None) -> access.Access:
    found = access.resolve(kubeconfig, timeout=_PATIENCE)
    if found.way is access.Way.NODE:
        raise FleetError("This needs an admin's login, and root has none. Run it without sudo.")
    return found


def wide_access(kubeconfig: Path | None) -> "tuple[Store, Principal]":
    found = admin_access(kubeconfig)
    if found.hub:
        raise needs_kubeconfig()
    return found.store()


def needs_kubeconfig() -> FleetError:
    """A login outranks root's rights on a server, so sudo alone would not help one who has logged in as root."""
    from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import ADMIN_KUBECONFIG

    fix = f"Pass --kubeconfig with an admin's, such as a server's {ADMIN_KUBECONFIG}, which root can read."
    return FleetError(f"The hub lacks the rights for this. {fix}")


def tell(outcome: Mapping[str, Any], dry_run: bool, output: Format, unchanged: str) -> None:
    def for_people() -> None:
        for change in outcome["changes"]:
            say(f"{'Planned' if dry_run else 'Done'}: {change}.")
        if not outcome["changes"]:
            say(f"{unchanged} Nothing was changed.")

    emit(dict(outcome), output, for_people)
    for warning in outcome["warnings"]:
        say(f"Warning: {warning}")


def split(values: list[str] | None) -> list[str] | None:
    """An option may be repeated, or hold several values between commas."""
    return [part.strip() for value in values for part in value.split(",") if part.strip()] if values else None

"""Giving each card the MIG mode and instances that it had before the guardian. MIG mode outlasts a reboot."""

from __future__ import annotations

from typing import Any

from ....base.errors import FleetError
from ...engine import sealed, stored, undo
from ...engine.layout import PYTHON
from ...engine.plan import Plan
from ...engine.system import Host
from .settings import SHARING, SHARING_FORMAT

RECORD = (SHARING, SHARING + stored.COPY)
RESTORE_SECONDS = 900
_BY_HAND = "`nvidia-smi -L` shows each card's instances, and `nvidia-smi -i UUID -mig 0` turns MIG off."


def plan_return(plan: Plan) -> None:
    """For when the guardian and the pods have ended. The record goes only once the cards were seen in those shapes."""
    host = plan.host

    def forget() -> None:
        stored.remove(host.path(SHARING))

    def put_back() -> None:
        # The guardian may have changed a card since this was planned.
        if not (former := _former(host)):
            forget()
            return
        result = host.run(PYTHON, "-I", "-m", "gpufleet.guardian.restore", timeout=RESTORE_SECONDS)
        if result.ok:
            forget()
            return
        keep(former, result.tail(16))

    def keep(former: dict[str, Any], cause: str) -> None:
        had = "; ".join(f"{uuid} had {_describe(shape)}" for uuid, shape in sorted(former.items()))
        undo.left_undone(
            plan,
            f"Not every card was seen in its former MIG shape: {cause}\n{had}. The record stays in {SHARING}, "
            f"and the next uninstall tries again if the gpufleet command is there. {_BY_HAND}",
        )

    try:
        former = _former(host)
    except FleetError as error:
        undo.left_undone(plan, f"{error} So the cards keep their present MIG shapes. {_BY_HAND}")
        if isinstance(error, stored.Damaged):
            plan.add(f"remove {SHARING}", forget)
        return
    if former and not host.exists(PYTHON):
        keep(former, f"{PYTHON} is gone.")
    elif former:
        plan.add("give the cards the MIG mode and instances that they had before", put_back)
    elif any(map(host.exists, RECORD)):
        plan.add(f"remove {SHARING}", put_back)


def _former(host: Host) -> dict[str, Any]:
    def found(data: dict[str, Any]) -> dict[str, Any]:
        return dict(stored.shaped(data.get("cuts", {}).get("found", {}), {str: (None, [[(int, str)]])}))

    return sealed.read(host.path(SHARING), SHARING_FORMAT, found) or {}


def _describe(shape: list[list[Any]] | None) -> str:
    if shape is None:
        return "MIG off"
    return f"MIG on, with {', '.join(str(row[-1]) for row in shape if row) or 'no instances'}"

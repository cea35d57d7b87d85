"""The taint, pools and reservations as an inventory lists them, brought about in one go."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...base.values import BadSetting, as_bool, as_choice
from ..principal import Principal
from ..store import Store
from . import pool, pool_settings, reservations
from . import pools as pool_changes
from . import taint as taint_changes
from .outcome import NotYet, Outcome
from .reservation import checked_name
from .reservations import Wish

_STATES = ("present", "absent")


class _Part(NamedTuple):
    what: str
    run: Callable[..., Outcome | list[Outcome]]


def converge(
    store: Store,
    caller: Principal,
    *,
    taint: object = None,
    pools: Sequence[object] = (),
    reservations: Sequence[object] = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """What is not listed is left alone. All is checked before anything changes."""
    parts = _parts(store, caller, taint, pools, reservations)
    result = _run(parts, dry_run=True, lenient=dry_run)
    return result if dry_run else _run(parts, dry_run=False, lenient=False)


def wish(entry: object) -> Wish:
    """From the options of the module `gpu_reservation`."""
    given = _fields(entry, "reservation", ("gpus", "namespaces", "exclusive"))
    name = checked_name(given.get("name"))
    if _is_absent(given):
        return Wish(name, absent=True)
    return Wish.of(name, given.get("gpus", []), given.get("namespaces", []), given.get("exclusive", False))


def _parts(
    store: Store, caller: Principal, taint: object, pools: Sequence[object], listed: Sequence[object]
) -> list[_Part]:
    parts = [_pool(store, caller, entry) for entry in pools]
    for part in parts:
        if sum(other.what == part.what for other in parts) > 1:
            raise BadSetting(part.what.capitalize(), "is listed twice", "Give each once.")
    if wishes := [wish(entry) for entry in listed]:
        parts.append(_Part("the reservations", partial(reservations.apply, store, caller, wishes, remember=True)))
    if taint is not None:
        parts.append(_Part("the GPU taint", partial(taint_changes.switch, store, caller, as_bool(taint, "The taint"))))
    return parts


def _pool(store: Store, caller: Principal, entry: object) -> _Part:
    given = _fields(entry, "pool", ("quota", "open", "limits", "allow_busy"))
    name = pool.checked_name(given.get("name"))
    if _is_absent(given):
        consent = as_bool(given.get("allow_busy", False), f"`allow_busy` of {name}")
        return _Part(f"the pool {name}", partial(pool_changes.delete, store, caller, name, allow_busy=consent))
    quota, opened, limits = pool.checked(name, given.get("quota"))[1], given.get("open"), given.get("limits")
    pool_settings.given(name, opened, limits)
    put = partial(pool_changes.put, store, caller, name, quota, opened=opened, limits=limits)
    return _Part(f"the pool {name}", put)


def _run(parts: list[_Part], dry_run: bool, lenient: bool) -> dict[str, Any]:
    changes: list[str] = []
    warnings: list[str] = []
    for part in parts:
        try:
            done = part.run(dry_run=dry_run)
        except NotYet as error:
            if not lenient:
                raise
            changes.append(f"Set {part.what}")
            warnings.append(f"{part.what.capitalize()} cannot be checked yet. {error}")
            continue
        for each in done if isinstance(done, list) else [done]:
            changes += each["changes"]
            warnings += each["warnings"]
    return {"changed": bool(changes), "changes": changes, "warnings": warnings}


def _fields(entry: object, kind: str, own: tuple[str, ...]) -> dict[str, object]:
    known = ("name", *own, "state")
    if not isinstance(entry, Mapping):
        raise BadSetting(f"A {kind}", "is not a mapping", f"Give it the keys {', '.join(known)}.")
    if unknown := [str(key)[:80] for key in entry if key not in known]:
        raise BadSetting(f"A {kind}", f"has the key {unknown[0]!r}", f"Use only {', '.join(known)}.")
    return {key: value for key, value in entry.items() if value is not None}


def _is_absent(given: Mapping[str, object]) -> bool:
    return as_choice(given.get("state", "present"), f"`state` of {given.get('name')}", _STATES) == "absent"

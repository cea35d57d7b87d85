"""What an admin has chosen for a pool besides its cards. It is kept on the namespace, which tenants cannot write."""

from __future__ import annotations

import ipaddress
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...base.errors import Denied
from ...base.values import BadSetting, as_text
from ...nodes.names import GROUP
from ..policy import Object
from ..reservations.reservation import checked_namespace
from . import ceilings

ANNOTATION, FORMAT = f"{GROUP}/pool-settings", 1
MOST_OPENED = 64
BORROWING, VOLUMES_ON_LENT = ALLOWANCES = ("borrowing", "volumes-on-lent")
_NONE, _DEFAULT = "none", "default"


class Settings(NamedTuple):
    """`open` holds address ranges and namespaces. `limits` holds only what the admin has overridden."""

    open: list[str]
    limits: dict[str, str]
    allow: list[str]

    @property
    def borrows(self) -> bool:
        return BORROWING in self.allow

    def annotations(self) -> dict[str, str]:
        return {ANNOTATION: json.dumps({"version": FORMAT, **self._asdict()}, sort_keys=True)}


def read(namespace: Object | None) -> Settings:
    if not namespace or ANNOTATION not in namespace["metadata"].get("annotations", {}):
        return Settings([], {}, [])
    pool = namespace["metadata"]["name"]
    try:
        stored = json.loads(namespace["metadata"]["annotations"][ANNOTATION])
        if stored["version"] == FORMAT:
            allow = checked_allowed(pool, stored.get("allow", []))
            return Settings(checked_opened(pool, stored["open"]), checked_limits(pool, stored["limits"]), allow)
    except (ValueError, TypeError, KeyError, BadSetting):
        fix = f"Remove them with `kubectl annotate namespace {pool} {ANNOTATION}-`, and set the pool again."
        raise Denied(409, "damaged", f"The settings of the pool {pool} are damaged. {fix}") from None
    raise Denied(409, "newer_format", f"The pool {pool} was set by a later release. Upgrade gpufleet here.")


def given(pool: str, opened: object, limits: object, allow: object) -> dict[str, Any]:
    """Those that are not None, in their clean form and under their names in Settings."""
    return {
        **({} if opened is None else {"open": checked_opened(pool, opened)}),
        **({} if limits is None else {"limits": checked_limits(pool, limits)}),
        **({} if allow is None else {"allow": checked_allowed(pool, allow)}),
    }


def checked_allowed(pool: str, value: object) -> list[str]:
    what = f"What {pool} is allowed"
    words = sorted({word.lower().replace("_", "-") for word in _words(value, what)})
    for word in words:
        if word not in ALLOWANCES:
            raise BadSetting(what, f"holds {word[:80]!r}", f"Give {' or '.join(ALLOWANCES)}, or else `none` alone.")
    return words


def checked_opened(pool: str, value: object) -> list[str]:
    what = f"What is opened to {pool}"
    words = _words(value, what)
    if len(words) > MOST_OPENED:
        raise BadSetting(what, f"has over {MOST_OPENED} entries", "Give ranges in place of single addresses.")
    return sorted({_target(word, what) for word in words} - {pool})


def checked_limits(pool: str, value: object) -> dict[str, str]:
    """A mapping, or words such as `memory=512Gi`."""
    what = f"The limits of {pool}"
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = [word.partition("=")[::2] for word in _words(value, what)]
    return {
        key: ceilings.text(key, ceilings.amount(key, amount, f"The limit of {pool} for {key}"))
        for key, amount in sorted(_by_key(pairs, what).items())
    }


def amended_limits(pool: str, earlier: Mapping[str, str], typed: object) -> dict[str, str]:
    """Those that are not named stay: to drop `data-days` or `data` would delete data. `KEY=default` drops one."""
    what = f"The limits of {pool}"
    if not (words := _words(typed, what)):
        return {}
    named = _by_key([word.partition("=")[::2] for word in words], what)
    merged = {**earlier, **named}
    return checked_limits(pool, {key: amount for key, amount in merged.items() if str(amount).lower() != _DEFAULT})


def is_range(target: str) -> bool:
    """Otherwise it is a namespace."""
    return "/" in target


def _by_key(pairs: Iterable[tuple[object, object]], what: str) -> dict[str, object]:
    found: dict[str, object] = {}
    for typed, amount in pairs:
        if (key := str(typed).strip().lower().replace("_", "-")) not in ceilings.KEYS:
            raise BadSetting(what, f"name {key[:80]!r}", f"Use only {', '.join(ceilings.KEYS)}.")
        if key in found:
            raise BadSetting(what, f"name {key} twice", "Give each once.")
        found[key] = amount
    return found


def _words(value: object, what: str) -> list[str]:
    items = value if isinstance(value, (list, tuple)) else [value]
    words = [word for item in items for word in re.split(r"[\s,]+", as_text(item, what)) if word]
    return [] if [word.lower() for word in words] == [_NONE] else words


def _target(word: str, what: str) -> str:
    if not set(word) & set(".:/") and word.lower() != _NONE:
        return checked_namespace(word, what)
    try:
        # An interface name after % is no part of an address that a policy can hold.
        network = ipaddress.ip_network(word.replace("%", " "), strict=False)
        if not getattr(network.network_address, "ipv4_mapped", None):
            return str(network)
    except ValueError:
        pass
    fix = "Give addresses, ranges and pools, such as 192.168.1.20, 10.1.0.0/24 or team-b, or else `none` alone."
    raise BadSetting(what, f"holds {word[:80]!r}", fix)

"""The plan that stores a machine's proxy, before anything is downloaded."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ....base.errors import Refused
from ....base.values import BadSetting, Checker
from ...engine import proxy
from ...engine.plan import Plan
from ...engine.stored import Damaged
from ..k3s.address import parse_address


def plan_proxy(plan: Plan, options: Mapping[str, Any]) -> None:
    """What is unset stays as it is, so that a repair or an operator's run keeps an owner's proxy and its login."""
    check = Checker()
    url = check.take("", proxy.parse_url, options.get("proxy"))
    listed: tuple[str, ...] = check.take((), proxy.parse_bypass, options.get("no_proxy"))
    if check.problems:
        raise Refused(check.problems)
    try:
        stored = proxy.load(plan.host.root)
    except Damaged:
        if options.get("proxy") is None:
            raise
        stored = proxy.Proxy()
    wanted = proxy.Proxy(
        url=stored.url if options.get("proxy") is None else url,
        no_proxy=stored.no_proxy if options.get("no_proxy") is None else listed,
        # A run with --limit knows fewer of the servers' addresses, and must not restart k3s over that.
        cluster=tuple(sorted({*stored.cluster, *entries(options.get("cluster") or ())})),
    )
    if wanted.url:
        plan.stored(proxy.CONFIG, wanted.to_text(), 0o600, secret=True)
    else:
        plan.withdraw(proxy.CONFIG)


def entries(places: Iterable[object]) -> list[str]:
    """Ranges, names and addresses with or without a port. Their own roles report the faulty ones."""
    found = []
    for word in (word for place in places if place for word in str(place).split(",")):
        with suppress(BadSetting):
            address = None if proxy.as_entry(word) else parse_address(word)
            found.append(proxy.as_entry(address.host if address else word))
    return [entry for entry in found if entry]

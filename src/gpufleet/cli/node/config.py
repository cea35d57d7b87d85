"""`gpufleet node config`."""

import stat
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import POLICY
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.status import live_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host

from ...guardian import policy_file
from ...guardian.policy import Policy
from ..common.output import Format, emit, printable, say, table
from . import local_guardian


def run(changes: Mapping[str, object], *, reset: bool, dry_run: bool, output: Format) -> None:
    host = local_guardian.machine()
    try:
        given = policy_file.from_values(changes)
    except FleetError as error:
        raise FleetError(f"{error} Nothing was changed.") from None
    writing = bool(changes or reset) and not dry_run
    with local_guardian.changing(host) if writing else nullcontext():
        text = host.path(POLICY).read_bytes() if host.exists(POLICY) and not reset else None
        before = _parse(text)
        policy = replace(before, **{name: getattr(given, name) for name in changes})
        local_guardian.select(local_guardian.cards(host), set(policy.keep) - set(before.keep))
        content = policy_file.edited(text, before, policy).encode()
        changed = content != host.read_bytes(POLICY) if reset else policy != before
        ends = _ends(live_status(host) or {}, policy)
        if writing and changed:
            _write(host, content)
    if writing:
        _confirm(host, policy)
    written = policy.written()
    rows = [(name, _shown(value)) for name, value in written.items()]
    result = {"changed": changed, "dry_run": dry_run, "policy": written, "ends_pods": ends}
    emit(result, output, lambda: table(("", ""), rows))
    for pod in ends:
        say(f"This policy {'would end' if dry_run else 'ends'} pod {printable(pod)}.")
    if dry_run:
        say("Nothing was changed.")


def _ends(status: Mapping[str, Any], policy: Policy) -> list[str]:
    """As the guardian decides it. Only root sees which cards the owner is using."""
    cards, now = status.get("cards", []), datetime.now().astimezone()
    used = {card["address"] for card in cards if any(use["certain"] for use in card["processes"] or ())}
    pods = [pod for c in cards if policy.ends_jobs((c["address"], c["uuid"]), now, used) for pod in c["pods"]]
    return sorted({*pods, *(status.get("cpu_work", {}).get("pods", ()) if policy.ends_cpu_work(now, used) else ())})


def _parse(text: bytes | None) -> Policy:
    try:
        return Policy() if text is None else policy_file.parse(text, POLICY)
    except FleetError as error:
        raise FleetError(
            f"{error} Until then the last good policy holds. To start again, run `sudo gpufleet node config --reset`."
        ) from None


def _write(host: Host, content: bytes) -> None:
    """The file is the owner's: it keeps its mode and its owner, and a link stays a link."""
    target = host.path(POLICY).resolve()
    if target.exists():
        found = target.stat()
        Host().write(str(target), content, stat.S_IMODE(found.st_mode), (found.st_uid, found.st_gid))
    else:
        host.write(POLICY, content, 0o644)


def _confirm(host: Host, policy: Policy) -> None:
    if live_status(host) is None:
        say("The guardian is not running. The policy applies when it starts.")
    elif not wait_until(
        lambda: (live_status(host) or {}).get("policy") == policy.written(), local_guardian.ANSWER_SECONDS, 0.05
    ):
        raise FleetError(f"{POLICY} is saved, but the guardian has not taken it up. {local_guardian.CHECK}")


def _shown(value: bool | str | list[str]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) else "; ".join(value) or "none"

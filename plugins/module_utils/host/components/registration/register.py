"""A machine's side of its registration."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from ....base.errors import Denied, FleetError, Problem, Refused
from ....base.values import BadSetting, as_bool, as_count, as_text
from ....kube.diffs import of_values
from ....nodes.access.credentials import Credential, machine_credential, new_machine_key, parse_token
from ....nodes.access.hub_client import HubClient, HubUnreachable
from ...engine.k3s_layout import JOIN_TOKEN
from ...engine.names import node_name
from ...engine.plan import Plan
from ...engine.system import Host
from ..k3s.data import REJOIN
from ..k3s.joining import must_join
from ..runtime.presets import TAKEN
from .membership import HUB_FILE, MACHINE_KEY, Membership, hub_client, read_machine_key, read_membership

ROLE = "node_registration"
_MOST_SKEW_SECONDS = 120


def preview(host: Host, options: Mapping[str, Any]) -> dict[str, Any]:
    """What the hub says to a machine that has no inventory. Whatever would refuse its registration does so now."""
    name, recorded = node_name(host, options["node_name"]), _recorded(host)
    if not options["token"] and not recorded:
        fix = "Put the cluster's servers in the group gpufleet_servers, or set gpufleet_token."
        raise Refused([Problem("no_token", "There is neither a server in the inventory nor a token.", fix)])
    asked, rejoin = time.time(), _may_rejoin(options)
    try:
        if options["token"]:
            hub = _preview_token(
                parse_token(options["token"]), name, read_machine_key(host), None if rejoin else recorded
            )
            owner, lent = hub["owner"], True
        else:
            hub = hub_client(host).request("GET", "/hub")
            own = hub_client(host).request("GET", f"/registrations/{name}")
            owner, lent = own["owner"], own["lent"]
    except Denied as refusal:
        raise Refused([Problem(refusal.code, *_sentences(str(refusal)))]) from None
    if not asked - _MOST_SKEW_SECONDS < hub["time"] < time.time() + _MOST_SKEW_SECONDS:
        message = f"This machine's clock differs from the hub's by {abs(time.time() - hub['time']):.0f} seconds."
        raise Refused([Problem("clock_skew", message, "Certificates need them to agree: `timedatectl set-ntp true`.")])
    must_join(host, name, "agent", hub["cluster"], rejoin)
    variables = {key: value for key, value in hub["variables"].items() if key in TAKEN}
    return {
        "node_name": name,
        "owner": owner,
        "version": hub["version"],
        "cluster": {**hub["cluster"], "hub": {"addresses": hub["addresses"], "pin": hub["pin"]}},
        "variables": {**variables, "gpufleet_lent": lent, "gpufleet_remote_admin": False},
    }


def plan_registration(plan: Plan, options: Mapping[str, Any]) -> None:
    """A machine that must register and has no token plans nothing, and asks for one with `needs_token`."""
    host = plan.host
    cluster = options["cluster"] or preview(host, options)["cluster"]
    name = node_name(host, options["node_name"])
    wanted = _wanted(options)
    token = parse_token(options["token"]) if options["token"] else None
    is_server = options["role"] == "server"
    joining = not options["first"] and must_join(host, name, options["role"], cluster, _may_rejoin(options))
    needs_bootstrap = joining and not is_server
    local_port = as_count(options["hub_port"], "gpufleet_hub_port", 1, 65535) if is_server else 0
    membership = _membership(name, local_port, cluster, token, _recorded(host))
    key = read_machine_key(host)
    plan.result.update(node_name=name, joined=not joining, needs_token=False)

    try:
        found = _registration(membership, key) if key else None
    except HubUnreachable as error:
        if not plan.check_mode and (needs_bootstrap or not plan.manifest.has(ROLE)):
            raise
        plan.warnings.append(f"The registration of {name} was not checked. {error}")
        return
    # What a play wants, only a play's token can grant.
    differs = not found or found["removing"] or any(found[field] != value for field, value in wanted.items())
    registering = differs or needs_bootstrap
    plan.result["needs_token"] = registering and not token
    if plan.result["needs_token"] and not plan.check_mode:
        return

    key = key or new_machine_key()
    plan.file(MACHINE_KEY, f"{key}\n", 0o600, secret=True)
    plan.stored(HUB_FILE, membership.text)

    def redeem() -> None:
        assert token
        body = {"name": name, "machine_key": key, "join": needs_bootstrap}
        answer = membership.client(token.text).request("POST", "/registrations", body)
        if needs_bootstrap:
            host.write(JOIN_TOKEN, answer["bootstrap_token"].encode(), 0o600)
        del answer["bootstrap_token"]
        plan.result["registration"] = answer

    if registering:
        if token and plan.check_mode:
            _try_token(plan, membership, token, key)
        before = {field: found[field] for field in wanted} if found else {}
        plan.add(f"register {name} with the hub", redeem, diff=of_values(f"NodeRegistration {name}", before, wanted))
    plan.result["registration"] = found or {}
    plan.settings(ROLE, {"node_name": name})


def _try_token(plan: Plan, membership: Membership, token: Credential, key: str) -> None:
    """The hub may be one that this very run would start."""
    body = {"name": membership.name, "machine_key": key}
    try:
        membership.client(token.text).request("POST", "/registrations/preview", body)
    except HubUnreachable as error:
        plan.warnings.append(f"The token of {membership.name} was not checked. {error}")


def _may_rejoin(options: Mapping[str, Any]) -> bool:
    return as_bool(options.get("allow_rejoin") or False, REJOIN)


def _preview_token(token: Credential, name: str, key: str | None, recorded: Membership | None) -> Any:
    if recorded and recorded.pin != token.pin and not set(recorded.addresses) & set(token.addresses):
        message = f"This machine is registered with another hub, at {recorded.addresses[0]}."
        fix = f"To move it to this one, with its volumes' data, set {REJOIN}=true."
        raise Refused([Problem("other_cluster", message, fix)])
    client = HubClient(token.addresses, token.pin, token.text)
    return client.request("POST", "/registrations/preview", {"name": name, "machine_key": key or ""})


def _sentences(message: str) -> tuple[str, str]:
    first, stop, rest = message.partition(". ")
    return first + stop.strip(), rest


def _recorded(host: Host) -> Membership | None:
    """A damaged file is about to be written anew."""
    try:
        return read_membership(host)
    except FleetError:
        return None


def _wanted(options: Mapping[str, Any]) -> dict[str, Any]:
    """What is unset stays as it is."""
    wanted: dict[str, Any] = {}
    if owner := as_text(options["owner"], "gpufleet_owner").lower():
        wanted["owner"] = owner
    if options["lent"] not in (None, ""):
        wanted["lent"] = as_bool(options["lent"], "gpufleet_lent")
    if options["variables"] not in (None, ""):
        if not isinstance(options["variables"], dict):
            raise BadSetting("node_registration_variables", "is not a mapping", "Write one `name: value` to a line.")
        wanted["variables"] = options["variables"]
    return wanted


def _membership(
    name: str, local_port: int, cluster: Mapping[str, Any], token: Credential | None, recorded: Membership | None
) -> Membership:
    if hub := cluster.get("hub"):
        return Membership(name, tuple(hub["addresses"]), hub["pin"], local_port)
    if known := token or recorded:
        return Membership(name, known.addresses, known.pin, local_port)
    message = f"This machine must register, but there is no hub yet: {cluster.get('error', 'it did not come up')}."
    raise Refused([Problem("no_hub", message, "Run the site playbook on the first server, and then again here.")])


def _registration(membership: Membership, key: str) -> Any:
    try:
        client = membership.client(machine_credential(key, membership.name))
        return client.request("GET", f"/registrations/{membership.name}")
    except Denied as refusal:
        # Many new machines behind one address can use up its allowance of failures.
        if refusal.code not in ("node_unknown", "rate_limited"):
            raise
    return None

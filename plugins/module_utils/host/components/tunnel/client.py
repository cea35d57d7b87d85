"""A node's end: `ssh -R` to each server and, with the owner's consent, a login at the far end of the forward."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ....base.errors import Denied, FleetError
from ....base.values import as_bool, as_count
from ....base.waiting import wait_until
from ....nodes.access import ssh_keys, tunnel_layout
from ....nodes.access.hub_client import HubClient, HubUnreachable
from ....nodes.access.tunnel_layout import CLIENT_USER, LOGIN_UNIT, UNIT
from ...engine.manifest import Manifest
from ...engine.plan import Plan
from ...engine.system import Host
from ...engine.systemd import UNIT_DIR, unit_state
from ..k3s.address import host_of
from ..registration.membership import Membership, hub_client, read_membership
from . import openssh, status, templates
from .settings import read_consent

ROLE = "tunnel"
_LOGIN_FILES = {
    tunnel_layout.LOGIN_CONFIG: templates.LOGIN_CONFIG,
    f"{UNIT_DIR}/{LOGIN_UNIT}": templates.LOGIN_SOCKET_UNIT,
    f"{UNIT_DIR}/gpufleet-login@.service": templates.LOGIN_SERVICE_UNIT,
}
_CLIENT_UNIT = f"{UNIT_DIR}/{tunnel_layout.client_unit('')}"
_KEY_NAMES = {"host_key": "host key", "admin_key": "administrators' key"}


class Settings(NamedTuple):
    """`host_key` is the endpoint's, and `port` is the one that this node listens on there."""

    servers: list[str]
    endpoint_port: int
    port: int
    host_key: str
    admin_key: str
    remote_admin: bool = False


# For check mode on a machine that the run would have registered by now.
_NOT_YET = Settings(["HUB"], tunnel_layout.DEFAULT_PORT, 0, "(from the hub)", "(from the hub)")


def plan_tunnel(plan: Plan, options: Mapping[str, object]) -> None:
    lent = as_bool(options["lent"], "gpufleet_lent")
    trust = as_bool(options["trust_new_keys"], "tunnel_trust_new_keys")
    timeout = as_count(options["timeout"], "tunnel_timeout", 1, 3600)
    asked = read_consent(options["remote_admin"])

    recorded = _recorded(plan.manifest)
    settings, registration = _ask_hub(plan, recorded)
    if recorded and recorded.host_key and not trust:
        settings = _keep_pins(plan, recorded, settings)
    if asked is None:
        # What the hub says can only make the default stricter.
        asked = recorded.remote_admin if recorded else not (lent or (registration or {}).get("lent"))
    _plan_files(plan, settings._replace(remote_admin=asked))
    if registration is not None:
        _plan_report(plan, registration, asked)
    _plan_service(plan, settings.servers, asked)
    plan.timer(tunnel_layout.FOLLOWER, templates.FOLLOWER_SERVICE, templates.FOLLOWER_TIMER)
    plan.result["remote_admin"] = asked
    plan.verify(lambda: _observe(plan, timeout))


def set_remote_admin(plan: Plan, allowed: bool) -> None:
    """Change the owner's choice alone. It takes effect here whether or not the hub answers."""

    def tell_hub() -> None:
        try:
            _report(plan.host, allowed)
        except (Denied, HubUnreachable) as error:
            plan.warnings.append(f"The choice holds here, but the hub was not told, so repeat it later. {error}")

    recorded = installed(plan.manifest)
    _plan_files(plan, recorded._replace(remote_admin=allowed))
    _plan_service(plan, recorded.servers, allowed)
    plan.verify(tell_hub)


def follow_servers(plan: Plan, membership: Membership) -> None:
    """Open tunnels to new servers, and close those to servers that are gone. The others are left as they stand."""
    host, recorded, servers = plan.host, _recorded(plan.manifest), _servers(membership)
    if not recorded or recorded.servers == servers:
        return
    gone = [tunnel_layout.client_unit(server) for server in recorded.servers if server not in servers]

    def move() -> None:
        host.must("systemctl", "daemon-reload")
        if gone:
            host.must("systemctl", "stop", *gone)
        # A tunnel that the owner has stopped stays so.
        if unit_state(host, UNIT).active:
            host.must("systemctl", "start", "--no-block", *map(tunnel_layout.client_unit, servers))

    plan.file(f"{UNIT_DIR}/{UNIT}", templates.group_unit(servers, recorded.remote_admin))
    plan.add(f"keep tunnels to {', '.join(servers)}", move)
    plan.settings(ROLE, recorded._replace(servers=servers)._asdict())


def renew_unit(plan: Plan) -> None:
    """An upgrade leaves the tunnel alone, since it may have come through it. This waits until no login does."""
    host, recorded = plan.host, _recorded(plan.manifest)
    if not recorded or host.read_bytes(_CLIENT_UNIT) == (wanted := templates.client_unit(recorded.port)).encode():
        return

    def restart() -> None:
        host.must("systemctl", "daemon-reload")
        host.must("systemctl", "try-restart", "--no-block", *map(tunnel_layout.client_unit, recorded.servers))

    if not host.run("systemctl", "is-active", "gpufleet-login@*.service").ok:
        plan.file(_CLIENT_UNIT, wanted)
        plan.add("open the tunnels anew", restart)


def forget_pins(manifest: Manifest) -> None:
    """The next install takes the keys that its hub names."""
    if recorded := _recorded(manifest):
        manifest.set("settings", ROLE, recorded._replace(host_key="", admin_key="")._asdict())


def installed(manifest: Manifest) -> Settings:
    recorded = _recorded(manifest)
    if not recorded:
        raise FleetError("This machine has no tunnel. Run `sudo gpufleet node install` first.")
    return recorded


def _report(host: Host, remote_admin: bool) -> None:
    """Tell the hub this machine's public keys and its owner's choice."""
    hub, membership = _hub(host)
    hub.request("PATCH", f"/registrations/{membership.name}", _statement(host, remote_admin))


def _hub(host: Host) -> tuple[HubClient, Membership]:
    hub, membership = hub_client(host), read_membership(host)
    assert membership
    return hub, membership


def _recorded(manifest: Manifest) -> Settings | None:
    values = manifest.section("settings").get(ROLE)
    return Settings(**values) if values else None


def _ask_hub(plan: Plan, recorded: Settings | None) -> tuple[Settings, dict[str, Any] | None]:
    try:
        hub, membership = _hub(plan.host)
        registration = hub.request("GET", f"/registrations/{membership.name}")
        endpoint = hub.request("GET", "/tunnel")
    except FleetError as error:
        # A dry run has not made the registration, or the endpoint, that a real run would have by now.
        if plan.check_mode and not (recorded and isinstance(error, HubUnreachable)):
            return recorded or _NOT_YET, {}
        if not recorded or isinstance(error, Denied):
            raise
        plan.warnings.append(f"The tunnel keeps its settings, and the hub was told nothing. {error}")
        return recorded, None
    servers = _servers(membership)
    found = Settings(servers, endpoint["port"], registration["tunnel_port"], *(endpoint[key] for key in _KEY_NAMES))
    # All of this goes into files that ssh, sshd and systemd take as orders.
    if not (
        all(type(port) is int and 0 < port < 65536 for port in (found.endpoint_port, found.port))
        and all(map(ssh_keys.is_public, (found.host_key, found.admin_key)))
        and all(re.fullmatch(r"[a-z0-9:][a-z0-9.:-]*", server) for server in servers)
    ):
        raise FleetError("The hub gave no usable address, port and keys for the tunnel. Ask the hub's operator.")
    return found, registration


def _servers(membership: Membership) -> list[str]:
    # A server needs no way in but its own endpoint, and many routers would not let it reach its public address.
    return ["127.0.0.1"] if membership.local_port else list(dict.fromkeys(map(host_of, membership.addresses)))


def _keep_pins(plan: Plan, recorded: Settings, offered: Settings) -> Settings:
    for field, name in _KEY_NAMES.items():
        if getattr(recorded, field) != getattr(offered, field):
            plan.warnings.append(
                f"The hub now names another {name} for the tunnel. This machine keeps the one that it was installed "
                "with. If the operator did replace it, run once with tunnel_trust_new_keys: true."
            )
    return offered._replace(host_key=recorded.host_key, admin_key=recorded.admin_key)


def _plan_files(plan: Plan, settings: Settings) -> None:
    # The shared key also signs each admin's own.
    login = {**_LOGIN_FILES, tunnel_layout.LOGIN_KEYS: f"{settings.admin_key}\ncert-authority {settings.admin_key}\n"}
    if not settings.remote_admin:
        for path in reversed(login):
            plan.withdraw(path, triggers=[UNIT])
    plan.settings(ROLE, settings._asdict())
    openssh.need(plan, server=settings.remote_admin)
    plan.user(CLIENT_USER, comment="gpufleet tunnel")
    plan.directory(tunnel_layout.CLIENT_DIR)
    _plan_key(plan, tunnel_layout.CLIENT_KEY, 0o640, CLIENT_USER)
    _plan_key(plan, tunnel_layout.LOGIN_HOST_KEY, 0o600, None)
    files = {
        tunnel_layout.KNOWN_HOSTS: f"gpufleet-hub {settings.host_key}\n",
        tunnel_layout.CLIENT_CONFIG: templates.client_config(
            settings.endpoint_port, settings.port, settings.remote_admin
        ),
        _CLIENT_UNIT: templates.client_unit(settings.port),
        f"{UNIT_DIR}/{UNIT}": templates.group_unit(settings.servers, settings.remote_admin),
        **(login if settings.remote_admin else {}),
    }
    for path, text in files.items():
        # sshd reads its own files at each login, and a restart would cut off a run that came through the tunnel.
        plan.file(path, text, triggers=[] if path in (tunnel_layout.LOGIN_CONFIG, tunnel_layout.LOGIN_KEYS) else [UNIT])


def _plan_key(plan: Plan, path: str, mode: int, group: str | None) -> None:
    def make() -> None:
        plan.put(path, openssh.generate_key(plan.host).encode(), mode, group=group)

    if ssh_keys.public_of(plan.host.read(path)):
        plan.permissions(path, mode, group=group)
    else:
        plan.add(f"make the key {path}", make, triggers=[UNIT])


def _statement(host: Host, remote_admin: bool) -> dict[str, object]:
    return {
        "tunnel_key": ssh_keys.public_of(host.read(tunnel_layout.CLIENT_KEY)),
        "host_key": ssh_keys.public_of(host.read(tunnel_layout.LOGIN_HOST_KEY)),
        "remote_admin": remote_admin,
    }


def _plan_report(plan: Plan, registration: Mapping[str, Any], remote_admin: bool) -> None:
    if any(
        value is None or registration.get(key) != value for key, value in _statement(plan.host, remote_admin).items()
    ):
        choice = "allowed" if remote_admin else "not allowed"
        summary = f"give the hub this machine's public keys; remote administration is {choice}"
        plan.add(summary, lambda: _report(plan.host, remote_admin))


def _plan_service(plan: Plan, servers: list[str], remote_admin: bool) -> None:
    host = plan.host
    parts = [*map(tunnel_layout.client_unit, servers), *([LOGIN_UNIT] if remote_admin else [])]

    def restart() -> None:
        # By pattern, for servers that are no longer listed. Every login ends with the tunnel that carried it.
        host.must("systemctl", "stop", tunnel_layout.client_unit("*"), f"{LOGIN_UNIT}*")
        host.path(tunnel_layout.LOGIN_SOCKET).unlink(missing_ok=True)  # systemd leaves it once its unit file is gone
        host.must("systemctl", "restart", UNIT)

    def start(units: list[str]) -> Callable[[], object]:
        return lambda: host.must("systemctl", "start", "--no-block", *units)

    if not plan.service(UNIT, launch=restart):
        states = host.run("systemctl", "is-active", *parts).out.split()
        stopped = [unit for unit, state in zip(parts, states) if state in ("inactive", "failed")]
        if stopped:
            plan.add(f"start {', '.join(stopped)}", start(stopped))


def _observe(plan: Plan, timeout: int) -> None:
    def reason() -> str:
        plan.result["tunnel"] = status.read(plan.host)
        return str(plan.result["tunnel"]["reason"])

    if not wait_until(lambda: not reason() or plan.result["tunnel"]["state"] == status.UP, timeout, 0.2):
        port = plan.manifest.section("settings")[ROLE]["endpoint_port"]
        raise FleetError(
            f"The tunnel did not come up within {timeout} seconds ({reason()}). It keeps trying. "
            f"Check that this machine may connect to port {port} of the hub."
        )
    # The other servers' tunnels were started at the same moment.
    if plan.result["tunnel"]["reason"] and not wait_until(lambda: not reason(), 10 if plan.steps else 0):
        plan.warnings.append(f"The tunnel is up, but not to every server ({reason()}).")

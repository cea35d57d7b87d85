"""How machines and logins keep up with the servers."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.hub.settings import weak_points
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.address import choose_url
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration import server_list
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration.membership import (
    HUB_FILE,
    Membership,
    read_membership,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.tunnel import client
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.tunnel.client import Settings, installed
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import DATA
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubUnreachable

from tests.runtime import needs_runtime

A, B, C = "192.0.2.1:8443", "192.0.2.2:8443", "[2001:db8::3]:8443"
CLUSTER = {"url": "https://192.0.2.1:6443", "hub": {"addresses": [A, B, C]}}


def test_a_join_goes_to_a_server_that_is_up_and_the_choice_stands():
    url = choose_url(CLUSTER, None, True, lambda server: ":" in server.host)
    assert url == "https://[2001:db8::3]:6443"
    assert choose_url(CLUSTER, url, False, pytest.fail) == url
    assert choose_url({"error": "no answer"}, url, False, pytest.fail) == url
    assert choose_url({**CLUSTER, "hub": {"addresses": [A, B]}}, url, False, pytest.fail) == CLUSTER["url"]


@pytest.mark.parametrize(
    ("servers", "addresses", "named", "warned"),
    [(1, [A], True, ""), (2, [A, B], False, "third"), (3, [A], True, "hub_addresses"), (3, [A, B, C], True, "")],
)
def test_servers_that_add_no_safety_are_pointed_out(servers, addresses, named, warned):
    assert [warned in each for each in weak_points(servers, addresses, named)] == [True] * bool(warned)


class Hub:
    """In place of the client: it answers at the addresses in `up`."""

    def __init__(self):
        self.addresses, self.pin_only, self.up = [A], False, {A, B}
        self.says = {"addresses": [A, B], "pin": "another", "cluster": {}}

    def request(self, method, path):
        if not self.up & set(self.addresses):
            raise HubUnreachable("The hub cannot be reached.")
        self.addresses.sort(key=lambda address: address not in self.up)
        return self.says


@pytest.fixture
def hub(host, monkeypatch):
    monkeypatch.setattr(server_list, "hub_client", lambda *_: made)
    host.put(HUB_FILE, Membership("ws", (A,), "pin").text)
    Manifest(host).set("settings", "tunnel", Settings(["192.0.2.1"], 2222, 22001, "host", "admin")._asdict())
    host.on("systemctl")
    host.on("systemctl show", "ActiveState=active")
    made = Hub()
    return made


def follow(host):
    plan = host.plan()
    host.commands.clear()
    server_list.plan_server_list(plan, server_list.ask_hub(host))
    plan.apply()
    return plan.steps


def test_a_new_server_gets_a_tunnel_and_none_is_cut(host, hub):
    follow(host)
    assert read_membership(host) == Membership("ws", (A, B), "pin")
    assert installed(Manifest(host)) == Settings(["192.0.2.1", "192.0.2.2"], 2222, 22001, "host", "admin")
    assert host.commands[-1].endswith("gpufleet-tunnel@192.0.2.2.service")
    assert not any("stop" in command or "restart" in command for command in host.commands)
    assert not follow(host)


def test_an_earlier_releases_tunnel_is_opened_anew_once_no_login_uses_it(host, hub):
    def renew():
        client.renew_unit(plan := host.plan())
        plan.apply()
        return plan.steps

    host.put(unit := "/etc/systemd/system/gpufleet-tunnel@.service", "[Service]\n")
    assert not renew()
    host.on("systemctl is-active", code=3)
    assert renew() and "-R 127.0.0.2:22001:" in host.read(unit)
    assert host.commands[-1] == "systemctl try-restart --no-block gpufleet-tunnel@192.0.2.1.service"
    assert not renew()


def test_k3s_knows_a_way_when_the_only_known_server_is_gone(host, hub):
    hub.up, hub.says["addresses"] = {B}, [B]
    with pytest.raises(HubUnreachable):
        follow(host)
    host.put(f"{DATA}/agent/etc/k3s-agent-load-balancer.json", json.dumps({"ServerAddresses": ["192.0.2.2:6443"]}))
    follow(host)
    assert read_membership(host).addresses == (B,) and hub.pin_only
    assert "systemctl stop gpufleet-tunnel@192.0.2.1.service" in host.commands


@pytest.mark.parametrize("addresses", [[], [C], [A, "-oProxyCommand=x:1"], [A, "a b:1"], [A, 7], A])
def test_addresses_that_are_malformed_or_out_of_reach_are_not_taken(host, hub, addresses):
    hub.says["addresses"] = addresses
    with pytest.raises(FleetError):
        follow(host)
    assert read_membership(host).addresses == (A,)


def test_an_agent_restarts_once_for_each_restore(host, hub):
    hub.says["cluster"]["restored"] = "2026-01-02T03:04:05Z"
    follow(host)
    assert host.commands[-1] == "systemctl try-restart --no-block k3s-agent.service"
    assert not follow(host)


@needs_runtime
def test_a_login_keeps_new_addresses_but_undoes_no_logout(tmp_path, monkeypatch):
    from gpufleet.cli.common import access

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    access.save_login(access.Login("ada", [A], "pin", "key"))
    access.resolve().hub.remember([B, A])
    assert access.read_login().addresses == [B, A]
    hub = access.resolve().hub
    access.login_path().unlink()
    hub.remember([A, B, C])
    assert access.read_login() is None

import os
import shutil
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration.membership import Membership
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.tunnel import (
    client,
    endpoint,
    openssh,
    settings,
    status,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import ssh_keys, tunnel_layout
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubUnreachable

from tests.unit.tunnel.conftest import key

__all__ = ["key"]

OPTIONS = {"remote_admin": None, "lent": False, "trust_new_keys": False, "timeout": 1}


class Hub:
    def __init__(self, key):
        self.endpoint = {"port": 2222, "host_key": key.public("hub"), "admin_key": key.public("admin")}
        self.registration = {"tunnel_port": 22007, "lent": False}
        self.away = False

    def request(self, method, path, body=None):
        if self.away:
            raise HubUnreachable("The hub cannot be reached.")
        self.registration |= body or {}
        return dict(self.endpoint if path == "/tunnel" else self.registration)


@pytest.fixture
def hub(host, key, monkeypatch):
    hub = Hub(key)
    membership = Membership("ws", ("hub.example.org:8443", "[2001:db8::10]:8443"), "")
    monkeypatch.setattr(client, "_hub", lambda _: (hub, membership))
    host.put("/etc/os-release", 'ID=debian\nVERSION_ID="13"')
    host.put("/etc/passwd", f"{tunnel_layout.CLIENT_USER}:x:{os.getuid()}:")
    host.put("/etc/group", f"{tunnel_layout.CLIENT_USER}:x:{os.getgid()}:")
    for path in (openssh.SSH, openssh.SSHD, "/run/.keep"):
        host.put(path)
    host.on("ssh-keygen", lambda argv: Path(argv[-1]).write_text(key.private(argv[-1])) and "")
    host.on("systemctl")
    host.on("systemctl is-active", lambda argv: "active\n" * len(argv[2:]))
    host.on("systemctl show", "LoadState=loaded\nUnitFileState=enabled\nActiveState=active")
    return hub


def run(host, check_mode=False, **options):
    plan = host.plan(check_mode)
    client.plan_tunnel(plan, OPTIONS | options)
    if not check_mode:
        plan.apply()
    return plan


def choose(host, allowed):
    plan = host.plan()
    client.set_remote_admin(plan, allowed)
    plan.apply()
    return plan


def allows_login(host):
    found = {
        host.exists(tunnel_layout.LOGIN_KEYS),
        tunnel_layout.LOGIN_SOCKET in host.read(tunnel_layout.CLIENT_CONFIG),
    }
    (allowed,) = found
    return allowed


def test_a_dry_run_before_registration_lists_what_the_real_run_does(host, hub):
    hub.away = True
    planned = [step.summary for step in run(host, check_mode=True).steps]
    assert not host.exists(tunnel_layout.CLIENT_DIR)
    hub.away = False
    assert [step.summary for step in run(host).steps] == planned
    assert run(host).steps == []
    assert hub.registration["tunnel_key"] == ssh_keys.public_of(host.read(tunnel_layout.CLIENT_KEY))
    assert list(status.read(host)["servers"]) == ["hub.example.org", "2001:db8::10"]


@pytest.mark.parametrize(
    ("options", "lent_at_hub", "allowed"),
    [
        ({}, False, True),
        ({"lent": "yes"}, False, False),
        ({}, True, False),
        ({"remote_admin": "false"}, False, False),
        ({"remote_admin": True, "lent": True}, True, True),
    ],
)
def test_consent(host, hub, options, lent_at_hub, allowed):
    hub.registration["lent"] = lent_at_hub
    run(host, **options)
    assert allows_login(host) is hub.registration["remote_admin"] is allowed


def test_consent_that_is_no_boolean_is_refused(host, hub):
    with pytest.raises(FleetError, match="gpufleet_remote_admin is 'maybe'"):
        run(host, remote_admin="maybe")


def test_the_owners_choice_outlives_later_runs_and_whatever_the_hub_says(host, hub):
    run(host)
    hub.away = True
    assert "the hub was not told" in choose(host, False).warnings[0]
    assert not allows_login(host)
    hub.away = False
    assert hub.registration["remote_admin"]
    run(host)
    assert not allows_login(host) and not hub.registration["remote_admin"]
    choose(host, True)
    assert allows_login(host) and run(host, lent=True).steps == []


def test_a_machine_that_starts_over_pins_its_new_hubs_keys(host, hub, key):
    run(host, remote_admin=False)
    hub.endpoint |= {"host_key": key.public("other hub")}
    client.forget_pins(host.plan().manifest)
    assert run(host).warnings == [] and key.public("other hub") in host.read(tunnel_layout.KNOWN_HOSTS)


def test_the_hub_cannot_swap_the_pinned_keys(host, hub, key):
    run(host, remote_admin=False)
    hub.endpoint |= {"host_key": key.public("other hub"), "admin_key": key.public("other admin")}
    assert len(run(host, remote_admin=True).warnings) == 2
    assert host.read(tunnel_layout.LOGIN_KEYS) == f"{key.public('admin')}\ncert-authority {key.public('admin')}"
    assert key.public("hub") in host.read(tunnel_layout.KNOWN_HOSTS)
    run(host, trust_new_keys=True)
    assert host.read(tunnel_layout.LOGIN_KEYS).count(key.public("other admin")) == 2


@pytest.mark.parametrize("answer", [{"port": "22\nUser root"}, {"admin_key": "ssh-ed25519 AAAA"}, {"host_key": None}])
def test_a_malformed_answer_reaches_no_file(host, hub, answer):
    hub.endpoint |= answer
    with pytest.raises(FleetError, match="no usable address, port and keys"):
        run(host)
    assert not host.exists(tunnel_layout.CLIENT_DIR)


def test_a_client_without_its_forward_is_down_and_fails_the_run(host, hub):
    host.on("systemctl is-active", "activating\nactivating\nactive\n")
    host.on("journalctl", "Error: remote port forwarding failed for listen port 22007\n")
    with pytest.raises(FleetError, match=r"did not come up.*listen port 22007"):
        run(host)
    assert status.read(host)["state"] == "down"


def test_a_stopped_client_is_started_alone(host, hub):
    run(host)
    host.on("systemctl is-active", "active\ninactive\nactive\n")
    assert [s.summary for s in run(host, check_mode=True).steps] == ["start gpufleet-tunnel@2001:db8::10.service"]


def test_installing_sshd_never_starts_the_systems_own(host, hub):
    host.path(openssh.SSHD).unlink()
    assert not any("openssh" in step.summary for step in run(host, check_mode=True, remote_admin=False).steps)
    steps = [step.summary for step in run(host, check_mode=True).steps]
    assert steps[1:4] == ["mask ssh.service", "install openssh-server", "leave ssh.service disabled"]


def test_ports_are_labelled_only_under_selinux(host, hub):
    plan = host.plan()
    endpoint.plan_selinux(plan, 2222)
    assert plan.steps == []
    host.put("/sys/fs/selinux/enforce", "1")
    endpoint.plan_selinux(plan, 2222)
    plan.apply()
    assert [line.split(" (system_u")[0] for line in host.read(endpoint.POLICY).splitlines()] == [
        "(portcon tcp 2222",
        "(portcon tcp (22000 29999)",
    ]


@pytest.mark.parametrize("port", [22, 22000, "ssh", 70000, 8443])
def test_an_unusable_port_is_refused(port):
    with pytest.raises(FleetError, match="gpufleet_tunnel_port"):
        settings.read_port(port, [8443])


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not installed")
def test_the_public_half_is_the_one_that_openssh_derives(tmp_path):
    (tmp_path / "run").mkdir()
    host = Host(tmp_path)
    private = openssh.generate_key(host)
    host.write("/key", private.encode(), 0o600)
    public = ssh_keys.public_of(private)
    assert ssh_keys.is_public(public) and host.must("ssh-keygen", "-yf", str(tmp_path / "key")).startswith(public)
    assert ssh_keys.public_of(private[:200]) is None

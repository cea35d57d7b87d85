"""The command's own decisions. Stand-ins take the places of Fleet and of the hub's answer."""

import json
import os

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.protection import settings as protection
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration.membership import HUB_FILE
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials

from gpufleet import HostResult, HostStatus, Result, RunStatus, __version__
from gpufleet.cli.node import install as node_install

TOKEN = credentials.generate(credentials.TOKEN, credentials.pin_of(b"synthetic"), ["hub.example.org:8443"]).text
GIB = protection.GIB


class StandIns:
    def __init__(self):
        self.checks, self.asked, self.variables = [], [], None
        self.outcome = {True: {}, False: {}}
        self.refusal, self.version, self.lent, self.joined = None, __version__, True, False

    def preview(self, host, options):
        self.asked.append(options["token"])
        if self.refusal:
            raise FleetError(self.refusal)
        cluster = {"hub": {"addresses": ["hub.example.org:8443"]}}
        return {"owner": "ada", "version": self.version, "cluster": cluster, "variables": {"gpufleet_lent": self.lent}}

    def local(self, variables):
        self.variables = variables
        return self

    def install(self, check, **_):
        self.checks.append(check)
        if isinstance(self.outcome[check], BaseException):
            raise self.outcome[check]
        fields = {"status": HostStatus.CHANGED, "changes": ("start k3s",), **self.outcome[check]}
        host = HostResult(name="localhost", **fields)
        status = RunStatus.SUCCEEDED if host.ok else RunStatus.FAILED
        return Result(playbook="install", status=status, check=check, hosts={"localhost": host})


@pytest.fixture(autouse=True)
def world(monkeypatch, host):
    world = StandIns()
    host.put("/etc/hostname", "Lab_WS\n")
    monkeypatch.setattr(node_install, "Fleet", world)
    monkeypatch.setattr(node_install, "Host", lambda: host)
    monkeypatch.setattr(node_install, "must_join", lambda *_: not world.joined)
    monkeypatch.setattr(node_install.register, "preview", world.preview)
    monkeypatch.setattr(protection, "measure", lambda *_: protection.Machine(16, 64 * GIB, 1000 * GIB, 500 * GIB))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setenv("GPUFLEET_TOKEN", TOKEN)
    return world


@pytest.fixture
def install(gpufleet):
    def run(*arguments, **options):
        done = gpufleet("node", "install", *arguments, **options)
        assert TOKEN[10:40] not in done.out + done.err
        done.words = " ".join(done.err.split())
        return done

    return run


@pytest.mark.parametrize(("typed", "checks"), [("y\n", [True, False]), ("\n", [True])])
def test_it_says_what_is_lent_before_it_asks(install, world, typed, checks):
    before = install("--keep-memory", "8G", typed=typed).words.partition("Go ahead?")[0]
    assert "- start k3s" in before and "ada's machine lab-ws to the cluster at hub.example.org:8443" in before
    assert "4 of 16 CPUs, 8 of 64 GiB of memory, and 50 GiB" in before
    assert "get no login" in before and "always become root" in before
    assert world.checks == checks


def test_it_ends_with_a_command_that_needs_no_login(install, world):
    assert "`sudo gpufleet node status`" in install("--yes").err


def test_without_a_terminal_it_needs_yes(install, world):
    assert (install().code, world.asked) == (1, [])
    assert (install("--yes").code, world.checks) == (0, [False])


def test_rejoining_does_not_hand_remote_administration_to_the_new_cluster(install, world, host):
    host.plan().manifest.set("settings", "tunnel", {"remote_admin": True})
    assert "get no login" in install("--yes", "--rejoin").words
    assert world.variables.items() >= {"gpufleet_allow_rejoin": True, "gpufleet_remote_admin": False}.items()


def test_a_new_machine_is_named_without_its_domain(install, world, host):
    host.put("/etc/hostname", "studio.example.org\n")
    assert (install("--yes").code, world.variables["gpufleet_node_name"]) == (0, "studio")


def test_dry_run_beats_yes(install, world):
    done = install("--dry-run", "--yes")
    assert (done.code, done.out, world.checks) == (0, "start k3s\n", [True]) and "always become root" in done.words


def test_choices_reach_the_playbook_and_the_result(install, world):
    done = install("--yes", "--name", "Studio", "--allow-remote-admin", "--keep-cpus", "2", "-o", "json")
    wanted = {"gpufleet_node_name": "studio", "gpufleet_remote_admin": True, "owner_protection_cpus": "2"}
    assert world.variables.items() >= {**wanted, "gpufleet_token": TOKEN, "gpufleet_allow_reboot": False}.items()
    assert json.loads(done.out)["node"]["kept"]["cpus"] == 2 and "can log in here as root" in done.words


def test_a_token_cut_short_is_caught_offline(install, world, monkeypatch):
    monkeypatch.setenv("GPUFLEET_TOKEN", TOKEN[:-1])
    done = install("--yes")
    assert (done.code, world.asked, world.checks) == (1, [], []) and "cut short" in done.err


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"refusal": "This registration token was revoked."}, "was revoked"),
        ({"refusal": "Give this machine another name with gpufleet_node_name."}, "with --name"),
        ({"version": "99.0.0"}, "invitation"),
        ({"lent": False}, "site playbook"),
    ],
)
def test_the_hubs_objections_come_before_any_playbook(install, world, fault, expected):
    vars(world).update(fault)
    done = install("--yes")
    assert (done.code, world.checks) == (1, []) and expected in done.err


@pytest.mark.parametrize(
    ("arguments", "code", "expected"),
    [
        (["--name", "my_ws"], 1, "--name is 'my_ws'"),
        (["--keep-memory", "8"], 1, "--keep-memory is '8'"),
        (["--keep-cpus", "16"], 1, "at most 15 CPUs, with --keep-cpus."),
        (["-e", "tunnel_remote_admin=true"], 2, "Use --allow-remote-admin"),
        (["-e", "gpufleet_lent=false"], 2, "always lends"),
        ([TOKEN], 2, "takes no argument"),
    ],
)
def test_bad_options_are_refused_before_the_token_is_sent(install, world, arguments, code, expected):
    done = install("--yes", *arguments)
    assert (done.code, world.asked) == (code, []) and expected in done.words


@pytest.mark.parametrize("outcome", [{"status": HostStatus.FAILED, "message": "No route."}, KeyboardInterrupt()])
def test_a_failed_install_says_that_the_token_still_serves(install, world, outcome):
    world.outcome[False] = outcome
    done = install("--yes")
    assert done.code == 1 and "again, with the same token" in done.err and "is now lent" not in done.err


def test_a_driver_that_needs_a_reboot_is_left_to_prepare(install, world):
    world.outcome[True] = {"reboot_required": True}
    done = install(typed="y\n")
    assert (done.code, world.checks) == (1, [True]) and "node prepare" in done.err


def test_only_a_machine_that_has_joined_needs_no_token_and_it_keeps_its_choices(install, world, host, monkeypatch):
    monkeypatch.delenv("GPUFLEET_TOKEN")
    host.put(HUB_FILE)
    Manifest(host).set("settings", "tunnel", {"remote_admin": True})
    assert "--token-file" in install("--yes").err
    world.joined = True
    done = install("--yes")
    assert (done.code, world.variables["gpufleet_token"], world.variables["gpufleet_remote_admin"]) == (0, "", "")
    assert "can log in here as root" in done.words

"""How the two runs of `fleet check` become a verdict."""

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import status
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnels import Reports

from gpufleet.api.drift import compare
from gpufleet.api.results import HostResult, HostStatus, Result, RunStatus
from lab.made_up import node

SILENT = {"status": HostStatus.UNREACHABLE, "message": "ssh: No route to host"}


def drift(host=None, nodes=None, *, joined="gpu-1", listed=True, ended=RunStatus.SUCCEEDED, whole=True, **options):
    """A sound server, and the host `gpu-1` with what `site` said of it."""
    host = {"status": HostStatus.OK, **(host or {})}
    nodes = [node("hub"), *([node("gpu-1")] if nodes is None else nodes)]
    names = {each["metadata"]["name"]: each for each in nodes}
    listing = {name: {"node": status.assemble(name, each, [], None, Reports({}))} for name, each in names.items()}
    answers = [{"item": "dead", "msg": "No route"}, *[{"item": "hub", "nodes": listing}] * listed]
    found = {
        "hub": {"joined_as": "hub", "answers": answers, "undeclared": options.pop("undeclared", {})},
        "gpu-1": {"joined_as": None if host["status"] is HostStatus.UNREACHABLE else joined, "answers": []},
    }
    found["gpu-1"] |= options.pop("census", {})
    census = {name: HostResult(name=name, status=HostStatus.OK, node=each) for name, each in found.items()}
    site = {"hub": HostResult(name="hub", status=HostStatus.OK), "gpu-1": HostResult(name="gpu-1", **host)}
    runs = (Result(playbook="", status=ended, check=True, hosts=hosts) for hosts in (site, census))
    result = compare(*runs, whole, **options)
    assert yaml.safe_load(yaml.safe_dump(result.to_dict()))["ok"] == result.ok
    return result.ok, result.hosts[1].state, *(each.code for each in (*result.hosts[1].problems, *result.problems))


OFF = [node("gpu-1", ready="Unknown")]
BY_HAND = {"description": "The pool x is not declared.", "fix": "Add it.", "managed": False}
CASES = {
    "sound": ({}, (True, "in_sync")),
    "paused": ({"nodes": [node("gpu-1", unschedulable=True)]}, (True, "in_sync")),
    "another name": ({"nodes": [node("ws")], "joined": "ws"}, (True, "in_sync")),
    "edited": ({"host": {"status": HostStatus.CHANGED, "changes": ("write",)}}, (False, "drifted")),
    "refused": ({"host": {"status": HostStatus.FAILED}}, (False, "failed", "check_failed")),
    "failed card": ({"nodes": [node("gpu-1", cards=[{"state": "failed"}])]}, (False, "drifted", "card_failed")),
    "on, node offline": ({"nodes": OFF}, (False, "drifted", "not_online")),
    "node deleted": ({"nodes": []}, (False, "drifted", "not_joined")),
    "off": ({"host": SILENT, "nodes": OFF}, (True, "off")),
    "off, strict": ({"host": SILENT, "nodes": OFF, "strict": True}, (False, "off", "off")),
    "off, named": (
        {"host": SILENT, "nodes": [node("ws", ready="Unknown")], "census": {"set_name": "WS"}},
        (True, "off"),
    ),
    "server off": ({"host": SILENT, "nodes": OFF, "census": {"server": True}}, (False, "failed", "server_unreachable")),
    "only ssh": ({"host": SILENT}, (False, "failed", "unreachable")),
    "bad key": ({"host": SILENT | {"message": "Permission denied"}, "nodes": OFF}, (False, "failed", "unreachable")),
    "never joined": ({"host": SILENT, "nodes": []}, (False, "failed", "unreachable")),
    "stranger": ({"nodes": [node("gpu-1"), node("x")]}, (False, "in_sync", "not_in_inventory")),
    "ignored": ({"nodes": [node("gpu-1"), node("home-1")], "ignore_nodes": ["Home-*"]}, (True, "in_sync")),
    "limit": ({"nodes": [node("gpu-1"), node("x")], "whole": False}, (True, "in_sync")),
    "by hand": ({"undeclared": {"undeclared": [BY_HAND]}}, (True, "in_sync")),
    "by hand, strict": ({"undeclared": {"undeclared": [BY_HAND]}, "strict": True}, (False, "in_sync", "not_declared")),
    "undeclared": ({"undeclared": {"undeclared": [BY_HAND | {"managed": True}]}}, (False, "in_sync", "not_declared")),
    "not listed": ({"undeclared": {"failed": True}}, (False, "in_sync", "incomplete")),
    "twins": ({"nodes": [], "joined": "hub"}, (False, "in_sync", "same_node")),
    "no server": ({"listed": False}, (False, "in_sync", "no_cluster")),
    "timed out": ({"ended": RunStatus.TIMED_OUT}, (False, "in_sync", "incomplete")),
}


@pytest.mark.parametrize("case", CASES)
def test_verdict(case):
    given, expected = CASES[case]
    assert drift(**given) == expected

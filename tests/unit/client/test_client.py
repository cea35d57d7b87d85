"""The requests that follow from a use case's declaration."""

from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import use_case

from gpufleet.client import Client

ECHO = Client(SimpleNamespace(request=lambda *request: request))


@use_case("nodes.hold", "POST /things/{name}/move", query=("dry_run",), local=("force",), fallback=True)
def move(ctx, name, to, speed=1, dry_run=False, force=False): ...


@use_case("nodes.read", "GET /things")
def listing(ctx, search=""): ...


@use_case("nodes.read")
def without_route(ctx): ...


def failing(error):
    def fail(*_):
        raise error

    return SimpleNamespace(request=fail, call=fail)


def test_each_argument_goes_to_its_place():
    request = move(ECHO, "a b?", None, 2, dry_run=True)
    assert request == ("POST", "/things/a%20b%3F/move?dry_run=true", {"to": None, "speed": 2})
    assert listing(ECHO, "a&b") == ("GET", "/things?search=a%26b", None)


def test_defaults_are_not_sent_since_an_earlier_hub_may_not_know_them():
    assert move(ECHO, "a", "b", speed=1, dry_run=False, force=False) == ("POST", "/things/a/move", {"to": "b"})


@pytest.mark.parametrize("name", ["", "..", "a/b"])
def test_a_name_cannot_lead_to_another_route(name):
    with pytest.raises(FleetError, match="is no name"):
        move(ECHO, name, "b")


def test_what_rest_does_not_have_asks_for_a_kubeconfig():
    for call in (lambda: without_route(ECHO), lambda: move(ECHO, "a", "b", force=True)):
        with pytest.raises(FleetError, match="Pass --kubeconfig"):
            call()


def test_only_a_use_case_that_says_so_falls_back_and_the_hubs_failure_is_the_one_told():
    hub = failing(HubUnreachable("the hub"))
    client = Client(hub, lambda: SimpleNamespace(call=lambda _, arguments: arguments))
    assert move(client, "a", "b") == {"name": "a", "to": "b"}
    with pytest.raises(HubUnreachable):
        listing(client)
    with pytest.raises(HubUnreachable):
        move(Client(hub, lambda: failing(ApiUnreachable("the API"))), "a", "b")

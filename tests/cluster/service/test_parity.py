"""Each use case gives the same answer through the hub, which has only its own rights, and through a kubeconfig."""

import importlib
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from gpufleet.client import Client
from gpufleet.hub.routes.use_cases import declared
from lab.plane_hub import PlaneHub

from .parity import CASES, Comparing

for _file in sorted(Path(__file__).parent.glob("cases_*.py")):
    importlib.import_module(f".{_file.stem}", __package__)


@pytest.fixture(scope="module")
def hub(plane):
    with PlaneHub(plane) as running:
        yield running


def test_every_use_case_with_a_route_has_a_case():
    covered = {use_case for _, use_cases, _ in CASES.values() for use_case in use_cases}
    assert [f"{each.method} {each.path}" for each in declared() if each.path and each not in covered] == []


@pytest.mark.parametrize("title", CASES)
def test_both_ways_give_equal_answers(plane, hub, title):
    function, use_cases, varying = CASES[title]
    client = Client(HubClient([hub.address], hub.store.settings().pin, hub.admin_key, timeout=120))
    context = Context.open(plane.kubeconfig, timeout=120)
    context = replace(context, principal=context.principal._replace(name="admin"))
    changes = []
    for direct in (False, True):
        name = f"case{list(CASES).index(title)}x{direct:d}"
        session = Comparing(client, context, direct, name, varying)
        function(session, hub, name)
        assert session.called >= set(use_cases)
        changes.append(session.changes)
    assert changes[0] == changes[1]

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.service import nodes
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from tests.unit.nodes.conftest import api

__all__ = ["api"]


@pytest.fixture
def ctx(api, monkeypatch):
    monkeypatch.setattr(Principal, "audit", lambda _, *entry, **details: api.log(*entry))
    return Context(api, Principal.with_kubeconfig("kubeconfig"))


def test_a_nodes_credential_speaks_for_its_owner_and_only_an_admin_names_a_hold(api, ctx):
    assert nodes.pause(ctx, "gpu-1")["holder"] == "admin"
    api.user = "system:node:gpu-1"
    assert nodes.pause(ctx, "gpu-1")["holder"] == "owner"
    with pytest.raises(Denied, match="Only an admin may lift the admin hold"):
        nodes.resume(ctx, "gpu-1", "admin")
    api.user = "system:admin"
    nodes.resume(ctx, "gpu-1", "owner")
    assert [hold["holder"] for hold in holds.read(api.nodes["gpu-1"])] == ["admin"]
    assert api.logged == ["hold.place", "hold.place", "hold.lift"]


def test_a_foreign_cordon_is_left_to_kubectl(ctx):
    with pytest.raises(FleetError, match="kubectl uncordon"):
        nodes.resume(ctx, "gpu-1", "cordon")


@pytest.mark.parametrize("use_case", [nodes.read, nodes.pause, nodes.resume, nodes.evict])
@pytest.mark.parametrize("name", ["", "gpu-1/status", "absent"])
def test_what_names_no_node_is_not_found(api, ctx, use_case, name):
    with pytest.raises(Denied) as refused:
        use_case(ctx, name)
    assert (refused.value.status, api.writes) == (404, [])

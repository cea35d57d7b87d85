import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.site_roles import BUILDS_ON, with_followers
from ansible_collections.gpufleet.core.plugins.plugin_utils.survey import roles_to_run

from tests.unit.plugin_utils.test_preflight import survey as preflight

UNASKED, SETTLED = {"work": {}, "found": {}}, {"work": {}, "found": {"gpu_sharing": {}}}
ADDRESSES = {"hub": "192.0.2.1", "second": "192.0.2.2", "a": "192.0.2.3", "b": "192.0.2.4"}


def host(name, *work, listed=("192.0.2.1:8443", "192.0.2.2:8443"), **more):
    looked = preflight(name, **{"joined": True, "founds_unasked": False, "address": ADDRESSES[name], **more})
    found = {"preflight_info": looked, "hub": {"hub": {"addresses": listed}}}
    return {"work": {role: ["a reason"] for role in work}, "found": found}


def chosen(sharing=SETTLED, **given):
    surveys = {name: given.get(name, host(name)) for name in ADDRESSES if given.get(name, True)}
    return {name: set(roles) for name, roles in roles_to_run(surveys, ["hub", "second"], 60, sharing).items() if roles}


def test_a_fleet_without_work_runs_no_role():
    assert chosen() == chosen(UNASKED) == {}


@pytest.mark.parametrize("role", ["tunnel", "kubevirt"])
def test_one_nodes_work_is_its_own(role):
    assert chosen(a=host("a", role)) == {"a": {role}}


def test_the_table_is_in_the_order_of_the_run():
    order = ["runtime", "nvidia_driver", *BUILDS_ON]
    assert all(order.index(earlier) < order.index(role) for role in BUILDS_ON for earlier in BUILDS_ON[role])


def test_the_cards_are_seen_again_after_whatever_can_restart_k3s():
    for role in ("runtime", "nvidia_driver", "owner_protection", "k3s"):
        assert {"k3s", "gpu_guardian", "gpu_sharing"} <= with_followers([role])


def test_sharing_runs_for_all_hosts_or_none():
    everyone = {name: {"gpu_sharing"} for name in ADDRESSES}
    assert chosen({"work": {"gpu_sharing": ["a reason"]}, "found": {}}) == chosen({"unreachable": True}) == everyone
    assert chosen(a=host("a", "gpu_guardian")) == {**everyone, "a": {"gpu_guardian", "gpu_sharing"}}
    assert chosen(UNASKED, a=host("a", "gpu_guardian")) == {"a": {"gpu_guardian"}}


def test_a_servers_change_reaches_the_other_machines():
    assert chosen(second=host("second", "tunnel")) == {name: {"tunnel"} for name in ADDRESSES}
    assert chosen(hub=host("hub", "hub"))["b"] == {"node_registration", "tunnel"}
    assert "k3s" in chosen(hub=host("hub", "k3s"))["b"]
    assert "k3s" not in chosen(second=host("second", "k3s"))["b"]


def test_the_first_server_describes_the_cluster_to_a_machine_that_needs_it():
    found = chosen(UNASKED, a=host("a", "node_registration"))
    assert found == {"a": {"node_registration", "tunnel"}, "hub": {"hub"}}
    assert chosen(UNASKED, hub=None, a=host("a", "node_registration")).keys() == {"a"}


def test_a_further_servers_new_address_is_work_for_the_hub_unless_that_has_a_name():
    moved = host("second", address="192.0.2.9")
    assert "hub" in chosen(second=moved)["hub"]
    assert chosen(second=moved, hub=host("hub", listed=["hub.example.org:8443"])) == {}


@pytest.mark.parametrize(
    "odd",
    [
        {"work": {"preflight": ["The host lacks this code."]}, "found": {}},
        host("a", clock_offset=[500, 501]),
        host("a", problems=[{"code": "low_disk", "message": "", "fix": ""}]),
        host("a", founds_unasked=True),
    ],
)
def test_any_doubt_has_all_hosts_run_preflight(odd):
    assert chosen(a=odd) == {name: {"preflight"} for name in ADDRESSES}


def test_preflight_judges_a_driver_that_has_work_before_anything_changes():
    assert "preflight" in chosen(a=host("a", "nvidia_driver"))["a"]

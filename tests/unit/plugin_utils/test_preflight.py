import pytest
from ansible_collections.gpufleet.core.plugins.plugin_utils.compare import compare
from ansible_collections.gpufleet.core.plugins.plugin_utils.inventory import group_problems, variable_problems
from ansible_collections.gpufleet.core.plugins.plugin_utils.settings import setting_names


def survey(name, **more):
    first = name == "hub"
    plain = {"problems": [], "node_name": name, "role": "server" if first else "agent", "first": first, "joined": False}
    return {**plain, "wanted_version": "", "installed_version": "", "shared": {}, "clock_offset": [-1, 1], **more}


def codes(**surveys):
    return {name: [problem.code for problem in found] for name, found in compare(surveys, 60).items() if found}


def test_clocks_are_compared_with_the_first_servers_and_a_slow_link_is_no_skew():
    hub = survey("hub", clock_offset=[999, 1001])
    near, slow = survey("a", clock_offset=[1030, 1031]), survey("b", clock_offset=[700, 1000])
    assert codes(hub=hub, a=near, b=slow, c=survey("c")) == {"c": ["clock_skew"]}
    assert codes(a=near) == {"a": ["clock_skew"]}


def test_equal_names_stop_those_that_have_not_joined():
    assert codes(a=survey("x"), b=survey("x")) == {"a": ["duplicate_name"], "b": ["duplicate_name"]}
    assert codes(a=survey("x", joined=True), b=survey("x")) == {"b": ["duplicate_name"]}


def test_a_new_machine_listed_first_does_not_start_a_second_cluster():
    assert codes(hub=survey("hub"), old=survey("old", role="server", joined=True)) == {"hub": ["second_cluster"]}


def test_a_newer_node_is_found_before_anything_changes():
    hub = survey("hub", installed_version="v1.31.2+k3s1")
    assert codes(hub=hub, a=survey("a", wanted_version="v1.33.4+k3s1"), b=survey("b")) == {"a": ["bad_setting"]}


def test_cluster_wide_settings_must_agree():
    hub, node = survey("hub", shared={"range": "a"}), survey("a", shared={"range": "b"})
    assert codes(hub=hub, a=node) == {"a": ["bad_setting"]}


@pytest.mark.parametrize("group", ["GPUFLEET_NODES", "gpufleet-nodes", "gpufleet_node"])
def test_a_misspelt_group_is_refused(group):
    (problem,) = group_problems({"gpufleet_servers": ["hub"], group: ["ws"], "web": ["x"]}, "gpufleet_servers")
    assert problem.fix == "Name it gpufleet_nodes."


def test_an_inventory_without_the_needed_group_is_refused():
    assert group_problems({"gpufleet_nodes": ["ws"]}, "gpufleet_nodes") == []
    assert "no host in the group gpufleet_servers" in group_problems({"all": []}, "gpufleet_servers")[0].message


def test_a_misspelt_variable_is_refused_and_other_peoples_are_not():
    typed = [
        "GPUFLEET_ALLOW_REBOOT",
        "gpufleet_hub_adress",
        "k3s_token",
        "runtime_dir",
        "gpufleet_runtime",
        "k3s_config",
    ]
    assert [problem.fix for problem in variable_problems(typed, setting_names())] == [
        "Name it gpufleet_allow_reboot.",
        "Name it gpufleet_hub_address.",
    ]

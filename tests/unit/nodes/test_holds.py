import itertools

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds


def holders(api):
    return [hold["holder"] for hold in holds.read(api.nodes["gpu-1"])]


@pytest.mark.parametrize("order", list(itertools.permutations(["owner", "admin", "upgrade"])))
def test_a_node_is_cordoned_until_the_last_hold_goes(api, order):
    for holder in sorted(order):
        holds.place(api, "gpu-1", holder, "ada")
    for holder in order:
        assert api.cordoned()
        assert holds.lift(api, "gpu-1", holder).changed
    assert not api.cordoned()
    assert api.nodes["gpu-1"]["metadata"]["annotations"] == {}


def test_check_apply_check_apply(api):
    runs = [holds.place(api, "gpu-1", "owner", "ada", "games", check_mode=check) for check in (True, False) * 2]
    assert [run.changed for run in runs] == [True, True, False, False]
    assert len(api.writes) == 1


def test_a_standing_hold_keeps_its_reason_unless_given_another(api):
    first = holds.place(api, "gpu-1", "owner", "ada", "games").after[0]
    assert not holds.place(api, "gpu-1", "owner", "ada").changed
    assert holds.place(api, "gpu-1", "owner", "ada", "render").after == [{**first, "reason": "render"}]


@pytest.mark.parametrize("holder", holds.HOLDERS)
def test_a_foreign_cordon_outlives_our_hold(api, holder):
    api.node(cordoned=True)
    assert not holds.lift(api, "gpu-1", holder).changed
    holds.place(api, "gpu-1", holder, "ada")
    assert set(holders(api)) == {holder, "cordon"}
    holds.lift(api, "gpu-1", holder)
    assert (api.cordoned(), holders(api)) == (True, ["cordon"])
    assert api.nodes["gpu-1"]["metadata"]["annotations"] == {}


def test_a_hold_placed_between_read_and_write_keeps_the_cordon(api):
    def interfere():
        api.before_patch = lambda: None
        holds.place(api, "gpu-1", "admin", "root")

    holds.place(api, "gpu-1", "owner", "ada")
    api.before_patch = interfere
    holds.lift(api, "gpu-1", "owner")
    assert (api.cordoned(), holders(api)) == (True, ["admin"])


@pytest.mark.parametrize(
    "value", ["", "[]", '{"version": 9, "by": "x"}', '{"version": 1, "by": 7}', "[" * 50_000], ids=len
)
def test_an_unreadable_hold_still_holds_and_is_not_rewritten(api, value):
    api.node(cordoned=True, annotations={holds.PREFIX + "admin": value})
    holds.place(api, "gpu-1", "owner", "ada")
    assert holds.lift(api, "gpu-1", "owner").after == [{"holder": "admin", "by": "", "reason": "", "since": ""}]
    assert api.nodes["gpu-1"]["metadata"]["annotations"] == {holds.PREFIX + "admin": value}


@pytest.mark.parametrize(
    ("name", "holder", "reason", "message"),
    [
        ("../secrets", "owner", "", "not valid"),
        ("gpu-9", "owner", "", "No node named"),
        ("gpu-1", "guest", "", "Use one of"),
        ("gpu-1", "owner", "a\x1b[2Jb", "invisible character"),
        ("gpu-1", "owner", "x" * 201, "Keep it to 200"),
    ],
)
def test_bad_input_changes_nothing(api, name, holder, reason, message):
    with pytest.raises(FleetError, match=message):
        holds.place(api, name, holder, "ada", reason)
    assert not api.writes

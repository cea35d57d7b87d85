import pytest

from tools.interface import snapshot

OUT = {"output": True}


@pytest.mark.parametrize(
    ("wide", "narrow", "how"),
    [
        ({}, {"required": True}, "is now required"),
        ({"type": ["int", "str"]}, {"type": ["int"]}, "no longer takes str"),
        ({"type": ["any"]}, {"type": ["int"]}, "no longer takes any"),
        ({"choices": ["a", "b"]}, {"choices": ["a"]}, "has lost the choices ['b']"),
        ({}, {"choices": ["a"]}, "now takes only ['a']"),
        ({"minimum": 0}, {"minimum": 1}, "now has the minimum 1"),
        ({}, {"maximum": 9}, "now has the maximum 9"),
        ({"maxLength": 9}, {"maxLength": 8}, "now has the maxLength 8"),
        ({"position": 0}, {}, "is no longer at position 0"),
        ({**OUT, "type": ["str"]}, {**OUT, "type": ["null", "str"]}, "may now be null"),
        ({**OUT, "required": True}, OUT, "may now be missing"),
    ],
)
def test_a_narrowing_is_a_break_and_its_reverse_is_an_addition(wide, narrow, how):
    assert snapshot.breaks({"x": wide}, {"x": narrow}) == [f"x: {how}"]
    assert snapshot.breaks({"x": narrow}, {"x": wide}) == []
    assert snapshot.unrecorded({"x": narrow}, {"x": wide}) == ["x"]


def test_a_removal_is_named_once():
    assert snapshot.breaks({"a": {}, "a > b": {}, "c": {}, "c > d": {}}, {"c": {}}) == ["a: is gone", "c > d: is gone"]


def test_only_something_new_may_require_a_new_input():
    required = {"required": True}
    present = {"old": {}, "old > in": required, "old > out": OUT | required, "new": {}, "new > in": required}
    assert snapshot.breaks({"old": {}}, present) == ["old > in: is new and required"]


def test_a_default_may_move_unless_it_is_a_switch():
    assert snapshot.breaks({"x": {"default": "1.0"}}, {"x": {"default": "1.1"}}) == []
    assert snapshot.breaks({"x": {"default": False}}, {"x": {"default": True}}) == ["x: is now True by default"]


def test_the_record_reads_back(tmp_path):
    members = {"route GET /a/{name}": {}, "route GET /a/{name} > b": {"default": "one\ttwo\n"}}
    (tmp_path / "record").write_text(snapshot.text(members))
    assert snapshot.read(tmp_path / "record") == members

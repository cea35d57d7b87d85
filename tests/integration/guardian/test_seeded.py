"""The unit tests' seeded worlds, for long enough that every kind of event has happened several times."""

from collections import Counter

from tests.unit.guardian import test_previews, test_state_machine


def test_no_card_is_wrongly_given_out_shared_or_reshaped_and_every_free_card_comes_back():
    seen = sum((test_state_machine.live(seed, turns=8) for seed in range(5)), Counter())
    states = ("free", "lent", "busy", "kept", "failed", "starting", "reshaping")
    events = ("given", "shared", "instance", "borrowed", "claimed", "displaced", "ending", "reshaped", "rested")
    assert [what for what in (*states, *events) if seen[what] < 5] == []


def test_each_preview_equals_what_the_guardian_then_does():
    seen = sum(map(test_previews.live, range(16)), Counter())
    assert all(seen[kind] > 2 for kind in ("evicted", "waited", "later", "refused", "undone")), seen

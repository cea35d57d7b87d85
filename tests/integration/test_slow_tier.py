from tests.paths import ROOT
from tools import slow_tier


def test_the_real_tier_can_be_collected_and_has_every_piece_that_the_runner_names(tmp_path):
    named = {*slow_tier.ALONE, *(piece for row in slow_tier.IN_TURN for piece in row)}
    assert named <= set(slow_tier.Tier(ROOT, tmp_path).pieces)

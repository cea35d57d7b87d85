"""Numbers and messages as the pages say them."""

import pytest

from gpufleet.hub.web import wording


@pytest.mark.parametrize(("in_use", "total", "shown"), [(7, 13, "53.8%"), (2, 5, "40%"), (1, 0, "0%")])
def test_usage_is_rounded_once(in_use, total, shown):
    assert wording.usage({"in_use": in_use, "total": total}) == shown


def test_a_command_in_a_message_is_code_and_markup_stays_text():
    assert wording.message("<b> Run `a <i>` or ` b") == "&lt;b&gt; Run <code>a &lt;i&gt;</code> or ` b"

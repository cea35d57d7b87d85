import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import passthrough_states

CARD = {"address": "0000:41:00.0", "pci_id": "10de:2684", "mode": "vfio"}


def node(text):
    return {"metadata": {"annotations": {passthrough_states.ANNOTATION: text}}}


@pytest.mark.parametrize("text", ["", "[]", "[" * 100_000, '{"version": 1, "cards": 3}', '{"version": 2, "cards": []}'])
def test_what_cannot_be_read_is_none(text):
    assert passthrough_states.read(node(text)) is None


def test_a_nodes_text_is_bounded_and_a_malformed_card_left_out():
    odd = {**CARD, "name": "\x1b[2J" + "x" * 9000, "iommu_group": True, "ok": "yes", "reasons": ["r", 5] * 50}
    cards = [odd, odd, 7, {**CARD, "address": "0000:61:00.0", "pci_id": "10de:*"}, {**CARD, "address": "../x"}]
    (card,) = passthrough_states.in_vfio(node(json.dumps({"version": 1, "cards": cards})))
    assert card["name"].startswith(r"\x1b[2J")
    assert (len(card["name"]), card["iommu_group"], card["ok"], card["reasons"]) == (403, None, None, ["r"] * 4)


def test_a_newer_annotation_stays(pair):
    annotations = pair.api.nodes["gpu-1"]["metadata"]["annotations"]
    annotations[passthrough_states.ANNOTATION] = newer = '{"version": 2}'
    pair.switch("vfio", 1)
    assert "A newer gpufleet" in pair.switch().warnings[0]
    assert annotations[passthrough_states.ANNOTATION] == newer


@pytest.mark.parametrize(("given", "read"), [({}, False), ({"on_demand": "yes"}, False), ({"on_demand": True}, True)])
def test_a_card_is_on_demand_only_if_its_node_says_so(given, read):
    (card,) = passthrough_states.in_vfio(node(json.dumps({"version": 1, "cards": [{**CARD, **given}]})))
    assert card["on_demand"] is read

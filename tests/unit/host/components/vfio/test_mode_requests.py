import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio.mode_requests import ANSWER, REQUEST

from tests.unit.nodes.conftest import api

__all__ = ["api"]
CARD = "0000:61:00.0"
SOUND = {"version": 1, "id": "a", "mode": "vfio", "addresses": [CARD], "at": 5, "cards": 1}


def node(request, answer=None):
    texts = {key: json.dumps(value) for key, value in ((REQUEST, request), (ANSWER, answer))}
    return {"metadata": {"annotations": texts}}


def test_a_request_is_pending_until_its_own_answer_comes(api):
    found = api.nodes["gpu-1"]
    assert mode_requests.pending(found) is None
    first = mode_requests.ask(api, "gpu-1", "vfio", [CARD], 1000.7)
    assert mode_requests.pending(found) == first == (first.id, "vfio", (CARD,), 1000, 1)
    mode_requests.reply(api, "gpu-1", first, "It is busy.")
    assert (mode_requests.pending(found), mode_requests.answer(found)) == (None, (first.id, "It is busy.", False))

    second = mode_requests.ask(api, "gpu-1", "vfio", [CARD], 1000)
    assert (mode_requests.pending(found), mode_requests.answer(found)) == (second, None)


@pytest.mark.parametrize(
    "odd",
    [
        *({"version": 2}, {"mode": "auto"}, {"addresses": []}, {"addresses": ["../x"]}, {"addresses": 7}),
        *({"addresses": {}}, {"at": "soon"}, {"at": float("inf")}, {"at": float("nan")}, {"at": None}),
    ],
)
def test_a_malformed_request_is_none(odd):
    assert mode_requests.last(node(SOUND))
    assert mode_requests.last(node({**SOUND, **odd})) is None


@pytest.mark.parametrize("odd", [None, [], 3, "text", {}])
def test_what_is_no_document_is_neither_request_nor_answer(odd):
    assert mode_requests.last(node(odd)) is None
    assert mode_requests.pending(node(SOUND, odd))


def test_a_nodes_refusal_is_bounded_and_printable():
    refusal = mode_requests.answer(node(SOUND, {"version": 1, "id": "a", "refusal": "\x1b[2J" + "x" * 9000})).refusal
    assert refusal.startswith(r"\x1b[2J") and len(refusal) == 403

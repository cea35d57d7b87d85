"""What no real API server can be made to do at will. The answers here are hand-made."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.ledger import NODES
from ansible_collections.gpufleet.core.plugins.module_utils.kube import watch
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused

from gpufleet.hub.cache.mirror import Mirror
from lab.made_up import GPU, node


def event(kind, revision, name="b"):
    found = node(name, {GPU: 1})
    found["metadata"]["resourceVersion"] = revision
    return json.dumps({"type": kind, "object": found}).encode() + b"\n"


class Server(KubeClient):
    """Each watch gets the next answer, and the mirror is stopped when there is none left."""

    server = "the server"

    def __init__(self, *answers):
        self.answers, self.asked, self.states = list(answers), [], []
        self.mirror = Mirror("main", self, [NODES], lambda: self.states.append(self.mirror.state))

    def request(self, method, path):
        self.asked.append("list")
        return {"metadata": {"resourceVersion": "1"}, "items": [node("a", {GPU: 1})]}

    def watch(self, path, seconds, **query):
        self.asked.append(query["resourceVersion"])
        if not self.answers:
            self.mirror.stop()
        elif isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        else:
            yield from answer

    def followed(self):
        self.mirror.watches[0].run()
        return [row["name"] for row in self.mirror.report()["nodes"]]


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(watch, "FIRST_RETRY", 0)


def test_a_watch_goes_on_from_its_last_whole_event():
    server = Server([event("ADDED", "2"), event("BOOKMARK", "5", "c")], [event("DELETED", "6")[:-9]])
    assert server.followed() == ["a", "b"]
    assert server.asked == ["list", "1", "5", "5"]


def test_an_expired_watch_lists_again_and_is_not_stale():
    server = Server([event("ADDED", "2"), b'{"type": "ERROR", "object": {"code": 410}}\n'])
    assert server.followed() == ["a"]
    assert set(server.states) == {"live"}


def test_nonsense_is_stale_until_the_next_listing():
    server = Server([b"<html>\n"])
    assert server.followed() == ["a"]
    assert server.states == ["live", "stale", "live"]


def test_a_cluster_that_may_not_be_watched_stays_stale():
    server = Server(*[ApiRefused(403, {})] * 3)
    server.followed()
    assert server.states == ["live", "stale", "live"]
    assert server.asked.count("list") == 4

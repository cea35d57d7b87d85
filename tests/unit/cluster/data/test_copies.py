import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.blobs import DiskBlobs
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.copies import Copies
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubUnreachable

DOWN, FULL, OLDER = HubUnreachable("down"), Denied(507, "disk_full", "full"), Denied(404, "not_found", "Not Found.")


class Server:
    def __init__(self, folder):
        self.blobs, self.failure, self.calls = DiskBlobs(folder), None, 0

    def __getattr__(self, name):
        self.calls += 1
        if self.failure:
            raise self.failure
        return getattr(self.blobs, name)


@pytest.fixture
def servers(tmp_path):
    return {name: Server(tmp_path / name) for name in "abc"}


@pytest.fixture
def copies(servers):
    return Copies(servers, 2, {}, {})


@pytest.mark.parametrize(
    ("failure", "code"), [(DOWN, "data_unavailable"), (OLDER, "data_unavailable"), (FULL, "disk_full")]
)
def test_two_must_take_a_blob(servers, copies, failure, code):
    servers["b"].failure = failure
    assert not copies.missing(copies.put([b"1"]))
    servers["c"].failure = failure
    with pytest.raises(Denied) as caught:
        copies.put([b"2"])
    assert caught.value.code == code


def test_one_copy_can_be_read_and_is_fetched_by_a_repair(servers, copies):
    digests = [servers[name].put([name.encode()])[0] for name in "cab"]
    assert list(copies.get(digests)) == [b"c", b"a", b"b"]
    copies.repair(digests)
    assert not servers["a"].missing(digests)


def test_one_copy_counts_as_held_only_once_a_second_is_made(servers, copies, monkeypatch):
    def full(_):
        raise FULL

    digests, servers["c"].failure = servers["b"].put([b"1"]), DOWN
    with monkeypatch.context() as patch:
        patch.setattr(servers["a"].blobs, "put", full)
        assert copies.missing(digests) == digests
    assert not copies.missing(digests) and not servers["a"].missing(digests)


def test_a_silent_server_is_passed_over_until_it_is_needed(servers, copies):
    servers["b"].failure = DOWN
    for blob in (b"1", b"2", b"3"):
        copies.put([blob])
    assert servers["b"].calls == 1
    servers["b"].failure, servers["c"].failure = None, DOWN
    assert not servers["b"].missing(copies.put([b"4"]))


@pytest.mark.parametrize(
    ("down", "is_patient", "code"),
    [
        ("", True, "data_gone"),
        ("b", True, "data_unavailable"),
        ("b", False, "data_gone"),
        ("bc", False, "data_unavailable"),
    ],
)
def test_what_a_silent_server_may_hold_is_not_called_gone(servers, copies, down, is_patient, code):
    for name in down:
        servers[name].failure = DOWN
    with pytest.raises(Denied) as caught:
        list(copies.get(["0" * 64], is_patient))
    assert caught.value.code == code

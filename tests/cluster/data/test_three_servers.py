"""Three hub processes with a folder each, beside one control plane."""

import shutil
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data import folders, settings, tree
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.limits import CHUNK
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import data

from lab.plane_hub import PlaneHub
from lab.system import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hub(plane):
    return PlaneHub(plane)


@pytest.fixture(scope="module")
def servers(hub):
    with ExitStack() as running:
        yield [running.enter_context(each) for each in [hub.on_server(number) for number in (1, 2, 3)]]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/big").write_bytes(b"".join(bytes([n]) * CHUNK for n in range(6)))
    return tmp_path / "in"


def kill(server):
    server.__exit__(None, None, None)


@contextmanager
def restarted(*servers):
    try:
        yield
    finally:
        for server in servers:
            kill(server)
            server.__enter__()


@pytest.mark.parametrize("number", range(3))
def test_killing_any_one_in_the_middle_of_an_upload_loses_nothing(servers, admin, new_pool, folder, tmp_path, number):
    pool, victim = new_pool(), servers[number]
    others = [each for each in servers if each is not victim]
    with restarted(victim):
        digest = folders.upload(pool.at(*servers), folder, lambda done, _: done >= CHUNK and kill(victim))
        copies = Counter(name for each in servers for name in pool.files(each) if len(name) == 64)
        whole = set(copies)
        assert len(whole) == 8 and min(copies.values()) >= 2 and not whole <= pool.files(victim).keys()
        assert tree.require_whole(data.blobs(admin, pool.name), digest)
        assert all(whole <= pool.files(each).keys() for each in others)
        data.collect(admin, pool.name, [digest], [])
    # The one that has returned serves what it lacks, and then fetches it.
    folders.download(pool.at(victim), digest, tmp_path / "out")
    assert (tmp_path / "out/big").read_bytes() == (folder / "big").read_bytes()
    data.collect(admin, pool.name, [digest], [])
    wait_until(lambda: whole <= pool.files(victim).keys(), 120, "the copies to be repaired")


def test_one_server_alone_accepts_nothing_and_still_serves(servers, new_pool):
    blobs = new_pool().at(servers[0])
    digests = blobs.put([b"earlier"])
    with restarted(*servers[1:]):
        list(map(kill, servers[1:]))
        with pytest.raises(FleetError, match=r"server server[23], which is needed for this data, does not answer"):
            blobs.put([b"now"])
        assert list(blobs.get(digests)) == [b"earlier"]
    assert not blobs.missing(blobs.put([b"now"]))


def test_a_damaged_copy_and_a_lost_disk_are_repaired(servers, admin, new_pool):
    pool = new_pool()
    [digest] = pool.at(servers[2]).put([b"results"])
    pool.files(servers[0])[digest].write_bytes(b"rotten!")
    shutil.rmtree(pool.files(servers[1])[digest].parent)
    assert list(pool.at(servers[0]).get([digest])) == [b"results"]

    def is_repaired():
        data.collect(admin, pool.name, [], [digest])
        return [path.read_bytes() for each in servers if (path := pool.files(each).get(digest))] == [b"results"] * 3

    wait_until(is_repaired, 120, "the copies to be repaired")


def test_the_quota_holds_through_all_servers_and_none_stands_in_for_another(hub, servers, new_pool):
    pool = new_pool(data="64Mi")
    for number in range(16):
        pool.at(servers[2]).put([bytes([number]) * CHUNK])
    for server in servers:
        with pytest.raises(Denied, match="past its quota"):
            pool.at(server).put([b"more"])
    as_peer = HubClient([servers[0].address], hub.store.settings().pin, settings.read(hub.store.api).key)
    with pytest.raises(FleetError, match="This is the server server1, and not server2"):
        as_peer.request("POST", f"/data/server2/{pool.uid}/sizes", b"")

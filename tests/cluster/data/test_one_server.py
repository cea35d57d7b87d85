"""The data through a real hub with its own rights, by a login and by a kubeconfig."""

import os
import random
import time
from contextlib import closing

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data import folders, limits, settings, tree
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.blobs import sha256
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.keeper import Keeper
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.limits import CHUNK
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import namespaces
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import Forbidden
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import data

from lab.plane_hub import PlaneHub
from tests.cluster.data.conftest import delete_pool


@pytest.fixture(scope="module")
def hub(plane):
    with PlaneHub(plane) as running:
        yield running


def refusal(function, *arguments):
    with pytest.raises(Denied) as caught:
        function(*arguments)
    return caught.value.code


def age(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


def test_a_member_uploads_and_the_worker_reads_the_same(hub, admin, new_pool, tmp_path):
    pool, content = new_pool(), random.Random(1).randbytes(2 * CHUNK + 5)
    (tmp_path / "in").mkdir()
    for name, each in {"big": content, "empty": b"", **{f"f{n}": b"%d" % n for n in range(600)}}.items():
        (tmp_path / "in" / name).write_bytes(each)
    digest, workers = folders.upload(pool.at(hub), tmp_path / "in"), data.blobs(admin, pool.name)
    assert len(tree.require_whole(workers, digest)) == 602
    folders.download(workers, digest, tmp_path / "out")
    assert (tmp_path / "out/big").read_bytes() == content
    assert len(folders.download(pool.at(hub), digest, tmp_path / "in").same) == 602
    assert list(pool.at(hub).get(workers.put([b"", b"log", b""]))) == [b"", b"log", b""]


def test_nobody_else_reaches_a_pools_data(plane, hub, new_pool):
    pool, other = new_pool(), new_pool()
    digests, theirs = pool.at(hub).put([b"secret"]), data.blobs(other.login(hub), pool.name)
    assert {refusal(theirs.missing, digests), refusal(theirs.put, [b"x"]), refusal(list, theirs.get(digests))} == {
        "not_found"
    }
    assert other.at(hub).missing(digests) == digests and refusal(list, other.at(hub).get(digests)) == "data_gone"
    for path in (f"/pools/{pool.name}/data/collect", *(f"/data/x/{pool.uid}/{end}" for end in ("read", "sweep"))):
        assert refusal(pool.login(hub).hub.request, "POST", path, b"") == "key_unknown"
    with pytest.raises(Forbidden):
        settings.read(KubeClient(plane.kubeconfig_for("system:node:lent", "system:nodes")))
    with pytest.raises(Forbidden):
        data.blobs(Context.open(plane.kubeconfig_for("someone")), pool.name)
    key, pin = settings.read(hub.store.api).key, hub.store.settings().pin
    assert refusal(HubClient([hub.address], pin, key).request, "GET", "/users") == "malformed_credential"
    assert (
        refusal(HubClient([hub.address], pin, key[:-1]).request, "POST", f"/pools/{pool.name}/data/read", b"")
        == "key_unknown"
    )


def test_a_body_is_refused_before_it_is_sent(hub, new_pool):
    pool = new_pool()
    for key, length, status in (("", CHUNK, 401), (new_pool().key, CHUNK, 404), (pool.key, 2 * CHUNK, 413)):
        with closing(hub.connection()) as connection:
            headers = {"Content-Length": str(length), "Authorization": f"Bearer {key}"}
            connection.request("POST", f"/api/v1/pools/{pool.name}/data/blobs", headers=headers)
            assert connection.getresponse().status == status
    for end, body in (("blobs", b"\0\0\0\x09short"), ("blobs", bytes(4 * 501)), ("read", b"../x"), ("sizes", b"\xff")):
        assert refusal(pool.login(hub).hub.request, "POST", f"/pools/{pool.name}/data/{end}", body) == "bad_request"
    assert not pool.files(hub)


def test_an_upload_past_the_quota_is_refused_and_a_running_job_may_still_save(hub, admin, new_pool):
    pool = new_pool(data="64Mi")
    chunks = [bytes([n]) * CHUNK for n in range(17)]
    with pytest.raises(Denied, match=r"past its quota of 64 MiB.*--limit data=SIZE"):
        pool.at(hub).put(chunks)
    assert len(pool.files(hub)) == 16
    assert data.blobs(admin, pool.name).put(chunks[-1:])
    age(pool.files(hub).values(), limits.PROTECTED + 1)
    data.collect(admin, pool.name, [], [])
    assert not pool.files(hub) and pool.at(hub).put(chunks[-1:])


def test_what_no_job_names_goes_after_its_grace(hub, admin, new_pool, tmp_path):
    pool = new_pool()
    blobs = pool.at(hub)
    (tmp_path / "a").write_text("code")
    root, named = folders.upload(blobs, tmp_path), set(pool.files(hub))
    log, old, asked, young = blobs.put([b"log", b"old", b"asked", b"young"])
    age(pool.files(hub).values(), limits.GRACE + 1)
    age([pool.files(hub)[young]], limits.GRACE - 600)
    blobs.missing([asked])
    data.collect(admin.rehearsing(), pool.name, [], [])
    assert old in pool.files(hub)
    data.collect(admin, pool.name, [root, sha256(b"gone"), log, "no digest"], [log])
    assert pool.files(hub).keys() == {*named, log, asked, young}


def test_a_later_pool_of_that_name_sees_nothing_and_the_data_goes(hub, new_pool):
    pool, staying, now = new_pool(), new_pool(), [time.time()]
    digests = pool.at(hub).put([b"secret"])
    staying.at(hub).put([b"stays"])
    delete_pool(hub.store.api, pool.name)
    namespaces.write(hub.store.api, pool.name, lambda stored: stored)
    assert pool.at(hub).missing(digests) == digests
    keeper = Keeper(KubeClient(hub.kubeconfig), hub.data, "", hub.port, lambda: now[0])
    for later, files in ((0, 1), (limits.PROTECTED - 1, 1), (limits.GRACE, 0)):
        now[0] += later
        keeper.drop_gone_pools()
        assert (len(pool.files(hub)), len(staying.files(hub))) == (files, 1)


@pytest.mark.slow
def test_an_upload_that_the_hubs_death_broke_resumes(hub, new_pool, tmp_path):
    pool = new_pool()
    (tmp_path / "big").write_bytes(b"".join(bytes([n]) * CHUNK for n in range(10)))
    with pytest.raises(FleetError, match="cannot be reached"):
        folders.upload(pool.at(hub), tmp_path, lambda done, _: done >= 2 * CHUNK and hub.__exit__(None, None, None))
    before = {name: path.stat().st_ino for name, path in pool.files(hub).items() if len(name) == 64}
    assert 2 <= len(before) < 10
    hub.__enter__()
    blobs, sent = pool.at(hub), []
    put = blobs.put
    blobs.put = lambda batch: sent.extend(map(sha256, batch)) or put(batch)
    assert tree.size(tree.require_whole(blobs, folders.upload(blobs, tmp_path))) == 10 * CHUNK
    assert len(sent) == 12 - len(before) and not before.keys() & set(sent)

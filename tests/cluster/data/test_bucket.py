"""The data in a real S3 server."""

import os
import random
import threading
import time

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data import bucket, folders, limits, settings, tree
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.blobs import sha256
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.keeper import Keeper
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.limits import CHUNK
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.setup.install import Setup
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import data

from lab import s3_server
from lab.plane_hub import OPERATOR, PlaneHub
from lab.system import wait_until
from tests.cluster.data.conftest import delete_pool

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def s3(plane, tmp_path_factory):
    with s3_server.running(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture(scope="module")
def hub(plane):
    with PlaneHub(plane) as running:
        yield running


def planned(hub, variables, allow_change=False):
    """As role hub does."""
    setup, more = Setup(hub.store, OPERATOR), {"bucket": variables, "allow_bucket_change": allow_change}
    asked = Settings(True, hub.port, [hub.address], "", "", False, 15, {}, 120, **more)
    setup.want(asked, hub.store.settings().cluster, {})
    return setup


def use(hub, variables):
    setup = planned(hub, variables)
    setup.apply(120)
    setup.check_bucket(hub.port)


def stored(s3, pool):
    return {
        each["path"].rpartition("/")[2]
        for each in bucket.connect(s3).list().collect()
        if f"{pool.uid}/blobs/" in each["path"]
    }


@pytest.mark.parametrize("wrong", [{"secret_key": "another-secret"}, {"bucket": "other"}, {"ca_certificate": ""}])
def test_a_bucket_that_does_not_work_changes_nothing(hub, s3, wrong):
    before = settings.read(hub.store.api)
    with pytest.raises(FleetError, match=r"cannot be used \(.+\)\. Nothing was changed") as caught:
        planned(hub, s3 | wrong, allow_change=True).apply(120)
    assert settings.read(hub.store.api) == before and (s3 | wrong)["secret_key"] not in str(caught.value)


def test_data_moves_from_the_disk_to_a_bucket_and_never_leaves_it_unasked(hub, s3, admin, new_pool, tmp_path):
    pool = new_pool()
    (tmp_path / "a").write_text("code")
    digest, names = folders.upload(pool.at(hub), tmp_path), set(pool.files(hub))
    diffs = str(planned(hub, s3).diffs())
    assert settings.SECRET in diffs and s3["secret_key"] not in diffs and "eyJ" not in diffs
    use(hub, s3)
    assert planned(hub, s3).outdated == [] and list(tree.load(pool.at(hub), digest)) == ["a"]

    def has_moved():
        for path in pool.files(hub).values():
            os.utime(path, (1, 1))
        data.collect(admin, pool.name, [digest], [])
        assert names <= {*pool.files(hub), *stored(s3, pool)}
        return not pool.files(hub)

    wait_until(has_moved, 120, "the data to move")
    assert tree.require_whole(pool.at(hub), digest)
    for other in ({}, s3 | {"bucket": "jobs/elsewhere"}):
        with pytest.raises(FleetError, match="hub_s3_allow_change"):
            planned(hub, other)
        assert planned(hub, other, allow_change=True).outdated


def test_a_folder_goes_there_and_back(hub, s3, admin, new_pool, tmp_path):
    use(hub, s3)
    pool, content = new_pool(data="64Mi"), random.Random(1).randbytes(2 * CHUNK + 5)
    (tmp_path / "in").mkdir()
    for name, each in {"z": content, **{f"f{n}": b"%d" % n for n in range(100)}}.items():
        (tmp_path / "in" / name).write_bytes(each)
    digest, workers = folders.upload(pool.at(hub), tmp_path / "in"), data.blobs(admin, pool.name)
    assert tree.require_whole(workers, digest) and len(stored(s3, pool)) == 105 and not pool.files(hub)
    assert len(folders.download(workers, digest, tmp_path / "out").written) == 101
    assert (tmp_path / "out/z").read_bytes() == content and (tmp_path / "out/f7").read_text() == "7"
    assert new_pool().at(hub).missing([digest]) == [digest]
    with pytest.raises(Denied, match="no longer holds"):
        list(workers.get([sha256(b"never")]))
    with pytest.raises(Denied, match="past its quota"):
        pool.at(hub).put([bytes([n]) * CHUNK for n in range(14)])
    assert s3["secret_key"] not in hub.log()


@pytest.mark.parametrize("listed", [1, 50])
def test_many_are_asked_for_at_once(s3, monkeypatch, listed):
    monkeypatch.setattr(bucket, "_LISTED_FOR_A_REQUEST", listed)
    place, blobs = bucket.Bucket(bucket.connect(s3), "many"), {sha256(bytes(n)): bytes(n) for n in range(60)}
    place.write(blobs)
    held, absent = sorted(blobs)[::4], [sha256(b"%d" % n) for n in range(5)]
    assert place.sizes([*held, *absent, "f" * 64]) == {digest: len(blobs[digest]) for digest in held}


def test_old_data_and_that_of_a_deleted_pool_go(hub, s3, new_pool):
    use(hub, s3)
    pool, later = new_pool(), [limits.GRACE - 600]
    named, old = pool.at(hub).put([b"named", b"old"])
    keeper = Keeper(KubeClient(hub.kubeconfig), hub.data, "", hub.port, lambda: time.time() + later[0])
    for left in ({named, old}, {named}):
        keeper.collect(pool.uid, 2**30, [], [named])
        assert stored(s3, pool) == left
        later[0] += 1200
    delete_pool(hub.store.api, pool.name)
    for left in ({named}, set()):
        keeper.drop_gone_pools()
        assert stored(s3, pool) == left
        later[0] += limits.GRACE + 1
    assert not any(pool.uid in each["path"] for each in bucket.connect(s3).list().collect())


def test_nothing_is_removed_that_another_hub_has_reported_as_held(s3):
    one, other = (bucket.Bucket(bucket.connect(s3), "raced") for _ in range(2))
    early, late = blobs = {sha256(blob): blob for blob in (b"early", b"late")}
    one.write(blobs)
    assert other.sizes([early])
    delete, answers = one._delete, []
    asking = threading.Thread(target=lambda: answers.append(other.sizes([late])))
    is_locked, has_looked = other._is_locked, threading.Event()
    other._is_locked = lambda lease: (is_locked(lease), has_looked.set())[0]

    def after_the_leases_were_read(paths):
        if paths:
            asking.start()
            assert has_looked.wait(60)
            asking.join(1)
        delete(paths)

    one._delete = after_the_leases_were_read
    assert one.remove(blobs, time.time() - limits.PROTECTED) == {late}
    asking.join()
    assert answers == [{}] and list(one.read([early, late])) == [b"early", None]

"""The jobs' data as one hub keeps it: on its disk and those of the other servers, or in a bucket."""

from __future__ import annotations

import hmac
import json
import logging
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...base.errors import Denied, FleetError
from ...kube.client import KubeClient
from ...kube.errors import ApiError
from ...kube.paths import NAMESPACES
from ...nodes import data_space
from ...nodes.access.hub_client import HubClient
from ..store import Store
from . import servers, settings
from . import tree as trees
from .blobs import Blobs, Gone
from .copies import Copies
from .disk import Disk
from .limits import GRACE, PROTECTED, in_words
from .remote import RemoteBlobs
from .shelf import Allowance, Shelf, ShelfBlobs

if TYPE_CHECKING:
    from obstore.store import S3Store

log = logging.getLogger(__name__)
LAYOUT = "v1"
COLLECT_SECONDS = 600
_COPIES, _PEER_SECONDS, _FRESH_SECONDS, _TIDY_SECONDS = 2, 20, 10, 60
_REMEMBERED = 50_000  # Digests for each pool, so that a bucket's trees are not fetched for each sweep.
_BUCKET = "the bucket"


class _View(NamedTuple):
    """`folder` is apart for each cluster, so that none takes another's pools for gone. `peers` have addresses."""

    folder: str
    data: settings.DataSettings
    pin: str
    peers: Mapping[str, list[str]]
    bucket: S3Store | None


class Keeper:
    """`name` is this server's Node's. A pool is given by the UID of its namespace."""

    def __init__(
        self, api: KubeClient, folder: Path, name: str, port: int, clock: Callable[[], float] = time.time
    ) -> None:
        self._api, self._folder, self._name, self._port, self._clock = api, folder, name, port, clock
        self._seen: _View | None = None
        self._looked = 0.0
        self._on_disk: dict[str, Shelf] = {}
        self._in_bucket: dict[str, Shelf] = {}
        self._silent: dict[str, float] = {}
        self._links: dict[str, dict[str, list[str]]] = {}
        self._lacking: dict[str, list[str]] = {}
        self._gone_since: dict[str, float] = {}
        self._sweeping, self._has_work = threading.Lock(), threading.Event()

    def knows(self, key: str) -> bool:
        return hmac.compare_digest(key.encode(), self._view().data.key.encode())

    def blobs(self, uid: str, allowance: Allowance | None) -> Copies:
        view = self._view()
        query = f"?quota={allowance.quota}&is_upload={allowance.is_upload}" if allowance else ""
        disks: dict[str, Blobs] = {self._name: self.own_copy(uid, allowance)}
        for name in view.peers:
            disks[name] = RemoteBlobs(self._peer(name, _PEER_SECONDS), f"/data/{name}/{uid}", query)
        if view.bucket:
            return Copies({_BUCKET: ShelfBlobs(self._shelf(uid), allowance)}, 1, disks, self._silent)
        return Copies(disks, min(_COPIES, len(disks)), {}, self._silent)

    def own_copy(self, uid: str, allowance: Allowance | None) -> Blobs:
        return ShelfBlobs(self._disk(uid), allowance)

    def require_name(self, name: str) -> None:
        """Or one disk could count as two."""
        if name != self._name:
            raise Denied(503, "data_unavailable", f"This is the server {self._name}, and not {name[:80]}.")

    def collect(self, uid: str, quota: int, roots: Collection[str], blobs: Collection[str]) -> None:
        """On every server that answers."""
        body = json.dumps({"trees": list(roots), "blobs": list(blobs)}).encode()

        def at_peer(name: str) -> None:
            try:
                self._peer(name, COLLECT_SECONDS / 2).request("POST", f"/data/{name}/{uid}/sweep?quota={quota}", body)
            except FleetError as error:
                log.warning("The server %s has not removed its old data. %s", name, error)

        with ThreadPoolExecutor() as threads:
            asked = threads.map(at_peer, self._view().peers)
            self.sweep(uid, quota, roots, blobs)
            list(asked)

    def sweep(self, uid: str, quota: int, roots: Collection[str], blobs: Collection[str]) -> None:
        """On this one. What it lacks is left for `repair`."""
        began = self._clock()
        with self._sweeping:
            shelf, disk = self._shelf(uid), self._disk(uid)
            left_behind = set() if shelf is disk else {digest for digest, _, _ in disk.place.listing()}
            wanted: list[str] = []

            def named() -> Iterator[str]:
                for digest in self._named(uid, roots, blobs):
                    if digest in left_behind:
                        left_behind.remove(digest)
                        wanted.append(digest)
                    yield digest

            self._lacking[uid] = shelf.sweep(named(), quota, began, shelf is disk and self._is_tight())
            # What the disk held before there was a bucket goes once that has it, or nothing names it.
            disk.place.remove([*left_behind, *shelf.place.sizes(wanted)], began - PROTECTED)
        self._has_work.set()

    def repair(self) -> None:
        for uid in list(self._lacking):
            try:
                self.blobs(uid, None).repair(self._lacking.pop(uid, []))
            except FleetError as error:
                log.warning("This server lacks copies of some jobs' data. %s", error)

    def drop_gone_pools(self) -> None:
        """Not at once, since a backup may bring a pool back."""
        view, now = self._view(), self._clock()
        stored = {path.name for path in (self._folder / view.folder).glob("*")}
        if view.bucket:
            from . import bucket

            stored.update(bucket.folders(view.bucket, _in_bucket(view)))
        gone = stored and stored - {each["metadata"]["uid"] for each in self._api.list(NAMESPACES)}
        self._gone_since = {uid: self._gone_since.get(uid, now) for uid in gone}
        for uid, since in self._gone_since.items():
            if now - since > (PROTECTED if self._is_tight() else GRACE):
                shutil.rmtree(self._folder / view.folder / uid, ignore_errors=True)
                if view.bucket:
                    bucket.Bucket(view.bucket, f"{_in_bucket(view)}/{uid}").destroy()
                for table in (self._on_disk, self._in_bucket, self._links):
                    table.pop(uid, None)

    def check_bucket(self) -> None:
        """With the settings as they are now."""
        self._seen = view = self._look()
        if view.bucket:
            from . import bucket

            list(bucket.folders(view.bucket, _in_bucket(view)))

    def run(self) -> None:
        """Never returns."""
        tidied = time.monotonic()
        while True:
            self._has_work.wait(_TIDY_SECONDS)
            self._has_work.clear()
            try:
                self.repair()
                if time.monotonic() - tidied >= _TIDY_SECONDS:
                    tidied = time.monotonic()
                    self.drop_gone_pools()
            except FleetError as error:
                log.warning("%s", error)
            except Exception:
                log.exception("The care of the jobs' data failed.")

    def _named(self, uid: str, roots: Collection[str], blobs: Collection[str]) -> Iterator[str]:
        """A tree that is gone or is none names nothing. One that cannot be read just now ends the sweep."""
        source, earlier, room = self.blobs(uid, None), self._links.get(uid, {}), _REMEMBERED
        remembered: dict[str, list[str]] = {}

        def links(kind: str, digest: str, read: Callable[[bytes], list[str]]) -> list[str]:
            nonlocal room
            try:
                found = earlier.get(kind + digest) or read(next(source.get([digest], is_patient=False)))
            except (Gone, trees.BadTree):
                return []
            if (room := room - len(found) - 1) >= 0:
                remembered[kind + digest] = found
            return found

        parts = {part for root in set(roots) for part in links("root", root, trees.parts_of)}
        yield from (*roots, *parts, *blobs)
        for part in parts:
            yield from links("part", part, trees.mentioned)
        self._links[uid] = remembered

    def _disk(self, uid: str) -> Shelf:
        return self._on_disk.setdefault(uid, Shelf(Disk(self._folder / self._view().folder / uid), self._reserve))

    def _shelf(self, uid: str) -> Shelf:
        if not (view := self._view()).bucket:
            return self._disk(uid)
        from .bucket import Bucket

        return self._in_bucket.setdefault(uid, Shelf(Bucket(view.bucket, f"{_in_bucket(view)}/{uid}")))

    def _reserve(self, size: int) -> None:
        if not (space := data_space.of(self._folder)).has_room(size):
            found = f"The disk of the server {self._name} is nearly full, and {in_words(space.reserve)} must stay free."
            raise Denied(507, "disk_full", f"{found} Delete jobs that have ended, or ask its operator to make room.")

    def _is_tight(self) -> bool:
        return data_space.of(self._folder).is_tight

    def _peer(self, name: str, timeout: float) -> HubClient:
        view = self._view()
        return servers.client(view.peers.get(name, []), view.pin, view.data.key, timeout)

    def _view(self) -> _View:
        """The last one serves while the Kubernetes API does not answer."""
        if not self._seen:
            self._seen, self._looked = self._look(), time.monotonic()
        elif time.monotonic() - self._looked > _FRESH_SECONDS:
            self._looked = time.monotonic()
            with suppress(ApiError):
                self._seen = self._look()
            self._looked = time.monotonic()
        return self._seen

    def _look(self) -> _View:
        hub, data = Store(self._api).settings(), settings.require(self._api)
        cluster = self._api.read(NAMESPACES, "kube-system")["metadata"]["uid"]
        published = [f":{data.port}", *hub.addresses]
        hosts = servers.hosts(self._api)
        peers = {
            name: servers.addresses(each, self._port, published) for name, each in hosts.items() if name != self._name
        }
        store = self._seen.bucket if self._seen else None
        if not self._seen or self._seen.data.bucket != data.bucket:
            store, self._in_bucket = None, {}
            if data.bucket:
                from . import bucket

                store = bucket.connect(data.bucket)
        return _View(f"{LAYOUT}/{cluster}", data, hub.pin, peers, store)


def _in_bucket(view: _View) -> str:
    return f"gpufleet/{view.folder}"

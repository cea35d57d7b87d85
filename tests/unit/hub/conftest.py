"""The hub over a stand-in for the Kubernetes API that keeps objects in memory. Admission is tested in the lab."""

import itertools
import json
import secrets
import ssl
import threading
from types import SimpleNamespace

import pytest
import uvicorn
from ansible_collections.gpufleet.core.plugins.module_utils.base import audit
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import tls
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import User
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.setup.objects import objects
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import HubSettings, Store
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError, Conflict
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import collection_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
from ansible_collections.gpufleet.core.plugins.module_utils.service import tokens
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users

from gpufleet.hub.__main__ import load_certificate
from gpufleet.hub.app import create_app

CLUSTER = {"url": "https://192.0.2.1:6443", "version": "v1.36.5+k3s1", "ca_hash": "a" * 64}


def as_sent(found):
    return json.loads(json.dumps(found))


class MemoryApi:
    """`writes_left` makes it fail after that many writes, as if the process had died there."""

    def __init__(self):
        self.objects, self.revisions, self.writes_left = {}, itertools.count(1), float("inf")

    def get(self, place, name=None):
        place, name = (place, name) if name is not None else place.rsplit("/", 1)
        return as_sent(self.objects.get((place, name)))

    def list(self, place, **selectors):
        return [self.get(*key) for key in sorted(key for key in self.objects if key[0] == place)]

    each = list

    def create(self, wanted, dry_run=False):
        if self._key(wanted) in self.objects:
            raise Conflict(409, {})
        return self.apply(wanted)

    def replace(self, wanted):
        found = self.objects.get(self._key(wanted))
        if not found or found["metadata"]["resourceVersion"] != wanted["metadata"]["resourceVersion"]:
            raise Conflict(409, {})
        return self.apply(wanted)

    def apply(self, wanted):
        self._count()
        stored = as_sent(wanted)
        stored["metadata"]["resourceVersion"] = str(next(self.revisions))
        self.objects[self._key(wanted)] = stored
        return as_sent(stored)

    def delete(self, place, name):
        self._count()
        return bool(self.objects.pop((place, name), None))

    def _key(self, wanted):
        return collection_of(wanted), wanted["metadata"]["name"]

    def _count(self):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise ApiError("gone")


class MemoryStore(Store):
    def __init__(self):
        self.api, self.log = MemoryApi(), []

    def add_node(self, name, **metadata):
        self.api.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, **metadata}, "spec": {}})


@pytest.fixture
def admin(store):
    """With the hub's rights."""
    return Context(store.api, Principal("admin", "root"), direct=False)


@pytest.fixture
def store(monkeypatch):
    made, identity = MemoryStore(), tls.own()
    monkeypatch.setattr(audit, "record", lambda by, _, *entry, **__: made.log.append((by, *entry)))
    settings = HubSettings(["127.0.0.1:1"], identity.pin, CLUSTER, {}, 15)
    for each in (*objects(), identity.to_object(), settings.to_object()):
        made.api.apply(each)
    for name, role in (("root", "admin"), ("ann", "owner"), ("bob", "owner")):
        made.save(User(name=name, id=secrets.token_hex(16), role=role))
    return made


@pytest.fixture
def hub(store, admin):
    """The real service on a loopback port. `paths` lists the requests that it has received."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_certificate(store, context)
    app, paths = create_app(store.api), []

    async def recording(scope, receive, send):
        paths.append(scope["path"])
        await app(scope, receive, send)

    config = uvicorn.Config(recording, port=0, lifespan="off", log_config=None, timeout_graceful_shutdown=1)
    config.load()
    config.ssl = context
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    assert wait_until(lambda: server.started, 30, interval=0.005)
    address, pin = f"127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}", store.settings().pin
    variables = {"k3s_mirror": "http://mirror.example", "ansible_python_interpreter": "/tmp/other"}
    store.api.apply(HubSettings([address], pin, CLUSTER, variables, 15).to_object())
    yield SimpleNamespace(
        address=address,
        pin=pin,
        paths=paths,
        context=context,
        client=lambda credential="": HubClient([address], pin, credential),
        token=lambda owner="ann": tokens.create(admin, owner)["token"],
        key=lambda name: users.add_key(admin, name)["key"],
    )
    server.should_exit = server.force_exit = True


@pytest.fixture
def key():
    return credentials.new_machine_key()

"""Stand-ins for kubelet's device manager and for the API server.

The kubelet reads and writes protobuf by field number, so that it shares no definition with the guardian.
"""

import contextlib
import json
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import grpc
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused, ApiUnreachable

GPU = "nvidia.com/gpu"
NODES, CONFIG_MAPS = "/api/v1/nodes", "/api/v1/namespaces/gpufleet-system/configmaps"
RESERVATIONS = "/apis/gpufleet.io/v1/gpureservations"


def _varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def field(data, number):
    values, at = [], 0
    while at < len(data):
        tag, at = _varint(data, at)
        value, at = _varint(data, at)
        if tag & 7 == 2:
            value, at = data[at : at + value], at + value
        if tag >> 3 == number:
            values.append(value)
    return values


def encode(number, *values):
    def length(size):
        return bytes([size]) if size < 0x80 else bytes([size & 0x7F | 0x80, size >> 7])

    return b"".join(bytes([number << 3 | 2]) + length(len(value)) + value for value in values)


class Kubelet:
    """Without a resource name, each method and list is about nvidia.com/gpu."""

    def __init__(self, folder):
        self.folder = folder
        self.registrations = []
        self.lists_of = defaultdict(list)
        self.lists = self.lists_of[GPU]
        self.numa = {}
        self.refusal = ""
        self.jobs = {}
        self.initializing = set()
        self._server = None
        self._channels, self._streams = {}, {}

    def start(self):
        """Like the real one, it first deletes every socket."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder.parent / "pod-resources").mkdir(exist_ok=True)
        for path in self.folder.glob("*.sock"):
            path.unlink(missing_ok=True)
        methods = {"Register": grpc.unary_unary_rpc_method_handler(self._register)}
        handler = grpc.method_handlers_generic_handler("v1beta1.Registration", methods)
        listing = {"List": grpc.unary_unary_rpc_method_handler(self._list_pods)}
        lister = grpc.method_handlers_generic_handler("v1.PodResourcesLister", listing)
        self._server = grpc.server(ThreadPoolExecutor(3), [handler, lister])
        self._server.add_insecure_port(f"unix:{self.folder.parent}/pod-resources/kubelet.sock")
        self._server.add_insecure_port(f"unix:{self.folder}/kubelet.sock")
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop(None).wait()
        self.hang_up()

    def hang_up(self):
        for channel in list(self._channels.values()):
            channel.close()

    def connected(self, resource=GPU):
        return resource in self._streams and not self._streams[resource].done()

    def devices_of(self, resource):
        return self.lists_of[resource][-1] if self.lists_of[resource] and self.connected(resource) else {}

    def healthy_of(self, resource):
        return {name for name, health in self.devices_of(resource).items() if health == "Healthy"}

    @property
    def devices(self):
        return self.devices_of(GPU)

    @property
    def healthy(self):
        return self.healthy_of(GPU)

    def allocate(self, *ids, resource=GPU):
        answer = self._call(resource, "Allocate", encode(1, encode(1, *(name.encode() for name in ids))))
        (container,) = field(answer, 1)
        return [field(device, 1)[0].decode() for device in field(container, 5)]

    def admit(self, name, uid, device, resource=GPU):
        """Give a card to a pod of the namespace `team`."""
        self.allocate(device, resource=resource)
        entries = [
            {"PodUID": pod, "ContainerName": "main", "ResourceName": kind, "DeviceIDs": {"-1": [card]}}
            for pod, card, kind in (*self.jobs.values(), (uid, device, resource))
        ]
        (self.folder / "draft").write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
        (self.folder / "draft").replace(self.folder / "kubelet_internal_checkpoint")
        self.jobs = self.jobs | {name: (uid, device, resource)}

    def forget(self, name):
        self.jobs = {other: job for other, job in self.jobs.items() if other != name}

    def prefer(self, size, *available):
        request = encode(1, encode(1, *(name.encode() for name in available)) + bytes([3 << 3, size]))
        (container,) = field(self._call(GPU, "GetPreferredAllocation", request), 1)
        return [name.decode() for name in field(container, 1)]

    def pre_start(self, device, resource=GPU):
        self._call(resource, "PreStartContainer", encode(1, device.encode()))

    def _list_pods(self, _request, _context):
        """The real one leaves out init containers too."""

        def pod(name, device, resource):
            devices = encode(2, encode(1, resource.encode()) + encode(2, device.encode()))
            container = encode(1, b"main") + (b"" if name in self.initializing else devices)
            return encode(1, name.encode()) + encode(2, b"team") + encode(3, container)

        return encode(1, *(pod(name, device, resource) for name, (_, device, resource) in self.jobs.items()))

    def _call(self, resource, method, request):
        return self._channels[resource].unary_unary(f"/v1beta1.DevicePlugin/{method}")(request, timeout=30)

    def _register(self, request, context):
        version, endpoint, resource = (field(request, number)[0].decode() for number in (1, 2, 3))
        if version != "v1beta1" or self.refusal:
            context.abort(grpc.StatusCode.UNKNOWN, self.refusal or "unsupported version")
        if self.connected(resource):
            context.abort(grpc.StatusCode.UNKNOWN, "device plugin already connected")
        channel = grpc.insecure_channel(f"unix:{self.folder}/{endpoint}", [("grpc.use_local_subchannel_pool", 1)])
        self._channels[resource] = channel
        self._call(resource, "GetDevicePluginOptions", b"")
        self._streams[resource] = channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"")
        threading.Thread(target=self._watch, args=(resource, self._streams[resource]), daemon=True).start()
        self.registrations.append(resource)
        return b""

    def _watch(self, resource, stream):
        with contextlib.suppress(grpc.RpcError):
            for message in stream:
                devices = {field(device, 1)[0].decode(): device for device in field(message, 1)}
                for name, device in devices.items():
                    nodes = [node for topology in field(device, 3) for node in field(topology, 1)]
                    self.numa[name] = [sum(field(node, 1)) for node in nodes]
                self.lists_of[resource].append({name: field(one, 2)[0].decode() for name, one in devices.items()})


class ApiServer(KubeClient):
    server = "the stand-in"

    def __init__(self):
        self.labels, self.annotations, self.allocatable, self.capacity = {}, {}, {}, {}
        self.pods, self.events, self.writes = [], [], []
        self.counts, self.ended = [], []
        self.budget = False
        self.up = True
        self.counts_at_eviction = []
        # A cluster that has none of our objects, until one is put there.
        self._objects = {NODES: {"gpu-1": {"metadata": {"name": "gpu-1"}}}}
        self._changes, self._changed = [], threading.Condition()

    def put(self, path, name, found):
        """None deletes it."""
        with self._changed:
            objects = self._objects.setdefault(path, {})
            if found is None:
                self._changes.append((path, "DELETED", objects.pop(name)))
            else:
                version = {"name": name, "resourceVersion": str(len(self._changes) + 1)}
                objects[name] = found | {"metadata": found.get("metadata", {}) | version}
                self._changes.append((path, "MODIFIED", objects[name]))
            self._changed.notify_all()

    def label(self, key, value):
        self._node({"labels": {key: value}})
        self.put(NODES, "gpu-1", {"metadata": {"labels": self.labels}})

    def stop(self):
        with self._changed:
            self.up = False
            self._changed.notify_all()

    def watch(self, path, seconds, resourceVersion, **_):
        seen = int(resourceVersion)
        while self.up and seconds > 1:
            with self._changed:
                self._changed.wait_for(lambda seen=seen: len(self._changes) > seen or not self.up)
                news, seen = self._changes[seen:], len(self._changes)
            for where, kind, found in news:
                stamped = found | {"metadata": {"resourceVersion": str(seen)} | found["metadata"]}
                if where == path:
                    yield json.dumps({"type": kind, "object": stamped}).encode() + b"\n"
        if not self.up:
            raise ApiUnreachable("Connection reset")

    def connect(self, *_):
        return self

    def reasons(self):
        return [event["reason"] for event in self.events]

    def request(self, method, path, body=None):
        if not self.up:
            raise ApiUnreachable("Connection refused")
        path = path.replace("limit=500&", "")
        if method != "GET":
            self.writes.append(path)
        if path in ("/api/v1/nodes/gpu-1", "/api/v1/nodes/gpu-1/status"):
            return self._node((body or {}).get("status" if path.endswith("status") else "metadata", {}))
        if unquote(path) == "/api/v1/pods?fieldSelector=spec.nodeName=gpu-1,status.phase=Failed":
            return {"items": [pod for pod in self.pods if pod["status"]["phase"] == "Failed"]}
        if unquote(path) == "/api/v1/pods?fieldSelector=spec.nodeName=gpu-1":
            return {"items": self.pods, "metadata": {"resourceVersion": str(len(self._changes))}}
        with self._changed:
            if (objects := self._objects.get(path.partition("?")[0])) is not None:
                return {"items": list(objects.values()), "metadata": {"resourceVersion": str(len(self._changes))}}
        if path.endswith("/events"):
            self.events.append(body)
            return body
        for pod in self.pods:
            own = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
            if (method, path) == ("GET", own):
                return pod
            if (method, path) == ("POST", f"{own}/eviction") and self.budget:
                raise ApiRefused(429, {"message": "Cannot evict pod as it would violate the pod's disruption budget."})
            if (method, path) in (("POST", f"{own}/eviction"), ("DELETE", own)):
                options = body.get("deleteOptions", body)
                assert options["preconditions"]["uid"] == pod["metadata"]["uid"]
                self.pods = [other for other in self.pods if other is not pod]
                with self._changed:
                    self._changes.append(("/api/v1/pods", "DELETED", pod))
                    self._changed.notify_all()
                self.counts_at_eviction.append(self.counts[-1:])
                self.ended.append((method, pod["metadata"]["name"], options.get("gracePeriodSeconds")))
                return {}
        raise ApiRefused(404 if "/pods/" in path or path == RESERVATIONS else 403, {})

    def _node(self, patch):
        for name, changes in patch.items():
            merged = getattr(self, name) | changes
            setattr(self, name, {key: value for key, value in merged.items() if value is not None})
        if GPU in patch.get("allocatable", {}):
            self.counts.append(int(patch["allocatable"][GPU]))
        metadata = {"labels": self.labels, "annotations": self.annotations}
        return {"metadata": metadata, "status": {"allocatable": self.allocatable, "capacity": self.capacity}}

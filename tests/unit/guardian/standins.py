"""Stand-ins for kubelet's device manager and for the API server.

The kubelet reads and writes protobuf by field number, so that it shares no definition with the guardian.
"""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import grpc
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rest import ApiRefused, ApiUnreachable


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
    assert all(len(value) < 128 for value in values)
    return b"".join(bytes([number << 3 | 2, len(value)]) + value for value in values)


class Kubelet:
    def __init__(self, folder):
        self.folder = folder
        self.registrations = []
        self.lists = []
        self.numa = {}
        self.refusal = ""
        self.jobs = {}
        self._server = self._channel = self._stream = None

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
        if self._channel:
            self._channel.close()

    @property
    def connected(self):
        return self._stream is not None and not self._stream.done()

    @property
    def devices(self):
        return self.lists[-1] if self.lists and self.connected else {}

    @property
    def healthy(self):
        return {name for name, health in self.devices.items() if health == "Healthy"}

    def allocate(self, *ids):
        answer = self._call("Allocate", encode(1, encode(1, *(name.encode() for name in ids))))
        (container,) = field(answer, 1)
        return [field(device, 1)[0].decode() for device in field(container, 5)]

    def admit(self, name, uid, device):
        """Give a card to a pod of the namespace `team`."""
        self.allocate(device)
        entries = [
            {"PodUID": pod, "ContainerName": "main", "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"-1": [card]}}
            for pod, card in (*self.jobs.values(), (uid, device))
        ]
        (self.folder / "kubelet_internal_checkpoint").write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
        self.jobs = self.jobs | {name: (uid, device)}

    def prefer(self, size, *available):
        request = encode(1, encode(1, *(name.encode() for name in available)) + bytes([3 << 3, size]))
        (container,) = field(self._call("GetPreferredAllocation", request), 1)
        return [name.decode() for name in field(container, 1)]

    def pre_start(self, device):
        self._call("PreStartContainer", encode(1, device.encode()))

    def _list_pods(self, _request, _context):
        def pod(name, device):
            devices = encode(1, b"nvidia.com/gpu") + encode(2, device.encode())
            return encode(1, name.encode()) + encode(2, b"team") + encode(3, encode(1, b"main") + encode(2, devices))

        return encode(1, *(pod(name, device) for name, (_, device) in self.jobs.items()))

    def _call(self, method, request):
        return self._channel.unary_unary(f"/v1beta1.DevicePlugin/{method}")(request, timeout=10)

    def _register(self, request, context):
        version, endpoint, resource = (field(request, number)[0].decode() for number in (1, 2, 3))
        if version != "v1beta1" or self.refusal:
            context.abort(grpc.StatusCode.UNKNOWN, self.refusal or "unsupported version")
        if self.connected:
            context.abort(grpc.StatusCode.UNKNOWN, "device plugin already connected")
        self._channel = grpc.insecure_channel(f"unix:{self.folder}/{endpoint}", [("grpc.use_local_subchannel_pool", 1)])
        self._call("GetDevicePluginOptions", b"")
        self._stream = self._channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"")
        threading.Thread(target=self._watch, args=(self._stream,), daemon=True).start()
        self.registrations.append(resource)
        return b""

    def _watch(self, stream):
        with contextlib.suppress(grpc.RpcError):
            for message in stream:
                devices = {field(device, 1)[0].decode(): device for device in field(message, 1)}
                for name, device in devices.items():
                    nodes = [node for topology in field(device, 3) for node in field(topology, 1)]
                    self.numa[name] = [sum(field(node, 1)) for node in nodes]
                self.lists.append({name: field(device, 2)[0].decode() for name, device in devices.items()})


class ApiServer:
    def __init__(self):
        self.labels, self.annotations, self.allocatable, self.capacity = {}, {}, {}, {}
        self.pods, self.events, self.writes = [], [], []
        self.counts, self.ended = [], []
        self.budget = False
        self.up = True
        self.connections = 0

    def connect(self, *_):
        self.connections += 1
        return self

    def reasons(self):
        return [event["reason"] for event in self.events]

    def request(self, method, path, body=None):
        if not self.up:
            raise ApiUnreachable("Connection refused")
        if method != "GET":
            self.writes.append(path)
        if path in ("/api/v1/nodes/gpu-1", "/api/v1/nodes/gpu-1/status"):
            return self._node((body or {}).get("status" if path.endswith("status") else "metadata", {}))
        if unquote(path) == "/api/v1/pods?fieldSelector=spec.nodeName=gpu-1,status.phase=Failed":
            return {"items": [pod for pod in self.pods if pod["status"]["phase"] == "Failed"]}
        if path == "/api/v1/namespaces/default/events":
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
                self.ended.append((method, pod["metadata"]["name"], options.get("gracePeriodSeconds")))
                return {}
        raise ApiRefused(404 if "/pods/" in path else 403, {})

    def _node(self, patch):
        for name, changes in patch.items():
            merged = getattr(self, name) | changes
            setattr(self, name, {key: value for key, value in merged.items() if value is not None})
        if "allocatable" in patch:
            self.counts.append(int(patch["allocatable"]["nvidia.com/gpu"]))
        metadata = {"labels": self.labels, "annotations": self.annotations}
        return {"metadata": metadata, "status": {"allocatable": self.allocatable, "capacity": self.capacity}}

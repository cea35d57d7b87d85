"""Stand-ins for kubelet's device manager and for the API server.

The kubelet reads and writes protobuf by field number, so that it shares no definition with the guardian.
"""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx2
from lightkube import Client, KubeConfig
from lightkube.config.models import Cluster, User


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
        self._server = self._channel = self._stream = None

    def start(self):
        """Like the real one, it first deletes every socket."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for path in self.folder.iterdir():
            path.unlink(missing_ok=True)
        methods = {"Register": grpc.unary_unary_rpc_method_handler(self._register)}
        handler = grpc.method_handlers_generic_handler("v1beta1.Registration", methods)
        self._server = grpc.server(ThreadPoolExecutor(2), [handler])
        self._server.add_insecure_port(f"unix:{self.folder}/kubelet.sock")
        self._server.start()

    def stop(self):
        self.hang_up()
        if self._server:
            self._server.stop(None).wait()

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
        self.labels, self.annotations, self.allocatable = {}, {}, {}
        self.pods, self.events, self.writes = [], [], []
        self.up = True
        self.connections = self.visits = 0

    def connect(self, *_):
        self.connections += 1
        config = KubeConfig.from_one(cluster=Cluster(server="http://api.invalid", insecure=True), user=User())
        return Client(config, transport=httpx2.MockTransport(self._answer), trust_env=False)

    def reasons(self):
        return [event["reason"] for event in self.events]

    def _answer(self, request):
        if not self.up:
            raise httpx2.ConnectError("Connection refused")
        path, body = request.url.path, json.loads(request.content or "{}")
        if request.method != "GET":
            self.writes.append(path)
        if path == "/api/v1/nodes/gpu-1":
            self.visits += 1
            for name, changes in body.get("metadata", {}).items():
                merged = getattr(self, name) | changes
                setattr(self, name, {key: value for key, value in merged.items() if value is not None})
            metadata = {"labels": self.labels, "annotations": self.annotations}
            return httpx2.Response(200, json={"metadata": metadata, "status": {"allocatable": self.allocatable}})
        if path == "/api/v1/pods" and "spec.nodeName=gpu-1" in request.url.params["fieldSelector"]:
            return httpx2.Response(200, json={"metadata": {}, "items": self.pods})
        if path == "/api/v1/namespaces/default/events":
            self.events.append(body)
            return httpx2.Response(201, json=body)
        if path.endswith("/eviction"):
            uid = body["deleteOptions"]["preconditions"]["uid"]
            self.pods = [pod for pod in self.pods if pod["metadata"]["uid"] != uid]
            return httpx2.Response(201, json={"kind": "Status", "metadata": {}, "status": "Success"})
        return httpx2.Response(403, json={"code": 403, "message": "forbidden"})

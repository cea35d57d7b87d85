"""virt-api's console and port-forward, which the API server hands on to it."""

import json
import re
import socket
import ssl
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from lab.guest.k3s.kube import ApiError, Client, Object
from lab.guest.kubevirt import console, instances, pods, streams

GROUP, VERSION = "subresources.kubevirt.io", "v1"
ROOT = f"/apis/{GROUP}/{VERSION}"
PROTOCOL = "plain.kubevirt.io"
RESOURCE = "virtualmachineinstances"
_STREAM = re.compile(rf"{ROOT}/namespaces/([^/]+)/{RESOURCE}/([^/]+)/(?:console|portforward/([0-9]+)(?:/tcp)?)")
_REASONS = {400: "BadRequest", 401: "Unauthorized", 404: "NotFound", 409: "Conflict", 500: "InternalError"}


def registration(address: Object) -> Object:
    """`address` has the Service and its CA."""
    spec = {"group": GROUP, "version": VERSION, "groupPriorityMinimum": 1000, "versionPriority": 15, **address}
    head = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
    return {**head, "metadata": {"name": f"{VERSION}.{GROUP}"}, "spec": spec}


def proxy_authority(api: Client) -> str:
    """The CA of the certificate with which the API server vouches for a caller."""
    found = api.call("GET", "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
    return str(found["data"]["requestheader-client-ca-file"])


def serve(api: Client, request: BaseHTTPRequestHandler) -> None:
    path = request.path.partition("?")[0]
    try:
        if path == ROOT:
            listed = [{"name": f"{RESOURCE}/{part}", "namespaced": True} for part in ("console", "portforward")]
            head = {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": f"{GROUP}/{VERSION}"}
            _answer(request, 200, {**head, "resources": listed})
        elif asked := _STREAM.fullmatch(path):
            namespace, name, port = asked.groups()
            _authorize(api, request, namespace, name, "portforward" if port else "console")
            with _dial(api, namespace, name, port) as guest:
                _upgrade(request)
                with suppress(OSError):
                    streams.join(request.connection, guest, streams.Frames(pings=bool(port)))
        else:
            raise ApiError(404, "404: Page Not Found")
    except ApiError as error:
        code = error.status if error.status in _REASONS else 500
        status = {"status": "Failure", "message": str(error), "reason": _REASONS[code], "code": code}
        _answer(request, code, {"apiVersion": "v1", "kind": "Status", **status})


def _authorize(api: Client, request: BaseHTTPRequestHandler, namespace: str, name: str, part: str) -> None:
    if not (isinstance(request.connection, ssl.SSLSocket) and request.connection.getpeercert()):
        raise ApiError(401, "request is not authenticated")
    what = {"group": GROUP, "version": VERSION, "resource": RESOURCE, "subresource": part, "verb": "get"}
    who = {"user": request.headers["X-Remote-User"], "groups": request.headers.get_all("X-Remote-Group")}
    review = {"spec": {**who, "resourceAttributes": {**what, "namespace": namespace, "name": name}}}
    verdict = api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]
    if not verdict["allowed"]:
        raise ApiError(401, verdict.get("reason", ""))


def _dial(api: Client, namespace: str, name: str, port: str | None) -> socket.socket:
    """Both go over the pod network: a port to the VM's pod, and the console to the pod of its node's handler."""
    if not (vmi := api.find(f"{instances.GROUP}/namespaces/{namespace}/{RESOURCE}/{name}")):
        raise ApiError(404, f'virtualmachineinstance.kubevirt.io "{name}" not found')
    status, phase = vmi.get("status", {}), instances.phase_of(vmi)
    try:
        if port:
            if not status.get("interfaces"):
                raise ApiError(400, "no network interfaces are present")
            return socket.create_connection((status["interfaces"][0]["ipAddress"], int(port)))
        if phase != "Running":
            raise ApiError(409, "VMI is in failed status") if phase == "Failed" else ApiError(400, "VMI is not running")
        query = f"labelSelector=kubevirt.io=virt-handler&fieldSelector=spec.nodeName={status['nodeName']}"
        if not (handlers := api.call("GET", f"{pods.PODS}?{query}")["items"]):
            raise ApiError(400, f"No virt-handler on node {status['nodeName']} found")
        return console.dial(handlers[0]["status"].get("podIP", ""), vmi["metadata"]["uid"])
    except (OSError, OverflowError) as error:
        raise ApiError(500, f"Internal error occurred: dialing {'VM' if port else 'virt-handler'}: {error}") from error


def _upgrade(request: BaseHTTPRequestHandler) -> None:
    from websockets.utils import accept_key

    if not (key := request.headers["Sec-WebSocket-Key"]):
        raise ApiError(400, "websocket: the client is not using the websocket protocol")
    request.protocol_version = "HTTP/1.1"
    request.send_response(101)
    headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept_key(key)}
    if PROTOCOL in request.headers.get("Sec-WebSocket-Protocol", ""):
        headers["Sec-WebSocket-Protocol"] = PROTOCOL
    for name, value in headers.items():
        request.send_header(name, value)
    request.end_headers()


def _answer(request: BaseHTTPRequestHandler, code: int, content: Object) -> None:
    body = json.dumps(content).encode()
    request.send_response(code)
    request.send_header("Content-Type", "application/json")
    request.send_header("Content-Length", str(len(body)))
    request.end_headers()
    request.wfile.write(body)

"""virt-api's stand-in: its server, and the webhook that judges the eviction of a VM's pod, in the real one's words."""

import json
import ssl
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lab.guest.k3s import in_pod
from lab.guest.k3s.kube import ApiError, Client, Object
from lab.guest.kubevirt import certificates, pods, subresources

PORT = 8443


def configuration(address: Object) -> Object:
    """`address` is the webhook's clientConfig. While nothing answers there, no launcher can be evicted."""
    hook = {
        "name": "virt-launcher-eviction-interceptor.kubevirt.io",
        "clientConfig": address,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["pods/eviction"]}],
        "matchConditions": [{"name": "only-vms", "expression": "object.metadata.name.startsWith('virt-launcher')"}],
        "failurePolicy": "Fail",
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    return {**head, "metadata": {"name": "virt-api-validator"}, "webhooks": [hook]}


def refusal(api: Client, request: Object) -> str:
    """Empty if the pod may go."""
    namespace = request["namespace"]
    pod = api.find(f"/api/v1/namespaces/{namespace}/pods/{request['name']}")
    if not pod or pod["metadata"].get("labels", {}).get("kubevirt.io") != "virt-launcher":
        return ""
    name = pod["metadata"].get("annotations", {}).get("kubevirt.io/domain")
    if not name or pod["status"].get("phase") in ("Succeeded", "Failed"):
        return ""
    path = f"/apis/kubevirt.io/v1/namespaces/{namespace}/virtualmachineinstances/{name}"
    if not (vmi := api.find(path)):
        return f'kubevirt failed getting the vmi: virtualmachineinstances.kubevirt.io "{name}" not found'
    usual = (api.find(f"{pods.RESOURCES}/kubevirt") or {}).get("spec", {}).get("configuration", {})
    strategy, status = (usual | vmi.get("spec", {})).get("evictionStrategy"), vmi.get("status", {})
    movable = ("LiveMigratable", "True") in [(each["type"], each["status"]) for each in status.get("conditions", [])]
    if strategy == "LiveMigrate" and not movable:
        return f"VMI {name} is configured with an eviction strategy but is not live-migratable"
    if strategy != "External" and not (movable and strategy in ("LiveMigrate", "LiveMigrateIfPossible")):
        return ""
    triggered = f'Eviction triggered evacuation of VMI "{namespace}/{name}"'
    if status.get("evacuationNodeName"):
        return f"Evacuation in progress: {triggered}"
    if status.get("nodeName") != pod["spec"].get("nodeName"):
        return "Eviction request for target Pod"
    if not request.get("dryRun"):
        api.call("PATCH", path, {"status": {"evacuationNodeName": status["nodeName"]}})
    return triggered


def server(
    address: tuple[str, int], tls: ssl.SSLContext, judge: Callable[[Object], str], api: Client | None = None
) -> ThreadingHTTPServer:
    """With `api` it also serves the subresources."""

    class Webhook(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if api:
                subresources.serve(api, self)

        def do_POST(self) -> None:
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            try:
                message = judge(request)
            except ApiError:
                self.send_error(503)
                return
            verdict = {"uid": request["uid"], "allowed": not message, "status": {"code": 429, "message": message}}
            body = json.dumps({**review, "response": verdict}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    made = ThreadingHTTPServer(address, Webhook)
    made.socket = tls.wrap_socket(made.socket, server_side=True, do_handshake_on_connect=False)
    return made


def main() -> None:
    api = in_pod.connect()
    tls = certificates.serving(certificates.API, subresources.proxy_authority(api))
    tls.verify_mode = ssl.CERT_OPTIONAL
    server(("", PORT), tls, lambda request: refusal(api, request), api).serve_forever()


if __name__ == "__main__":
    main()

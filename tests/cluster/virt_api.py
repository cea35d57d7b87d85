"""The stand-in for KubeVirt's eviction webhook, on the loopback beside a control plane."""

import base64
import ssl
import threading
from contextlib import contextmanager

from lab.guest.k3s import kube
from lab.guest.kubevirt import api, rights


def client_as(plane, account):
    return plane.client(f"system:serviceaccount:kubevirt:{account}")


@contextmanager
def virt_api(plane, is_up=lambda: True):
    """Yields the webhook's clientConfig. It has virt-api's rights, so those must be stored."""
    tls, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), client_as(plane, rights.API)
    tls.load_cert_chain(plane.folder / "serving.crt", plane.folder / "serving.key")

    def judge(request):
        if not is_up():
            raise kube.ApiError(0, "virt-api is down")
        return api.refusal(client, request)

    with api.server(("127.0.0.1", 0), tls, judge) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        authority = base64.b64encode((plane.folder / "ca.crt").read_bytes()).decode()
        yield {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": authority}
        server.shutdown()


def start_vm(admin, name, node, strategy=None, card=False, movable=False):
    """What virt-controller would store for a running VM. Returns the VMI's path."""
    folder = "/apis/kubevirt.io/v1/namespaces/default/virtualmachineinstances"
    status = {"nodeName": node, "conditions": [{"type": "LiveMigratable", "status": str(movable)}]}
    head = {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": {"name": name}}
    admin.request(
        "POST", folder, {**head, "spec": {"evictionStrategy": strategy} if strategy else {}, "status": status}
    )
    marks = {"labels": {"kubevirt.io": "virt-launcher"}, "annotations": {"kubevirt.io/domain": name}}
    container = {"name": "c", "image": "none", "resources": {"limits": {"vm.gpufleet.io/10de-2684": 1} if card else {}}}
    spec = {"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 180}
    admin.request(
        "POST",
        "/api/v1/namespaces/default/pods",
        {"metadata": {"name": f"virt-launcher-{name}", **marks}, "spec": spec},
    )
    return f"{folder}/{name}"

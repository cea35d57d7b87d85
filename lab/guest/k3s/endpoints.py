"""The endpoints of the `kubernetes` Service. The API server would list its own port, which is on loopback only."""

from . import kube

_ENDPOINTS = "/api/v1/namespaces/default/endpoints"


def addresses(api: kube.Client) -> list[str]:
    found = api.find(f"{_ENDPOINTS}/kubernetes") or {}
    return [
        f"{address['ip']}:{subset['ports'][0]['port']}"
        for subset in found.get("subsets", [])
        for address in subset["addresses"]
    ]


def publish(api: kube.Client, ips: list[str], port: int) -> None:
    ports = [{"name": "https", "port": port, "protocol": "TCP"}]
    _put(
        api,
        _ENDPOINTS,
        {"endpointslice.kubernetes.io/skip-mirror": "true"},
        {"subsets": [{"addresses": [{"ip": ip} for ip in ips], "ports": ports}]},
    )
    _put(
        api,
        "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
        {"kubernetes.io/service-name": "kubernetes"},
        {
            "addressType": "IPv4",
            "endpoints": [{"addresses": [ip], "conditions": {"ready": True}} for ip in ips],
            "ports": ports,
        },
    )


def _put(api: kube.Client, collection: str, labels: dict[str, str], content: kube.Object) -> None:
    body = {"metadata": {"name": "kubernetes", "labels": labels}, **content}
    if api.find(f"{collection}/kubernetes"):
        api.call("PATCH", f"{collection}/kubernetes", body)
    else:
        api.call("POST", collection, body)

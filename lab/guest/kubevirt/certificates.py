"""KubeVirt's certificates, under their real names. The real ones last a day and are renewed; these last a year."""

import base64
import ssl
import tempfile
from pathlib import Path

from lab.guest.k3s.kube import Object
from lab.guest.kubevirt.pods import NAMESPACE

CA = "kubevirt-ca"
EXPORT_CA, BACKUP_CA = "kubevirt-export-ca", "kubevirt-backup-ca"
OPERATOR, API = "kubevirt-operator-certs", "kubevirt-virt-api-certs"
CONTROLLER, EXPORT_PROXY = "kubevirt-controller-certs", "kubevirt-exportproxy-certs"
# Despite its name only virt-api mounts the first: the operator takes it out of the DaemonSet that it generates.
CONSOLE_CLIENT, HANDLER_SERVER = "kubevirt-virt-handler-certs", "kubevirt-virt-handler-server-certs"
MIGRATION_CLIENT = "kubevirt-virt-handler-migration-client-certs"
VSOCK_CLIENT = "kubevirt-virt-handler-vsock-client-certs"
TEMPLATE_API, TEMPLATE_WEBHOOK = "kubevirt-virt-template-api-certs", "kubevirt-virt-template-webhook-certs"
TEMPLATE_METRICS = "kubevirt-virt-template-controller-metrics-certs"

CLIENTS = {
    CONSOLE_CLIENT: "kubevirt.io:system:client:virt-handler",
    MIGRATION_CLIENT: "kubevirt.io:system:client:migration",
    VSOCK_CLIENT: "kubevirt.io:system:client:vsock",
}
_SERVICES = {
    OPERATOR: "kubevirt-operator-webhook",
    API: "virt-api",
    CONTROLLER: "virt-controller",
    EXPORT_PROXY: "virt-exportproxy",
    HANDLER_SERVER: "virt-handler",
    TEMPLATE_API: "virt-template-api-service",
    TEMPLATE_WEBHOOK: "virt-template-webhook-service",
    TEMPLATE_METRICS: "virt-template-controller-metrics-service",
}
OF_TEMPLATES = (TEMPLATE_API, TEMPLATE_WEBHOOK, TEMPLATE_METRICS)
ALL_SECRETS = (CA, EXPORT_CA, BACKUP_CA, *CLIENTS, *_SERVICES)
MOUNTS = Path("/etc/certificates")
_PARTS = ("crt", "key")


def secret(name: str, authority: Object | None = None) -> Object:
    """A new key, signed by the Secret `authority`, or else a CA."""
    from lab.guest.k3s import pki

    with tempfile.TemporaryDirectory() as folder:
        stem = signer = Path(folder, "ca")
        for part in _PARTS if authority else ():
            signer.with_suffix(f".{part}").write_bytes(base64.b64decode((authority or {})["data"][f"tls.{part}"]))
        issuer = pki.Authority(signer, "kubevirt.io")
        if name in CLIENTS:
            issuer.ensure(stem := Path(folder, "leaf"), pki.Identity(CLIENTS[name]))
        elif name in _SERVICES:
            host = f"{_SERVICES[name]}.{NAMESPACE}.svc"
            user = "kubevirt.io:system:node:virt-handler" if name == HANDLER_SERVER else host
            issuer.ensure(stem := Path(folder, "leaf"), pki.Identity(user, (), pki.SERVER, frozenset([host])))
        data = {f"tls.{part}": base64.b64encode(stem.with_suffix(f".{part}").read_bytes()).decode() for part in _PARTS}
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/tls", "data": data}


def serving(name: str, authority: str = "") -> ssl.SSLContext:
    """In a pod that mounts that Secret. It trusts `authority`, or else the CA that follows the leaf in its file."""
    return _holding(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), name, authority)


def calling(name: str) -> ssl.SSLContext:
    return _holding(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), name, "")


def _holding(context: ssl.SSLContext, name: str, authority: str) -> ssl.SSLContext:
    context.load_cert_chain(MOUNTS / name / "tls.crt", MOUNTS / name / "tls.key")
    context.load_verify_locations(cadata=authority or (MOUNTS / name / "tls.crt").read_text())
    return context

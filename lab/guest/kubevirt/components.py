"""What the stand-in operator deploys, placed and marked as the real components are."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from lab.guest.k3s.kube import Object
from lab.guest.kubevirt import api, certificates, guests, handler, placement, pods, rights
from lab.guest.kubevirt.pods import NAMESPACE

API, CONTROLLER, HANDLER, EXPORT_PROXY = "virt-api", "virt-controller", "virt-handler", "virt-exportproxy"
TEMPLATES = ("virt-template-apiserver", "virt-template-controller")
CORE = (API, CONTROLLER, EXPORT_PROXY, HANDLER)
SYSTEM_PYTHON = "/usr/bin/python3"
KINDS = ("VirtualMachine", "VirtualMachineInstance", "VirtualMachineInstanceReplicaSet")
_SHORT = {"VirtualMachine": ["vm", "vms"], "VirtualMachineInstance": ["vmi", "vmis"]}
IDENTIFIER = "kubevirt.io/install-strategy-identifier"
_ANY_LINUX = placement.required(
    [
        {"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64", "arm64", "s390x"]},
        {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]},
    ]
)


class Holds(NamedTuple):
    account: str
    secrets: Sequence[str]


HOLDS = {
    API: Holds(rights.API, [certificates.API, certificates.CONSOLE_CLIENT]),
    CONTROLLER: Holds(rights.CONTROLLER, [certificates.CONTROLLER, certificates.EXPORT_CA, certificates.BACKUP_CA]),
    EXPORT_PROXY: Holds(rights.EXPORT_PROXY, [certificates.EXPORT_PROXY]),
    HANDLER: Holds(
        rights.HANDLER, [certificates.HANDLER_SERVER, certificates.MIGRATION_CLIENT, certificates.VSOCK_CLIENT]
    ),
    TEMPLATES[0]: Holds(rights.TEMPLATE_API, [certificates.TEMPLATE_API]),
    TEMPLATES[1]: Holds(rights.TEMPLATE_CONTROLLER, [certificates.TEMPLATE_WEBHOOK, certificates.TEMPLATE_METRICS]),
}


def objects(resource: Object, schedulable_nodes: int = 2) -> list[Object]:
    """All that the operator makes for a KubeVirt resource, but for the Secrets and the webhook."""
    made = [*groundwork(), *(rights.of_templates() if has_templates(resource) else []), strategy_job(resource, "job")]
    for name in (*CORE, *(TEMPLATES if has_templates(resource) else ())):
        workload = component(name, resource, {}, schedulable_nodes)
        made += [workload, *([budget(workload)] if workload["spec"].get("replicas", 1) > 1 else [])]
    return made


def has_templates(resource: Object) -> bool:
    configuration = resource.get("spec", {}).get("configuration", {})
    disabled = configuration.get("developerConfiguration", {}).get("disabledFeatureGates", [])
    return "Template" not in disabled and configuration.get("virtTemplateDeployment", {}).get("enabled") is not False


def marks(version: str, registry: str, resource: Object) -> dict[str, str]:
    """A change of these replaces every pod."""
    return {
        "kubevirt.io/install-strategy-version": version,
        "kubevirt.io/install-strategy-registry": registry,
        IDENTIFIER: hashlib.sha256(f"{version} {registry} {has_templates(resource)}".encode()).hexdigest()[:10],
    }


def definition(kind: str) -> Object:
    """It takes any fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version: Object = {"name": "v1", "served": True, "storage": True, "schema": schema}
    if kind != "VirtualMachineInstance":
        version["subresources"] = {"status": {}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.kubevirt.io"},
        "spec": {
            "group": "kubevirt.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, **({"shortNames": _SHORT[kind]} if kind in _SHORT else {})},
            "versions": [version],
        },
    }


def groundwork() -> list[Object]:
    spec = {"selector": {"kubevirt.io": API}, "ports": [{"port": 443, "targetPort": api.PORT}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": API, "namespace": NAMESPACE}, "spec": spec}
    return [*map(definition, KINDS), *rights.of_components(), service]


def workload(kind: str, name: str, pod: Object, annotations: dict[str, str], replicas: int | None) -> Object:
    labels = {"kubevirt.io": name}
    if name in TEMPLATES:
        role = "apiserver" if name == TEMPLATES[0] else "controller-manager"
        labels = {"app.kubernetes.io/name": "virt-template", "control-plane": role}
    template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}
    count = {} if replicas is None else {"replicas": replicas}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": labels, "annotations": dict(annotations)},
        "spec": {"selector": {"matchLabels": labels}, "template": template, **count},
    }


def component(name: str, resource: Object, annotations: dict[str, str], schedulable_nodes: int = 2) -> Object:
    """Any placement in the resource replaces the default."""
    spec, pod = resource.get("spec", {}), mounting(_pod(name, annotations), HOLDS[name].secrets)
    if name == HANDLER:
        pod = placement.placed(pod, spec.get("workloads", {}).get("nodePlacement", {}))
        made = workload("DaemonSet", name, pod, annotations, None)
    else:
        for_api = 1 if schedulable_nodes == 1 else max(2, schedulable_nodes // 10)
        replicas = 1 if name in TEMPLATES else spec.get("infra", {}).get("replicas", for_api if name == API else 2)
        made = workload("Deployment", name, _as_infra(pod, resource), annotations, replicas)
    made["metadata"]["annotations"]["kubevirt.io/generation"] = str(resource["metadata"].get("generation", 1))
    return made


def budget(deployment: Object) -> Object:
    """The real operator keeps one only while it asks for a pod or more."""
    spec = deployment["spec"]
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": f"{deployment['metadata']['name']}-pdb", "namespace": NAMESPACE},
        "spec": {"minAvailable": spec["replicas"] - 1, "selector": spec["selector"]},
    }


def strategy_job(resource: Object, identifier: str) -> Object:
    """It has the operator's account and no priority class. The real one writes what the operator is to install."""
    container = pods.sleeping("install-strategy-upload")["containers"][0] | {"command": ["sh", "-c", ":"]}
    pod = {"serviceAccountName": rights.OPERATOR, "restartPolicy": "Never", "containers": [container]}
    labels = {"kubevirt.io": "virt-operator-strategy-dumper"}
    template = {"metadata": {"labels": labels}, "spec": _as_infra(pod, resource)}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": f"virt-operator-install-strategy-{identifier}", "namespace": NAMESPACE},
        "spec": {"ttlSecondsAfterFinished": 0, "template": template},
    }


def mounting(pod: Object, secrets: Sequence[str]) -> Object:
    mounts = [{"name": name, "mountPath": str(certificates.MOUNTS / name), "readOnly": True} for name in secrets]
    volumes = [{"name": name, "secret": {"secretName": name, "optional": True}} for name in secrets]
    (container,) = pod["containers"]
    container = container | {"volumeMounts": [*container.get("volumeMounts", []), *mounts]}
    return pod | {"containers": [container], "volumes": [*pod.get("volumes", []), *volumes]}


def _as_infra(pod: Object, resource: Object) -> Object:
    return placement.placed(pod, resource.get("spec", {}).get("infra", {}).get("nodePlacement", placement.ON_SERVERS))


def _pod(name: str, annotations: dict[str, str]) -> Object:
    account = HOLDS[name].account
    if name == HANDLER:
        folders = (*handler.FOLDERS, pods.Folder(guests.PODS))
        return pods.running(name, account, SYSTEM_PYTHON, [pods.own("NODE_NAME", "spec.nodeName")], folders)
    if name == API:
        pod = pods.running(name, account, SYSTEM_PYTHON, [])
        probe = {"tcpSocket": {"port": api.PORT}, "periodSeconds": 1, "failureThreshold": 600}
        pod["containers"][0]["startupProbe"] = probe
        return pod
    if name == CONTROLLER:
        pod = pods.running(name, account, SYSTEM_PYTHON, [pods.own("POD_NAME", "metadata.name")])
        registry, version = (annotations.get(f"kubevirt.io/install-strategy-{key}") for key in ("registry", "version"))
        pod["containers"][0]["args"] = ["--launcher-image", f"{registry}/virt-launcher:{version}"]
        return pod
    if name in TEMPLATES:
        return {"serviceAccountName": account, "containers": pods.sleeping(name)["containers"], "affinity": _ANY_LINUX}
    return pods.sleeping(name) | {"serviceAccountName": account}

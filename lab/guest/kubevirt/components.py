"""What the stand-in operator deploys, placed and marked as the real components are."""

from lab.guest.k3s.kube import Object
from lab.guest.kubevirt import handler, pods
from lab.guest.kubevirt.pods import NAMESPACE

API, CONTROLLER, HANDLER = "virt-api", "virt-controller", "virt-handler"
HANDLER_ACCOUNT = "kubevirt-handler"
# A host's only Python with gRPC.
RUNTIME_PYTHON = "/opt/gpufleet/venv/bin/python"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
ON_SERVERS: Object = {
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": CONTROL_PLANE, "operator": "Exists"}]}]
            }
        }
    },
    "tolerations": [{"key": CONTROL_PLANE, "operator": "Exists", "effect": "NoSchedule"}],
}
KINDS = ("VirtualMachine", "VirtualMachineInstance", "VirtualMachineInstanceReplicaSet")


def marks(version: str, registry: str) -> dict[str, str]:
    return {"kubevirt.io/install-strategy-version": version, "kubevirt.io/install-strategy-registry": registry}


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
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


def account(name: str, rules: list[Object]) -> list[Object]:
    group = "rbac.authorization.k8s.io"
    head = {"apiVersion": f"{group}/v1", "metadata": {"name": name}}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": NAMESPACE}},
        {**head, "kind": "ClusterRole", "rules": rules},
        {
            **head,
            "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}],
        },
    ]


def groundwork() -> list[Object]:
    rules: list[Object] = [
        {"apiGroups": ["kubevirt.io"], "resources": ["kubevirts"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]},
    ]
    return [*map(definition, KINDS), *account(HANDLER_ACCOUNT, rules)]


def workload(kind: str, name: str, pod: Object, placement: Object, annotations: dict[str, str]) -> Object:
    labels = {"kubevirt.io": name}
    tolerations = [*pod["tolerations"], *placement.get("tolerations", [])]
    template = {
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {**pod, **placement, "tolerations": tolerations},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": labels, "annotations": dict(annotations)},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def component(name: str, resource: Object, annotations: dict[str, str]) -> Object:
    """Any placement in the resource replaces the default."""
    spec = resource.get("spec", {})
    if name == HANDLER:
        node = {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
        pod = pods.running(name, HANDLER_ACCOUNT, RUNTIME_PYTHON, [node], handler.FOLDERS)
        made = workload("DaemonSet", name, pod, spec.get("workloads", {}).get("nodePlacement", {}), annotations)
    else:
        placement = spec.get("infra", {}).get("nodePlacement", ON_SERVERS)
        made = workload("Deployment", name, pods.sleeping(name), placement, annotations)
    made["metadata"]["annotations"]["kubevirt.io/generation"] = str(resource["metadata"]["generation"])
    return made

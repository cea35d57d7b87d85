"""The objects of local-path-provisioner: what k3s installs, and what the provisioner makes. Needs no host."""

import json
from pathlib import Path, PurePosixPath

from . import in_pod, objects
from .kube import Object, amount
from .objects import rule

NAME = "rancher.io/local-path"
ACCOUNT = "local-path-provisioner-service-account"
SETTINGS = "local-path-config"
CONFIG = Path("/etc/config/config.json")
ANY_NODE = "DEFAULT_PATH_FOR_NON_LISTED_NODES"
MADE_BY = "pv.kubernetes.io/provisioned-by"
HELPER: Object = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "helper-pod"},
    "spec": {"containers": [objects.container("helper-pod")]},
}

_HOSTNAME = "kubernetes.io/hostname"
_SCRIPTS = {
    "setup": 'set -eu\nmkdir -p -m 777 "$VOL_DIR"\nchmod 700 "$VOL_DIR/.."\n',
    "teardown": 'set -eu\nrm -rf "$VOL_DIR"\n',
}


def manifest(storage: Path) -> list[Object]:
    name = "local-path-provisioner"
    pod = objects.addon_pod(
        ACCOUNT,
        "node",
        objects.container(name, volumeMounts=[{"name": "config-volume", "mountPath": str(CONFIG.parent)}]),
        nodeSelector=dict(objects.LINUX),
        volumes=[{"name": "config-volume", "configMap": {"name": SETTINGS}}],
    )
    config = {"nodePathMap": [{"node": ANY_NODE, "paths": [str(storage)]}]}
    files = {CONFIG.name: json.dumps(config), "helperPod.yaml": json.dumps(HELPER), **_SCRIPTS}
    marks = {"defaultVolumeType": "local", "storageclass.kubernetes.io/is-default-class": "true"}
    return [
        objects.account(ACCOUNT),
        objects.role(
            f"{name}-role",
            rule("", "endpoints persistentvolumes pods", "*"),
            rule("", "configmaps nodes persistentvolumeclaims pods/log"),
            rule("", "events", "create patch"),
            rule("storage.k8s.io", "storageclasses"),
        ),
        objects.binding(f"{name}-bind", f"{name}-role", "ServiceAccount", ACCOUNT),
        objects.namespaced("v1", "ConfigMap", SETTINGS) | {"data": files},
        objects.deployment(name, {"app": name}, in_pod.with_python(pod, f"{__package__}.provisioner")),
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "local-path", "annotations": marks},
            "provisioner": NAME,
            "volumeBindingMode": "WaitForFirstConsumer",
            "reclaimPolicy": "Delete",
        },
    ]


def volume_for(claim: Object, storage_class: Object, node: Object, base: str) -> Object:
    """The PersistentVolume for a claim. Raises ValueError for one that the real provisioner refuses."""
    about, spec, node_name = claim["metadata"], claim["spec"], node["metadata"]["name"]
    if "selector" in spec:
        raise ValueError("claim.Spec.Selector is not supported")
    if set(spec["accessModes"]) - {"ReadWriteOnce", "ReadWriteOncePod"}:
        raise ValueError("NodePath only supports ReadWriteOnce and ReadWriteOncePod (1.22+) access modes")
    if spec.get("volumeMode") == "Block":
        raise ValueError(f"{NAME} does not support block volume provisioning")
    name = f"pvc-{about['uid']}"
    path = str(PurePosixPath(base, f"{name}_{about['namespace']}_{about['name']}"))
    sources = {
        "local": {"local": {"path": path}},
        "hostpath": {"hostPath": {"path": path, "type": "DirectoryOrCreate"}},
    }
    usual = storage_class["metadata"].get("annotations", {}).get("defaultVolumeType", "hostPath")
    kind = about.get("annotations", {}).get("volumeType", usual)
    if kind.lower() not in sources:
        raise ValueError(f"{kind!r} is not a recognised volume type")
    place = {
        "key": _HOSTNAME,
        "operator": "In",
        "values": [node["metadata"].get("labels", {}).get(_HOSTNAME, node_name)],
    }
    owner = {key: about[key] for key in ("namespace", "name", "uid")}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {MADE_BY: NAME, "local.path.provisioner/selected-node": node_name}},
        "spec": {
            **sources[kind.lower()],
            "accessModes": spec["accessModes"],
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **owner},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [place]}]}},
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "storageClassName": storage_class["metadata"]["name"],
            "volumeMode": "Filesystem",
        },
    }


def node_of(volume: Object) -> str:
    return str(volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"][0])


def helper_pod(action: str, volume: Object, node: str, template: Object = HELPER) -> Object:
    """The pod that makes (`create`) or removes (`delete`) a volume's folder, under the provisioner's own account."""
    spec = volume["spec"]
    path = PurePosixPath((spec.get("local") or spec["hostPath"])["path"])
    parent, size, mode = f"{path.parent}/", str(round(amount(spec["capacity"]["storage"]))), spec["volumeMode"]
    variables = {"VOL_DIR": str(path), "VOL_MODE": mode, "VOL_SIZE_BYTES": size}
    container = template["spec"]["containers"][0] | {
        "command": ["/bin/sh", "/script/setup" if action == "create" else "/script/teardown"],
        "args": ["-p", str(path), "-s", size, "-m", mode, "-a", action],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": "script", "mountPath": "/script"}, {"name": "data", "mountPath": parent}],
    }
    name = f"{template['metadata']['name']}-{action}-{volume['metadata']['name']}"[:128]
    scripts = [{"key": key, "path": key} for key in _SCRIPTS]
    return template | {
        "metadata": template["metadata"] | {"name": name, "namespace": objects.NAMESPACE},
        "spec": {
            "tolerations": [{"key": "node.kubernetes.io/disk-pressure", "operator": "Exists", "effect": "NoSchedule"}],
            **template["spec"],
            "nodeName": node,
            "serviceAccountName": ACCOUNT,
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [
                {"name": "data", "hostPath": {"path": parent, "type": "DirectoryOrCreate"}},
                {"name": "script", "configMap": {"name": SETTINGS, "items": scripts}},
            ],
        },
    }

"""A VM's launcher pod, as KubeVirt 1.9 renders it for claims, cloud-init, the pod network and PCI devices."""

from collections import Counter

from lab.guest.k3s.kube import Object, amount
from lab.guest.kubevirt import instances, launcher, pods

USER = 107
MIB = 1 << 20
DEVICES = tuple(f"devices.kubevirt.io/{name}" for name in ("kvm", "tun", "vhost-net"))
NODE_LABELS = {"kubevirt.io/schedulable": "true", "machine-type.node.kubevirt.io/q35": "true"}
UNPAUSED = "kubevirt.io/virtual-machine-unpaused"
_COPIED = ("affinity", "tolerations", "priorityClassName", "schedulerName", "subdomain", "dnsPolicy", "dnsConfig")
_HIDDEN = ("kubectl.kubernetes.io", "kubevirt.io/storage-observed-api-version", "kubevirt.io/latest-observed-api")
_CONFINED = {"runAsUser": USER, "runAsNonRoot": True, "allowPrivilegeEscalation": False}


def pod(vmi: Object, image: str, quotas: list[Object]) -> Object:
    """`quotas` are those of its namespace."""
    about, spec, name = vmi["metadata"], vmi["spec"], vmi["metadata"]["name"]
    labels = {"kubevirt.io": "virt-launcher", instances.CREATED_BY: about["uid"], "vmi.kubevirt.io/id": name}
    notes = {key: value for key, value in about.get("annotations", {}).items() if not key.startswith(_HIDDEN)}
    volumes = [{"name": "private", "emptyDir": {}}, *filter(None, map(_volume, spec.get("volumes", [])))]
    folders = {"private": str(launcher.PRIVATE)}
    mounts = [{"name": name, "mountPath": folders.get(name, f"{launcher.VOLUMES}/{name}")} for name in _names(volumes)]
    compute = {
        "name": "compute",
        "image": image,
        "command": [launcher.COMMAND],
        "env": [pods.own("POD_IP", "status.podIP")],
        "resources": _resources(spec["domain"], quotas),
        "securityContext": {**_CONFINED, "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}},
        "volumeMounts": mounts,
    }
    logs = spec["domain"]["devices"].get("logSerialConsole", True)
    return {
        "metadata": {
            "generateName": f"virt-launcher-{name}-",
            "labels": {**about.get("labels", {}), **labels, "vm.kubevirt.io/name": instances.hostname(vmi)},
            "annotations": {"kubevirt.io/domain": name, **notes, "kubectl.kubernetes.io/default-container": "compute"},
            "ownerReferences": instances.owned_by(vmi),
        },
        "spec": {
            **{key: spec[key] for key in _COPIED if key in spec},
            "hostname": instances.hostname(vmi),
            "nodeSelector": {**NODE_LABELS, "kubernetes.io/arch": "amd64", **spec.get("nodeSelector", {})},
            "securityContext": {
                **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), USER),
                "runAsNonRoot": True,
                # Only here: QEMU itself listens on the guest's ports.
                "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
            },
            "terminationGracePeriodSeconds": spec.get("terminationGracePeriodSeconds", instances.DEFAULT_GRACE) + 30,
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "readinessGates": [{"conditionType": UNPAUSED}],
            "initContainers": [_console_log(image, spec["domain"], mounts[0])] if logs else [],
            "containers": [compute],
            "volumes": volumes,
        },
    }


def cards(domain: Object) -> list[str]:
    return [each["deviceName"] for kind in ("gpus", "hostDevices") for each in domain["devices"].get(kind, [])]


def _names(listed: list[Object]) -> list[str]:
    return [each["name"] for each in listed]


def _volume(volume: Object) -> Object | None:
    if "persistentVolumeClaim" in volume:
        return {key: volume[key] for key in ("name", "persistentVolumeClaim")}
    secret = volume.get("cloudInitNoCloud", {}).get("secretRef")
    return secret and {"name": f"{volume['name']}-udata", "secret": {"secretName": secret["name"]}}


def _resources(domain: Object, quotas: list[Object]) -> Object:
    requests, limits = (dict(domain.get("resources", {}).get(side, {})) for side in ("requests", "limits"))
    limited = {name for quota in quotas for name in quota["spec"].get("hard", {})}
    overhead, cores = _overhead(domain), instances.cores(domain)
    requests.setdefault("cpu", limits.get("cpu", f"{cores * 100}m"))
    requests.setdefault("memory", limits.get("memory", instances.guest_memory(domain)))
    requests.setdefault("ephemeral-storage", 0)
    for side in (requests, limits):
        for name, more in (("memory", overhead), ("ephemeral-storage", 50_000_000)):
            if name in side:
                side[name] = str(round(amount(side[name])) + more)
    if "limits.cpu" in limited:
        limits.setdefault("cpu", str(cores))
    if "limits.memory" in limited:
        limits.setdefault("memory", str(2 * int(requests["memory"])))
    devices = {name: str(count) for name, count in Counter([*DEVICES, *cards(domain)]).items()}
    return {"requests": devices | requests, "limits": devices | limits}


def _overhead(domain: Object) -> int:
    """Page tables, five processes, the processors, an I/O thread, video memory, and room for VFIO."""
    tables = int(amount(domain.get("resources", {}).get("requests", {}).get("memory", 0))) // 512
    video = 32 * domain["devices"].get("autoattachGraphicsDevice", True)
    further = 1024 * bool(cards(domain)) + 100 * _is_guaranteed(domain)
    return int(tables + (220 + 8 * instances.cores(domain) + 8 + video + further) * MIB)


def _is_guaranteed(domain: Object) -> bool:
    requests, limits = (domain.get("resources", {}).get(side, {}) for side in ("requests", "limits"))
    return all(
        name in limits and amount((limits | requests)[name]) == amount(limits[name]) for name in ("cpu", "memory")
    )


def _console_log(image: str, domain: Object, private: Object) -> Object:
    limits = {"cpu": "15m", "memory": "60M"}
    requests = limits if _is_guaranteed(domain) else {"cpu": "5m", "memory": "35M"}
    return {
        "name": "guest-console-log",
        "image": image,
        "command": ["/usr/bin/virt-tail"],
        "args": ["--logfile", str(launcher.PRIVATE / launcher.SERIAL_LOG)],
        "resources": {"requests": requests, "limits": limits},
        "securityContext": {**_CONFINED, "capabilities": {"drop": ["ALL"]}},
        "restartPolicy": "Always",
        "volumeMounts": [{**private, "readOnly": True}],
    }

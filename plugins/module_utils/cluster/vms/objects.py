"""A VM's disk, the pod that makes it, and its VirtualMachine. They have nothing that a tenant's own could not have."""

from __future__ import annotations

import math

from ...base.errors import FleetError
from ...kube.client import Json, KubeClient
from ...kube.objects import annotations_of, dig, labels_of, name_of
from ...kube.paths import collection
from ...nodes.kubevirt_names import APPS_PATH, COMPONENT_LABEL
from ..policy import Object
from ..pools.pool import ACCOUNTING
from ..queue.sites import VCPUS_A_CPU
from ..usage.attribution import LABEL as USER_LABEL
from ..workloads.pod import literal, on_node, tolerating_silence
from .record import LABEL, Vm

API = "kubevirt.io/v1"
ONCE, HALTED = "Once", "Halted"
GRACE_SECONDS = 120
# A machine that is away for less than this goes on with its VM.
_PATIENCE = 3600
# KubeVirt runs QEMU as this user.
_QEMU = 107
NO_ROOM = 75

# KubeVirt boots the raw file disk.img of a claim. The file is sparse, and local-path holds nobody to a claim's size.
_MAKE_DISK = f"""
set -eu
cd /disk
[ ! -e disk.img ] || exit 0
trap 'rm -f image part' EXIT
trap 'exit 143' TERM
fail() {{ echo "$1" >/dev/termination-log; exit "${{2:-1}}"; }}
set -- $(df -Pk . | tail -n 1)
[ $(($4 / 1024)) -ge "$SIZE" ] || fail "Its machine has only $(($4 / 1048576)) GiB of disk free." {NO_ROOM}
# KubeVirt's images have the authorities' certificates only in the form in which their package ships them.
[ -s /etc/pki/tls/certs/ca-bundle.crt ] || export CURL_CA_BUNDLE=/usr/share/pki/ca-trust-source/ca-bundle.trust.p11-kit
# Neither the download nor what it unpacks to may take more than the disk that was asked for.
ulimit -f $((SIZE * 2048))
curl -fsSL --proto =https,http --retry 3 --connect-timeout 30 --speed-limit 1 --speed-time 120 -o image "$IMAGE" \\
  2>part &
wait $! || fail "Its image cannot be fetched, or is larger than the disk: $(tail -n 1 part)"
[ -z "$SHA256" ] || [ "$(sha256sum <image)" = "$SHA256  -" ] || fail "Its image has another SHA-256."
facts=$(qemu-img info -f qcow2 image) || fail "Its image is no qcow2 file."
bytes=$(echo "$facts" | while read -r a b _ _ c _; do [ "$a$b" != virtualsize: ] || echo "${{c#?}}"; done)
[ "$bytes" -le $((SIZE * 1048576)) ] || fail "Its image needs a disk of at least $(((bytes + 1048575) / 1048576))M."
said=$(qemu-img convert -f qcow2 -O raw image part 2>&1 && qemu-img resize -f raw part "${{SIZE}}M" 2>&1) ||
  fail "Its image cannot be unpacked: $said"
sync part
mv part disk.img
"""


class NoKubeVirt(FleetError):
    pass


def machines(pool: str) -> str:
    return collection(API, "VirtualMachine", pool)


def instances(pool: str) -> str:
    return collection(API, "VirtualMachineInstance", pool)


def claims(pool: str) -> str:
    return collection("v1", "PersistentVolumeClaim", pool)


def disk_name(vm: Vm) -> str:
    """Of the claim, and of the pod that fills it."""
    return f"vm-{vm.name}-{vm.uid[:5]}"


def owner(pod: Json) -> str:
    """The UID of its VM, if it has one."""
    return labels_of(pod).get(LABEL, "")


def is_launcher(pod: Json) -> bool:
    return labels_of(pod).get(COMPONENT_LABEL) == "virt-launcher"


def is_of(vm: Vm, machine: Json) -> bool:
    """By either mark, since a member's `kubectl replace` may drop one."""
    is_owned = any(each["uid"] == vm.uid for each in dig(machine, "metadata", "ownerReferences") or ())
    return is_owned or dig(machine, "spec", "template", "metadata", "labels", LABEL) == vm.uid


def is_pod_of(vm: Vm, pod: Json) -> bool:
    """Of one with its label, which a member's copy of its VirtualMachine has too."""
    return name_of(pod) == disk_name(vm) or annotations_of(pod).get("kubevirt.io/domain") == vm.name


def launcher_image(api: KubeClient) -> str:
    """It has qemu-img and curl, and the node needs it anyway."""
    found = api.get(f"{APPS_PATH}/deployments", "virt-controller")
    for container in dig(found, "spec", "template", "spec", "containers") or ():
        words = "=".join([*container.get("command", ()), *container.get("args", ())]).split("=")
        if "--launcher-image" in words[:-1]:
            return str(words[words.index("--launcher-image") + 1])
    raise NoKubeVirt("KubeVirt is not installed, or not in the namespace kubevirt.")


def claim(vm: Vm) -> Object:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{vm.options.disk}Mi"}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": _owned(vm, disk_name(vm)), "spec": spec}


def disk_pod(vm: Vm, node: str, resource: str, image: str) -> Object:
    """It asks for all that the VM will, which keeps that for the VM. A lent machine may take only work with a card."""
    options = vm.options
    variables = {"IMAGE": options.image, "SHA256": options.image_sha256, "SIZE": str(options.disk)}
    container = {
        "name": "disk",
        "image": image,
        "command": ["/bin/sh", "-c", literal(_MAKE_DISK)],
        "env": [{"name": key, "value": literal(value)} for key, value in variables.items()],
        "resources": _resources(vm, options.need().memory_mib, resource),
        "volumeMounts": [{"name": "disk", "mountPath": "/disk"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 5,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"runAsUser": _QEMU, "runAsGroup": _QEMU, "fsGroup": _QEMU, "runAsNonRoot": True},
        "containers": [container],
        "volumes": [{"name": "disk", "persistentVolumeClaim": {"claimName": disk_name(vm)}}],
        "affinity": _only_on(node),
    }
    metadata = {**_owned(vm, disk_name(vm)), "labels": _labels(vm)}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def machine(vm: Vm, node: str, resource: str, has_secret: bool = True) -> Object:
    """It runs once: after a shutdown, only the queue starts it again. Only the first boot needs the Secret."""
    options = vm.options
    user_data = {"secretRef": {"name": vm.spec["secret"]}} if has_secret else {"userData": "#cloud-config\n{}\n"}
    # Guests configure their network by this address, and cloud-init takes a new UUID for a first boot.
    address = ":".join(["02", *(vm.uid.replace("-", "")[at : at + 2] for at in range(0, 10, 2))])
    devices = {
        "disks": [{"name": name, "disk": {"bus": "virtio"}} for name in ("root", "cloud-init")],
        "interfaces": [{"name": "default", "masquerade": {}, "macAddress": address}],
        "rng": {},
        # cloud-init prints much of what it was given there.
        "logSerialConsole": False,
    }
    if options.gpu:
        devices["gpus"] = [{"name": f"gpu{at}", "deviceName": resource} for at in range(options.gpu)]
    domain = {
        # The memory windows of large cards need UEFI, and the host's own width of addresses.
        "cpu": {"cores": options.cpu, "model": "host-passthrough"},
        "firmware": {"uuid": vm.uid, "bootloader": {"efi": {"secureBoot": False}}},
        "memory": {"guest": f"{options.memory}Mi"},
        "resources": _resources(vm, options.memory),
        "devices": devices,
    }
    spec = {
        "evictionStrategy": "None",
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "affinity": _only_on(node),
        "tolerations": tolerating_silence(_PATIENCE),
        "domain": domain,
        "networks": [{"name": "default", "pod": {}}],
        "volumes": [
            {"name": "root", "persistentVolumeClaim": {"claimName": disk_name(vm)}},
            {"name": "cloud-init", "cloudInitNoCloud": user_data},
        ],
    }
    return {
        "apiVersion": API,
        "kind": "VirtualMachine",
        "metadata": _owned(vm, vm.name),
        "spec": {"runStrategy": ONCE, "template": {"metadata": {"labels": _labels(vm)}, "spec": spec}},
    }


def _resources(vm: Vm, memory_mib: int, card: str = "") -> Object:
    options = vm.options
    both = {"memory": f"{memory_mib}Mi"}
    both |= {name: str(options.gpu) for name in (ACCOUNTING, card) if name and options.gpu}
    requested = f"{math.ceil(options.cpu * 1000 / VCPUS_A_CPU)}m"
    return {"requests": {"cpu": requested, **both}, "limits": {"cpu": str(options.cpu), **both}}


def _only_on(node: str) -> Object:
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node(node)]}}}


def _labels(vm: Vm) -> dict[str, str]:
    return {key: value for key, value in {LABEL: vm.uid, USER_LABEL: vm.spec.get("user")}.items() if value}


def _owned(vm: Vm, name: str) -> Object:
    """The record goes only after it."""
    return {"name": name, "namespace": vm.pool, "ownerReferences": [{**vm.as_owner, "blockOwnerDeletion": True}]}

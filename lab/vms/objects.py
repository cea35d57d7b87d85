"""Plain objects for a VM, for tests of the stand-in and of what only needs some VM to run."""

from lab.guest.k3s.kube import Object
from lab.guest.kubevirt.template import USER

IMPORT = 'cd /disk; curl -fsSL -o image "$1"; qemu-img convert -O raw image disk.img; rm image'


def claim(name: str, size: str) -> Object:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def importer(name: str, launcher_image: str, url: str, card: str = "", **placement: object) -> Object:
    """The pod NAME-import, which fills the claim NAME. A lent machine admits it only if it asks for a card."""
    container = {"name": "import", "image": launcher_image, "command": ["/bin/sh", "-ec", IMPORT, "sh", url]}
    spec = {
        "restartPolicy": "Never",
        "securityContext": dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), USER),
        "containers": [
            {
                **container,
                "resources": {"limits": {card: 1} if card else {}},
                "volumeMounts": [{"name": "root", "mountPath": "/disk"}],
            }
        ],
        "volumes": [{"name": "root", "persistentVolumeClaim": {"claimName": name}}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"{name}-import"}, "spec": spec | placement}


def vm(name: str, memory: str = "256Mi", card: str = "", seeded: bool = False, **more: object) -> Object:
    """It runs once, from the claim NAME, and if `seeded` with the Secret NAME. `more` goes in its instance's spec."""
    volumes: list[Object] = [{"name": "root", "persistentVolumeClaim": {"claimName": name}}]
    volumes += [{"name": "seed", "cloudInitNoCloud": {"secretRef": {"name": name}}}] * seeded
    domain = {
        "cpu": {"cores": 1, "model": "host-passthrough"},
        "memory": {"guest": memory},
        "firmware": {"bootloader": {"efi": {"secureBoot": False}}},
        "devices": {
            "disks": [{"name": each["name"], "disk": {"bus": "virtio"}} for each in volumes],
            "interfaces": [{"name": "default", "masquerade": {}}],
            "gpus": [{"name": "gpu0", "deviceName": card}] if card else [],
        },
    }
    instance = {"domain": domain, "volumes": volumes, "networks": [{"name": "default", "pod": {}}], **more}
    spec = {"runStrategy": "Once", "template": {"spec": instance}}
    return {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": {"name": name}, "spec": spec}

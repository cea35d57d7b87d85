"""The stand-in handler's care for its node's VMs: it starts each guest, and writes down what becomes of it."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from typing import Self

from lab.guest.k3s.kube import ApiError, Client, Object, amount
from lab.guest.kubevirt import instances, launcher, template
from lab.guest.kubevirt.instances import phase_of

PODS = "/var/lib/kubelet/pods"
ACTIVE = ("Scheduled", "Running")
# Masquerade forwards every port unless the interface lists some. QEMU needs them by name.
USUAL_PORTS = (22, 80, 443, 7022, 8000, 8080, 8888)
PAUSE = 0.2


class Guests:
    def __init__(self, api: Client, node: str) -> None:
        self._api, self._path = api, f"{instances.VMIS}?labelSelector={instances.NODE_NAME}={node}"
        self._known: dict[str, Object] = {}

    def start(self) -> Self:
        from lab.guest.kubevirt.devices import Plentiful

        for name in template.DEVICES:
            Plentiful(name)
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def serial_port(self, uid: str) -> socket.socket:
        return _dial(self._known.get(uid, {}), launcher.SERIAL)

    def _follow(self) -> None:
        for found in self._api.snapshots(self._path, "uid"):
            new, self._known = found.keys() - self._known.keys(), found
            for uid in new:
                threading.Thread(target=self._attend, args=(uid,), daemon=True).start()

    def _attend(self, uid: str) -> None:
        while phase_of(vmi := self._known.get(uid, {})) in ACTIVE:
            try:
                with _dial(vmi, launcher.SOCKET) as link, link.makefile() as lines:
                    link.sendall(f"{json.dumps(_described(vmi))}\n".encode())
                    for line in lines:
                        phase, address = line.split()
                        self._write(uid, phase, address)
                        if phase in instances.FINAL:
                            return
            except OSError as error:
                if isinstance(error, FileNotFoundError) and phase_of(vmi) == "Scheduled":
                    time.sleep(PAUSE)
                    continue
            self._write(uid, "Failed")
            return

    def _write(self, uid: str, phase: str, address: str = "") -> None:
        while phase_of(vmi := self._known.get(uid, {})) in ACTIVE:
            with suppress(ApiError):
                report(self._api, vmi, phase, address)
                return
            time.sleep(PAUSE)


def report(api: Client, found: Object, phase: str, address: str) -> None:
    vmi = json.loads(json.dumps(found))
    instances.enter(vmi, phase)
    if phase == "Running":
        vmi["status"]["interfaces"] = [{"name": _interface(vmi).get("name", "default"), "ipAddress": address}]
        if vmi["status"].get("volumeStatus"):
            unshared = instances.false("DisksNotLiveMigratable", "cannot migrate VMI: PVC is not shared")
            instances.set_condition(vmi, "LiveMigratable", unshared)
    api.call("PUT", instances.path_of(vmi), vmi)


def _interface(vmi: Object) -> Object:
    return next(iter(vmi["spec"]["domain"]["devices"].get("interfaces", [])), {})


def _described(vmi: Object) -> Object:
    spec, domain, interface = vmi["spec"], vmi["spec"]["domain"], _interface(vmi)
    sources = {each["name"]: each["cloudInitNoCloud"] for each in spec.get("volumes", []) if "cloudInitNoCloud" in each}
    for each in vmi["status"].get("volumeStatus", []):
        sources[each["name"]] = {"size": amount(each["persistentVolumeClaimInfo"]["requests"]["storage"])}
    names = dict.fromkeys(each["name"] for each in [*domain["devices"].get("disks", []), *spec.get("volumes", [])])
    return {
        "uuid": domain.get("firmware", {}).get("uuid", vmi["metadata"]["uid"]),
        "efi": "efi" in domain.get("firmware", {}).get("bootloader", {}),
        "hostname": instances.hostname(vmi),
        "cores": instances.cores(domain),
        "memory": int(amount(instances.guest_memory(domain))),
        "grace": spec.get("terminationGracePeriodSeconds", instances.DEFAULT_GRACE),
        "mac": interface.get("macAddress", "02:00:00:00:00:02"),
        "ports": [each["port"] for each in interface.get("ports", [])] or USUAL_PORTS,
        "disks": [{"name": name, **sources[name]} for name in names if name in sources],
    }


def _dial(vmi: Object, name: str) -> socket.socket:
    """A socket in the launcher's folder, whose whole path is too long for an address."""
    pod = next(iter(vmi.get("status", {}).get("activePods", {})), "none")
    folder = os.open(f"{PODS}/{pod}/volumes/kubernetes.io~empty-dir/private", os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(f"/proc/self/fd/{folder}/{name}")
            return link.dup()
    finally:
        os.close(folder)

"""virt-handler's stand-in: a device plugin for the permitted PCI devices that vfio-pci has.

Like the real one it scans when it starts, when the KubeVirt resource changes, and at each heartbeat unless mediated
devices are left alone. It never does on a rebind, and a plugin that runs keeps the list that it started with.
"""

import os
import threading
import time
from collections import defaultdict
from pathlib import Path

from lab.guest.k3s import in_pod
from lab.guest.k3s.kube import NODES, Object
from lab.guest.kubevirt import console, guests, pods, template

DEVICES = Path("/run/lab-cards/sys/bus/pci/devices")
# Stands for /sys/bus/mdev/devices.
MEDIATED = Path("/var/lib/lab-disk/mdev")
HEARTBEAT_SECONDS = 60
# The real one makes these, and nothing of KubeVirt's removes them.
TRACES = (
    *("/run/kubevirt", "/run/kubevirt-private", "/run/kubevirt-libvirt-runtimes"),
    *("/var/lib/kubevirt-node-labeller", "/var/lib/kubelet/seccomp/kubevirt"),
)
FOLDERS = (
    pods.Folder("/run/lab-cards/sys"),
    pods.Folder("/dev", "/host/dev"),
    *(pods.Folder(path, writable=True) for path in (*TRACES, str(MEDIATED), "/var/lib/kubelet/device-plugins")),
)


def leave_traces() -> None:
    """A container cannot mount for its host, so lab-kubevirt.path does that when it sees the folder."""
    Path("/run/kubevirt/container-disks").mkdir(exist_ok=True)
    Path("/var/lib/kubevirt-node-labeller/capabilities.xml").write_text("<capabilities/>\n")
    Path("/var/lib/kubelet/seccomp/kubevirt/kubevirt.json").write_text("{}\n")


def scan(resource: Object, devices: Path = DEVICES) -> dict[str, dict[str, str]]:
    """By resource name, the address of a device in each IOMMU group."""
    permitted = resource["spec"].get("configuration", {}).get("permittedHostDevices", {}).get("pciHostDevices", [])
    ours = (each for each in permitted if not each.get("externalResourceProvider"))
    names = {each["pciVendorSelector"].lower(): each["resourceName"] for each in ours}
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for device in sorted(devices.iterdir()):
        pci_id = ":".join((device / part).read_text().strip().removeprefix("0x") for part in ("vendor", "device"))
        if pci_id in names and (device / "driver").resolve().name == "vfio-pci" and (device / "iommu_group").exists():
            found[names[pci_id]][(device / "iommu_group").resolve().name] = device.name
    return found


def handles_mediated(resource: Object) -> bool:
    configuration = resource["spec"].get("configuration", {})
    gates = configuration.get("developerConfiguration", {}).get("featureGates", [])
    settings = configuration.get("mediatedDevicesConfiguration", {})
    return bool(settings.get("enabled", "DisableMDEVConfiguration" not in gates))


def remove_mediated(resource: Object, devices: Path = MEDIATED) -> None:
    """Each file stands for a device, and holds its type. Those go that the resource does not name."""
    settings = resource["spec"].get("configuration", {}).get("mediatedDevicesConfiguration", {})
    if handles_mediated(resource):
        for device in devices.iterdir():
            if device.read_text().strip() not in settings.get("mediatedDeviceTypes", []):
                device.unlink()


def main() -> None:
    from lab.guest.kubevirt.plugin import Plugin

    api = in_pod.connect()
    leave_traces()
    console.listen(guests.Guests(api, os.environ["NODE_NAME"]).start().serial_port)
    plugins: dict[str, Plugin] = {}
    known: list[Object] = []
    scanning = threading.Lock()

    def refresh() -> None:
        with scanning:
            for resource in known:
                remove_mediated(resource)
            found = {name: groups for each in known for name, groups in scan(each).items()}
            for name in set(plugins) - set(found):
                plugins.pop(name).stop()
            for name in set(found) - set(plugins):
                plugins[name] = Plugin(name, found[name])

    def beat() -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            if any(map(handles_mediated, known)):
                refresh()

    threading.Thread(target=beat, daemon=True).start()
    seen = None
    for resources in api.snapshots(pods.RESOURCES):
        versions = [each["metadata"]["resourceVersion"] for each in resources.values()]
        if seen is None:
            schedulable = {"metadata": {"labels": template.NODE_LABELS}}
            api.call("PATCH", f"{NODES}/{os.environ['NODE_NAME']}", schedulable)
        if versions == seen:
            continue
        seen = versions
        with scanning:
            known[:] = resources.values()
        refresh()


if __name__ == "__main__":
    main()

"""A synthetic node: the lab's PCI stand-in in a folder, with systemd, kubelet and KubeVirt played by a few sets."""

import json
import os
import sys
from urllib.parse import unquote

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import install
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import CONFIG, Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import node, steps
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.layout import ROLE, SERVICE, resting
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.options import Options
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.services import GUARDIAN
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.switch import plan_switch
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.layout import CODE, PYTHON
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Result
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import drain, holds
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import passthrough_states

from lab.guest.cards import kernel
from lab.guest.cards.bus import Bus
from lab.guest.cards.machine import Machine
from lab.guest.cards.modules import Module
from tests.unit.nodes.conftest import FakeApi, merge

PERSISTENCED = "nvidia-persistenced.service"
MODEL = {"name": "NVIDIA T400", "architecture": "turing", "memory_mib": 2048, "compute_capability": "7.5"}
FOR_VMS = "vm.gpufleet.io/10de-1ff2"


def function(address, ids="10de:1ff2", kind="030000", group=14, **more):
    model = {"model": "t400"} if ids == "10de:1ff2" else {}
    entry = {"address": address, "id": ids, "subsystem": "0000:0000", "class": kind, "numa_node": 0}
    return {**entry, "iommu_group": group, **model, **more}


class Cluster(FakeApi):
    def __init__(self, rig):
        super().__init__()
        self.rig, self.down, self.permitted = rig, False, []
        self.node()

    def request(self, method, path, body=None):
        if self.down:
            raise ApiUnreachable("The Kubernetes API cannot be reached")
        if method != "GET":
            self.rig.before_write(f"{method} {path}")
        return super().request(method, path, body)

    def _answer(self, method, path, body):
        path, _, labels = unquote(path).partition("&labelSelector=")
        if method == "PATCH" and path.endswith("/status"):
            merge(self.nodes["gpu-1"], body)
            return self.nodes["gpu-1"]
        if path.endswith("/kubevirts"):
            return {
                "items": [{"spec": {"configuration": {"permittedHostDevices": {"pciHostDevices": self.permitted}}}}]
            }
        if labels:
            return {"items": [{"metadata": {"name": "virt-handler", "uid": str(self.rig.handler)}}]}
        if method == "DELETE" and "/kubevirt/" in path:
            return self.rig.restart_handler()
        if method == "DELETE":
            return self.pods.remove(next(pod for pod in self.pods if path.endswith(pod["metadata"]["name"])))
        return super()._answer(method, path.removesuffix("?dryRun=All"), body)


class Rig:
    def __init__(self, host, functions, joined):
        self.host, self.machine = host, Machine(host.root)
        shape = {"firmware": "bios", "models": {"t400": MODEL}, "pci": functions}
        host.put("/etc/lab/shape.json", json.dumps(shape))
        host.put("/var/lib/lab-cards/identity", "synthetic")
        host.put("/dev/kvm")
        host.path("/proc").mkdir()
        for folder in ("sys", "proc/driver"):
            host.path(folder).symlink_to(self.machine.memory / folder)
        self.machine.tree.write_hardware("6.12")
        self.machine.tree.put("sys/bus/pci/drivers", {})
        self.bus, self.api = Bus(self.machine), Cluster(self)
        self.before_write, self.writes = lambda what: None, []
        self.enabled = {PERSISTENCED, *([GUARDIAN] if joined else [])}
        self.active, self.handler = set(), 0
        self.for_pods, self.for_vms = set(), set()
        self._modprobe(["modprobe", "nvidia"])
        for unit in self.enabled:
            self._start(unit)
        if joined:
            host.put(CONFIG, Settings("gpu-1").text())
            self.active.add("k3s-agent.service")
        for prefix, answer in (("modprobe", self._modprobe), ("systemctl", self._systemctl), ("cat", self._cat)):
            host.on(prefix, answer)
        host.on(sys.executable, self._write)

    def switch(self, mode="keep", *gpus, check=False, **options):
        plan = Plan(self.host, Manifest(self.host, ROLE), check)
        plan_switch(plan, Options(mode, gpus, **options))
        if not check:
            plan.apply()
        return plan

    def bindings(self):
        tree = self.machine.tree
        return {each.address: (tree.driver_of(each), tree.override_of(each)) for each in self.machine.shape.functions}

    def cards_on(self, driver):
        return {card.address for card in self.machine.shape.cards if self.machine.tree.driver_of(card) == driver}

    def holds(self):
        return [hold["holder"] for hold in holds.read(self.api.nodes["gpu-1"])]

    def process(self, pid, name, node, cgroup="0::/user.slice/session-1.scope"):
        self.host.put(f"/proc/{pid}/comm", name)
        self.host.put(f"/proc/{pid}/cgroup", cgroup)
        self.host.path(f"/proc/{pid}/fd").mkdir()
        self.host.path(f"/proc/{pid}/fd/3").symlink_to(node)

    def job(self, name, device, resource="nvidia.com/gpu", **metadata):
        """A pod to which kubelet has given a device."""
        uid = self.api.pod(name, gpus=1, **metadata)["metadata"]["uid"]
        entries = [{"PodUID": uid, "ResourceName": resource, "DeviceIDs": {"0": [device]}}]
        checkpoint = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
        self.host.put(checkpoint, json.dumps({"Data": {"PodDeviceEntries": entries}}))

    def install_runtime(self):
        for path in (PYTHON, f"{CODE}/gpufleet/vm_cards/__main__.py"):
            self.host.put(path)

    def published(self):
        return {card["address"]: card for card in passthrough_states.read(self.api.nodes["gpu-1"])["cards"]}

    def restart_handler(self):
        self.handler += 1
        self.for_vms = self.cards_on("vfio-pci")
        self._count(FOR_VMS, self.for_vms)

    def _count(self, resource, cards):
        """Like kubelet, it is slow to hear that a plugin has gone: only this or the switch changes a count."""
        listed = self.api.nodes["gpu-1"]["status"]["allocatable"]
        listed[resource] = str(len(cards))
        for_pods = self.for_pods if listed["nvidia.com/gpu"] != "0" else set()
        assert not for_pods & self.for_vms, "a card is offered to pods and to VMs"

    def _start(self, unit):
        if resting(self.host) and unit != SERVICE:
            return
        self.active.add(unit)
        if unit == PERSISTENCED:
            self.host.put(kernel.PERSISTENCED_PID)
        if unit == GUARDIAN:
            self.for_pods = self.cards_on("nvidia")
            self._count("nvidia.com/gpu", self.for_pods)

    def _systemctl(self, argv):
        verb, unit = argv[1], argv[-1]
        if verb == "show":
            states = "enabled" if unit in self.enabled else "disabled", "active" if unit in self.active else "inactive"
            return "LoadState=loaded\nUnitFileState={}\nActiveState={}\n".format(*states)
        if verb in ("start", "stop"):
            self.before_write(" ".join(argv))
        for unit in argv[2:]:
            if verb in ("start", "restart"):
                self._start(unit)
            elif verb == "stop":
                self.active.discard(unit)
            elif verb == "disable":
                self.enabled.discard(unit)
            elif verb == "enable":
                self.enabled.add(unit)
        if PERSISTENCED not in self.active:
            self.host.path(kernel.PERSISTENCED_PID).unlink(missing_ok=True)
        return ""

    def _modprobe(self, argv):
        if "--dry-run" not in argv:
            kernel.insert(self.machine, Module(argv[-1].replace("-", "_"), "580.95.05"))

    def _cat(self, argv):
        return self.bus.show(argv[1].partition("/sys/bus/pci/")[2])

    def _write(self, argv):
        path, text = argv[-2].partition("/sys/bus/pci/")[2], argv[-1]
        self.before_write(f"{text} > {path}")
        self.writes.append((path, text))
        if path.endswith("/unbind"):
            held = next(each for each in self.machine.shape.functions if each.address == text)
            assert not (held.model and kernel.is_held(self.machine, held, path.split("/")[1])), "it would never end"
        try:
            self.bus.store(path, f"{text}\n")
        except OSError as error:
            return Result(1, err=error.strerror)
        return ""


@pytest.fixture
def make(host, monkeypatch):
    def build(*functions, joined=False):
        rig = Rig(host, list(functions), joined)
        monkeypatch.setattr(node, "KubeClient", lambda *_, **__: rig.api)
        return rig

    monkeypatch.setattr(os, "mknod", lambda path, *_: path.touch())
    monkeypatch.setattr(install, "observe", lambda *_: None)
    monkeypatch.setattr(steps, "RELEASE_SECONDS", 0)
    monkeypatch.setattr(drain.time, "sleep", lambda _: None)
    return build


@pytest.fixture
def pair(make):
    """V3's machine, as a node: two cards of one kind, the second with an audio function."""
    audio = function("0000:61:00.1", "10de:10fa", "040300", 15, driver="snd_hda_intel")
    return make(function("0000:21:00.0"), function("0000:61:00.0", group=15), audio, joined=True)

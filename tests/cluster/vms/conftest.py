"""A real API server, scheduler, hub and worker, and KubeVirt's stand-in. A thread plays the nodes. No guest boots."""

import itertools
import os
import threading
from contextlib import ExitStack, suppress

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import objects
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.record import Vm
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import dig, is_terminating, name_of
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES, PODS, collection, path_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import vms

from lab import made_up
from lab.control_plane import USUAL_CONTROLLERS, ControlPlane
from lab.made_up import GPU
from lab.plane_hub import OPERATOR, PlaneHub
from lab.vms.plane import NODE_LABELS, NODE_RESOURCES, PlaneKubeVirt
from tests.cluster.jobs import conftest as jobs
from tests.cluster.jobs.conftest import eventually
from tests.unit.cluster.vms.conftest import KEY

_numbers = itertools.count()


class Member(jobs.Member):
    GROUP = "vm"

    def create(self, hours=1, **options):
        return vms.create(self.session, self.pool, f"vm{next(_numbers)}", {"ssh_keys": KEY, **options}, hours)["vm"]

    def now(self, vm):
        return vms.read(self.session, vm["pool"], vm["name"])

    def once(self, vm, state, said=""):
        def holds():
            now = self.now(vm)
            is_there = now["state"] == state and said in now["message"]
            assert is_there or now["state"] != "stopped", now["message"]
            return is_there and now

        return eventually(holds)


class Site(jobs.Site):
    """One node, whose second card may change its mode. Ada is in `alpha`, with two cards, and Cy in `beta`."""

    def __init__(self, plane, hub, kubevirt, stack):
        self.plane, self.hub, self.kubevirt, self.stack = plane, hub, kubevirt, stack
        self.api, self.ctx, self.workers = hub.store.api, Context(hub.store.api, OPERATOR), {}
        self.modes, self.asked, self.disk_failure = ["nvidia", "nvidia?"], [], None
        plane.rediscover()
        self.start_worker("first")
        hub.register("gpu-a")
        made_up.create(self.api, self._node())
        for pool in ("alpha", "beta"):
            pools.put(self.ctx, pool, {GPU: 2})
        self.ada, self.cy = Member(self, "ada", "alpha"), Member(self, "cy", "beta")
        stopped = threading.Event()
        thread = threading.Thread(target=self._play, args=(stopped,), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopped.set)

    def claims(self, pool="alpha"):
        return list(self.api.by_name(objects.claims(pool)))

    def switch(self, *modes):
        self.modes = list(modes)
        made = self._node()
        self.api.patch(f"{NODES}/gpu-a/status", {"status": made["status"]})
        self.api.patch(f"{NODES}/gpu-a", {"metadata": {"annotations": made["metadata"]["annotations"]}})

    def clear(self):
        self.disk_failure = None
        for vm in vms.listing(self.ctx):
            vms.delete(self.ctx, vm["pool"], vm["name"])
        eventually(lambda: not (self.api.list(Vm.collection()) or self.api.list(PODS)))

    def _node(self):
        made = made_up.with_modes(made_up.node("gpu-a", NODE_RESOURCES, cards=[{}, {}]), self.modes)
        made["metadata"]["labels"] |= NODE_LABELS
        return made

    def _play(self, stopped):
        while not stopped.wait(0.15):
            with suppress(ApiError):
                if request := mode_requests.pending(self.api.read(NODES, "gpu-a")):
                    self.asked.append((request.mode, request.addresses))
                    self.switch("nvidia", f"{request.mode}?")
                    mode_requests.reply(self.api, "gpu-a", request)
                for claim in self.api.list(collection("v1", "PersistentVolumeClaim")):
                    self._provision(claim)
                for pod in self.api.list(PODS, fieldSelector="spec.nodeName=gpu-a"):
                    self._run(pod)

    def _provision(self, claim):
        name = f"pv-{claim['metadata']['uid']}"
        if not self.api.get("/api/v1/persistentvolumes", name):
            spec = {"capacity": claim["spec"]["resources"]["requests"], "accessModes": ["ReadWriteOnce"]}
            spec |= {"hostPath": {"path": "/nowhere"}, "claimRef": {"namespace": claim["metadata"]["namespace"]}}
            spec["claimRef"] |= {"name": name_of(claim), "uid": claim["metadata"]["uid"]}
            self.api.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})

    def _run(self, pod):
        if is_terminating(pod):
            self.api.delete(path_of(pod), options={"gracePeriodSeconds": 0})
        elif dig(pod, "status", "phase") == "Pending" and objects.is_launcher(pod):
            running = {"name": "compute", "image": "launcher", "state": {"running": {}}}
            self.api.patch(f"{path_of(pod)}/status", {"status": {"phase": "Running", "containerStatuses": [running]}})
        elif dig(pod, "status", "phase") == "Pending" and objects.owner(pod):
            code, message = self.disk_failure or (0, "")
            ended = {
                "name": "disk",
                "image": "launcher",
                "state": {"terminated": {"exitCode": code, "message": message}},
            }
            status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [ended]}
            self.api.patch(f"{path_of(pod)}/status", {"status": status})


@pytest.fixture(scope="package")
def shared_site(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("the lab's cache, which holds Kubernetes, needs root")
    controllers = (*USUAL_CONTROLLERS, "persistentvolume-binder", "pvc-protection")
    with ExitStack() as stack:
        plane = stack.enter_context(
            ControlPlane(tmp_path_factory.mktemp("plane"), controllers=controllers, scheduler=True)
        )
        kubevirt = stack.enter_context(PlaneKubeVirt(plane))
        yield Site(plane, stack.enter_context(PlaneHub(plane)), kubevirt, stack)


@pytest.fixture
def site(shared_site):
    yield shared_site
    shared_site.clear()


@pytest.fixture
def ada(site):
    return site.ada

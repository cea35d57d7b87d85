"""The hub as a process on a real control plane, with its own ServiceAccount, and Nodes that the tests write."""

import json
import os
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import asdict

import httpx2
import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration, timestamp
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import roster
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.setup.install import Setup
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.products import gpu_named, profiles_of
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store, retrying
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import parse_key
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users

from lab.system import wait_until

ROOT = Principal("admin", "root")
A100, RTX = "NVIDIA A100-SXM4-40GB", "NVIDIA GeForce RTX 4090"
CLUSTER = {"version": "v1.36.5+k3s1", "ca_hash": "a" * 64}


class Fleet:
    """Writes what kubelets and guardians would."""

    def __init__(self, plane):
        self.store, self.rest, self.count = Store(KubeClient(plane.kubeconfig)), KubeClient(plane.kubeconfig, 120), 0

    def card(self, index, name=RTX, **fields):
        known = gpu_named(index, name) if name == A100 else None
        profiles = [asdict(profile) for profile in profiles_of(known)] if known else []
        self.count += 1
        return {
            "address": f"0000:{0x41 + index:02x}:00.0",
            "uuid": f"GPU-{self.count * 2654435761 % 2**32:08x}-7d1e-4c52-9b0a-3f6e2d8c41a7",
            "name": name,
            "state": "lent" if fields.get("pods") else "free",
            "reason": "",
            "pods": [],
            "index": index,
            "pci_id": known.pci_id if known else "10de:2684",
            "memory_mib": 40960 if known else 24564,
            "resource": "nvidia.com/gpu",
            "mig_capable": bool(known),
            "profiles": profiles,
            **fields,
        }

    def mig_card(self, index, *placed):
        """Each of `placed` is a profile, its start, its size, and its pods."""
        instances = [
            {"uuid": f"MIG-{index}-{at}", "profile": name, "start": at, "size": size, "pods": pods}
            | {"resource": f"nvidia.com/mig-{name}"}
            for name, at, size, *pods in placed
        ]
        pods = [pod for instance in instances for pod in instance["pods"]]
        return self.card(index, A100, resource=None, mig_enabled=True, instances=instances, pods=pods)

    def register(self, name, owner="root", **fields):
        self.store.save(Registration(name=name, owner=owner, lent=owner != "root", **fields))
        retrying(lambda: roster.synchronise(self.store))

    def add(self, name, cards, ready=True, labels=None, **registered):
        self.register(name, **registered)
        own = {"nvidia.com/gpu.product": cards[0]["name"].replace(" ", "-"), "nvidia.com/gpu.count": str(len(cards))}
        own |= {"nvidia.com/cuda.driver-version.full": "550.163.01"}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": own | (labels or {})}}
        wait_until(lambda: self._admitted(node), 120, f"admission to know of {name}")
        self.rest.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})
        self.report(name, cards, ready)
        for card in cards:
            for device in card.get("instances") or [card]:
                for pod in device["pods"]:
                    self.run(name, pod.partition("/")[2], device["resource"])

    def report(self, name, cards, ready=True):
        capacity, allocatable = {"pods": 110}, {"pods": 110}
        for card in cards:
            for device in card.get("instances") or [card]:
                resource, replicas = device["resource"], device.get("replicas", 1)
                capacity[resource] = capacity.get(resource, 0) + replicas
                allocatable[resource] = allocatable.get(resource, 0) + replicas * (card["state"] in ("free", "lent"))
        condition = {"type": "Ready", "status": "True" if ready else "Unknown", "lastHeartbeatTime": timestamp()}
        address = {"type": "InternalIP", "address": f"192.0.2.{sum(name.encode()) % 200 + 10}"}
        status = {"capacity": capacity, "allocatable": allocatable, "conditions": [condition], "addresses": [address]}
        metadata = {"annotations": {"gpufleet.io/cards": json.dumps({"version": 1, "cards": cards})}}
        self.rest.request("PATCH", f"/api/v1/nodes/{name}/status", {"metadata": metadata, "status": status})

    def run(self, node, name, resource="nvidia.com/gpu"):
        container = {"name": "job", "image": "job", "resources": {"limits": {resource: 1}}}
        pod = {"metadata": {"name": name}, "spec": {"nodeName": node, "containers": [container]}}
        self.rest.request("POST", "/api/v1/namespaces/default/pods", pod)
        self.rest.request("PATCH", f"/api/v1/namespaces/default/pods/{name}/status", {"status": {"phase": "Running"}})

    def node(self, name):
        return next((each for each in self.rest.request("GET", "/api/v1/nodes")["items"] if _named(each, name)), None)

    def _admitted(self, node):
        try:
            return bool(self.rest.request("POST", "/api/v1/nodes", node))
        except ApiRefused as error:
            if "regist" not in error.message:
                raise
        return False


def _named(found, name):
    return found["metadata"]["name"] == name


class Hub:
    def __init__(self, plane, store, stack):
        self.plane, self.store, self.stack = plane, store, stack
        self.port = self.reserve_port()
        self.url = f"https://127.0.0.1:{self.port}"
        setup = Setup(store, ROOT)
        settings = Settings(True, self.port, [f"127.0.0.1:{self.port}"], "", "", False, 15, {}, 120)
        setup.want(settings, {**CLUSTER, "url": plane.url}, {})
        setup.apply(120)
        self.kubeconfig = plane.folder / "hub.kubeconfig"
        self.kubeconfig.write_text(setup.kubeconfig())
        self.trust = ssl.create_default_context(cadata=setup.identity.ca_certificate)
        for name, role in (("root", "admin"), ("ann", "owner"), ("bob", "owner")):
            users.add(Context(store.api, ROOT), name, role)

    def reserve_port(self):
        """It stays bound without listening, so that nothing else takes it."""
        holder = self.stack.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return holder.getsockname()[1]

    @contextmanager
    def program(self, module, *arguments):
        with subprocess.Popen([sys.executable, "-m", module, *arguments], stdin=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def serving(self, port):
        url = f"https://127.0.0.1:{port}"
        with self.program(
            "gpufleet.hub", f"--kubeconfig={self.kubeconfig}", f"--port={port}", "--address=127.0.0.1"
        ) as hub:

            def answers():
                assert hub.poll() is None
                try:
                    return self.client(url).get("/healthz").is_success
                except httpx2.TransportError:
                    return False

            wait_until(answers, 180, "the hub to answer")
            yield url

    def key(self, user):
        return parse_key(users.add_key(Context(self.store.api, ROOT), user)["key"])

    def client(self, url=None):
        made = httpx2.Client(
            base_url=url or self.url, verify=self.trust, trust_env=False, timeout=120, headers={"Accept": "text/html"}
        )
        return self.stack.enter_context(made)

    def command(self, *arguments, **variables):
        plain = {name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH", "LANG")}
        variables = {**plain, "XDG_CONFIG_HOME": str(self.plane.folder / "config"), **variables}
        argv = [sys.executable, "-m", "gpufleet", *arguments]
        return subprocess.run(argv, env=variables, capture_output=True, text=True, input="", timeout=180)


@pytest.fixture(scope="module")
def fleet(plane):
    return Fleet(plane)


@pytest.fixture(scope="module")
def hub(plane, fleet):
    """Ann lends `ws-ann`, and Bob has nothing. Tests that change a node add their own."""
    with ExitStack() as stack:
        made = Hub(plane, fleet.store, stack)
        card, mig = fleet.card, fleet.mig_card
        cut = [("3g.20gb", 4, 4, "default/train-0"), ("2g.10gb", 0, 2), ("1g.5gb", 2, 1, "default/notebook")]
        a100s = [mig(0, *cut), mig(1, *[("1g.5gb", at, 1) for at in range(7)]), card(2, A100, pods=["default/llm"])]
        fleet.add("dgx-2", a100s, remote_admin=True, host_key="ssh-ed25519 AAAA")
        fleet.add("dgx-10", [card(index, A100) for index in range(8)], ready=False)
        fleet.add("render", [card(0, replicas=10, pods=[f"default/frame-{n}" for n in range(4)])])
        busy = card(1, state="busy", reason="its owner is using it")
        fleet.add("ws-ann", [card(0, pods=["default/fold"]), busy], owner="ann")
        stack.enter_context(made.serving(made.port))
        yield made

"""The node with three A100s, and a namespace for one test's pods on it."""

import json

from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import card_states

GPU = "nvidia.com/gpu"


class Trio:
    def __init__(self, cluster, namespace):
        self.cluster, self.name, self.namespace = cluster, cluster.trio, namespace
        self.kubectl("create", "namespace", namespace, check=False)
        self.until(lambda: self.get("serviceaccount", "default") and self.is_whole())
        self.uuids = [card["uuid"] for card in self.cards()]

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("-n", self.namespace, *args, **options).stdout

    def run(self, command):
        return self.cluster.lab.run(self.name, command).stdout

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "-o", "json", check=False) or "{}")

    def until(self, condition):
        assert wait_until(condition, 240, 0.3), self.run("journalctl -u gpufleet-guardian -n 40")

    def node(self):
        return self.get("node", self.name)

    def cards(self):
        return card_states.read(self.node()) or []

    def offered(self):
        counts = self.node().get("status", {}).get("allocatable", {})
        return {name: int(n) for name, n in counts.items() if name.startswith(("nvidia.", "reserved.")) and n != "0"}

    def is_whole(self):
        return self.offered() == {GPU: 3} and [card["state"] for card in self.cards()] == ["free"] * 3

    def pods(self, *selector):
        return {pod["metadata"]["name"]: pod for pod in self.get("pods", *selector).get("items", [])}

    def running(self, *selector):
        pods = self.pods(*selector).items()
        return {
            n for n, pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        }

    def events(self):
        return self.get("events")["items"]

    def template(self, name, script, resource=GPU, grace=1, **labels):
        """Its /notes is the same folder in every pod of the test."""
        container = {
            "name": "main",
            "image": "localhost/busybox:lab",
            "command": ["sh", "-c", script],
            "resources": {"limits": {resource: 1}},
            "volumeMounts": [{"name": "notes", "mountPath": "/notes"}],
        }
        spec = {
            "nodeSelector": {"kubernetes.io/hostname": self.name},
            "terminationGracePeriodSeconds": grace,
            "containers": [container],
            "volumes": [{"name": "notes", "hostPath": {"path": f"/run/{self.namespace}", "type": "DirectoryOrCreate"}}],
        }
        return {"metadata": {"name": name, "labels": labels}, "spec": spec}

    def create(self, kind, version="v1", **manifest):
        self.kubectl("create", "-f", "-", input=json.dumps({"apiVersion": version, "kind": kind, **manifest}))

    def output(self, name):
        self.until(lambda: self.kubectl("logs", name, check=False).endswith("\n"))
        return self.kubectl("logs", name)

    def clear(self):
        self.kubectl("delete", "deployments,pods,events", "--all", "--grace-period=1")
        self.until(lambda: not self.pods())
        self.run(f"rm -rf /run/{self.namespace}")

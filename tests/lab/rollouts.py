"""A cluster to upgrade, and a watch on how many of its nodes are out."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from lab import pods
from lab.control import Lab
from lab.playbook import run_playbook
from lab.system import wait_until

OLD_K3S, NEW_K3S, NEWEST_K3S = "v1.35.3+k3s1", "v1.36.4+k3s1", "v1.36.5+k3s1"
OLD_DRIVER, PATCHED_DRIVER, NEW_DRIVER = "595.45.04", "595.58.03", "620.70.01"
GPU, HOLD = "nvidia.com/gpu", "hold.gpufleet.io/"
PROBE = {"upgrade_probe_image": pods.IMAGE}


class Site:
    def __init__(self, prefix, count, variables=None, servers=1):
        self.lab, self.variables = Lab(), variables or {}
        self.hub, self.nodes = f"{prefix}hub", [f"{prefix}{number + 1}" for number in range(count)]
        self.servers = [self.hub, *(f"{self.hub}{number}" for number in range(2, servers + 1))]
        self.hosts = [*self.servers, *self.nodes]

    @contextmanager
    def running(self, k3s):
        """With LAB_KEEP the hosts stay up afterwards. With LAB_KEEP=asis they are taken as they are."""
        keep = os.environ.get("LAB_KEEP")
        try:
            if keep != "asis":
                self.lab.down(self.hosts)
                self.lab.up([f"{host}={'server' if host in self.servers else 'trio'}" for host in self.hosts])
                self.play("site", gpufleet_k3s_version=k3s, nvidia_driver_version=OLD_DRIVER)
            yield self
        finally:
            if not keep:
                self.lab.down(self.hosts)

    def play(self, playbook, *args, ok=True, **variables):
        chosen = self.variables | PROBE | variables
        run = run_playbook(playbook, self.lab.inventory(self.hosts), "--forks=8", *args, extra_vars=chosen)
        assert (run.code == 0) == ok, run.output
        return run

    def upgrade(self, *args, hosts=None, code=0):
        """`gpufleet fleet upgrade`. Returns each node's row."""
        inventory, program = self.lab.inventory(hosts or self.hosts), Path(sys.executable).with_name("gpufleet")
        argv = [program, "fleet", "upgrade", "-i", inventory, "-e", f"upgrade_probe_image={pods.IMAGE}", "-o", "json"]
        done = subprocess.run([*argv, "--yes", *args], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return {row["node"]: row for row in json.loads(done.stdout)["rollout"]["nodes"]}

    def kubectl(self, *args, **options):
        return self.lab.kubectl(*args, host=self.hub, **options).stdout

    def holds(self):
        items = json.loads(self.kubectl("get", "nodes", "-o", "json"))["items"]
        return {node["metadata"]["name"]: holders(node) for node in items if node["spec"].get("unschedulable")}

    def driver(self, node):
        """The loaded module's version, which the libraries must match for nvidia-smi to succeed."""
        return self.lab.run(node, "nvidia-smi -L >/dev/null && cat /sys/module/nvidia/version").stdout.strip()

    def k3s(self, host):
        return self.lab.run(host, "k3s --version").stdout.split()[2]

    def deploy(self, replicas):
        labels = {"app": "trainer"}
        spec = pods.spec("trap exit TERM; nvidia-smi -L || exit; sleep 86400 & wait", gpus=1)
        spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
        spec["topologySpreadConstraints"] = [{**spread, "labelSelector": {"matchLabels": labels}}]
        template = {"metadata": {"labels": labels}, "spec": spec}
        body = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "trainer"}, "spec": body}
        self.kubectl("apply", "-f", "-", input=json.dumps(deployment))
        self.await_work(replicas)

    def await_work(self, replicas):
        ask = ("get", "deployment", "trainer", "-o", "jsonpath={.status.readyReplicas}")
        wait_until(lambda: self.kubectl(*ask) == str(replicas), 240, "the Deployment's pods")

    @contextmanager
    def watching(self):
        """Yields a list of which nodes were out, with an entry for each change to any Node."""
        history, out, ended, processes = [], set(), threading.Event(), []
        command = [*self.lab.kubectl_command(self.hub), "get", "--raw", "/api/v1/nodes?watch=true&resourceVersion=0"]

        def follow():
            # The server's own upgrade ends a watch. Nothing changes while it is down.
            while not ended.is_set():
                with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                    processes.append(process)
                    for line in (line for line in process.stdout if line.endswith(b"\n")):
                        if (node := json.loads(line)["object"])["kind"] == "Node":
                            (out.add if self._is_out(node) else out.discard)(node["metadata"]["name"])
                            history.append(frozenset(out))
                ended.wait(1)

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        wait_until(lambda: len(history) >= len(self.hosts), 60, "the watch")
        try:
            yield history
        finally:
            ended.set()
            processes[-1].terminate()
            thread.join(30)

    def _is_out(self, node):
        """Held by the rollout, not Ready, or short of cards, whether or not anyone meant that."""
        ready = any(each["type"] == "Ready" and each["status"] == "True" for each in node["status"]["conditions"])
        short = node["metadata"]["name"] in self.nodes and node["status"]["allocatable"].get(GPU) != "3"
        return "upgrade" in holders(node) or not ready or short


def holders(node):
    return [key.removeprefix(HOLD) for key in node["metadata"].get("annotations", {}) if key.startswith(HOLD)]

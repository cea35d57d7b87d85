"""Re-provisioning, from the playbook through the worker and the tunnel to the node."""

import json

from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import CONFIG

from lab import pods
from lab.system import wait_until


def test_a_node_is_drained_and_restored_and_its_owners_pause_stays(cluster, play):
    lab, node = cluster.lab, cluster.node

    def gpufleet(command):
        return json.loads(lab.run(cluster.hub, f"gpufleet {command} -o json").stdout)

    def phase():
        return cluster.kubectl("get", "pod", "reprovisioned", "--ignore-not-found", "-ojsonpath={.status.phase}").stdout

    spec = pods.spec("trap exit TERM; while sleep 1; do :; done", gpus=1, node=node)
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "reprovisioned"}, "spec": spec}
    files = f"cat {CONFIG} /etc/rancher/k3s/config.yaml /var/lib/gpufleet/manifest.json"
    before = lab.run(node, files).stdout
    try:
        cluster.kubectl("create", "-f", "-", input=json.dumps(pod))
        wait_until(lambda: phase() == "Running", 180, "the pod to run")
        lab.run(node, f"gpufleet node pause && cp {CONFIG} /run/guardian.before && echo damaged >{CONFIG}")

        play("reprovision", cluster.hosts, "--limit", node)

        operation = gpufleet(f"operation list --node {node}")[0]
        assert operation["state"] == "succeeded"
        log = "\n".join(operation["log"])
        assert log.index("Evicted default/reprovisioned") < log.index(f"write {CONFIG}")
        assert log.count(" write ") == 1, log
        assert phase() == ""
        assert lab.run(node, files).stdout == before
        status = gpufleet(f"node status {node}")
        assert [hold["holder"] for hold in status["holds"]] == ["owner"]
        assert status["cards"]["allocatable"] == status["cards"]["count"] > 0
    finally:
        cluster.kubectl("delete", "pod", "reprovisioned", "--ignore-not-found")
        lab.run(node, f"mv /run/guardian.before {CONFIG}; gpufleet node resume", check=False)
        for holder in ("reprovision", "reprovision-failed"):
            lab.run(cluster.hub, f"gpufleet node resume {node} --hold {holder}", check=False)

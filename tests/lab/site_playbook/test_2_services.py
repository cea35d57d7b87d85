"""What k3s brings along for pods: names and volumes."""

import json

from lab import pods
from lab.system import wait_until

STORAGE = "/var/lib/rancher/k3s/storage"


def test_a_pod_resolves_services_and_nodes_and_nothing_outside(site, lab):
    lab.kubectl("rollout", "status", "deployment/coredns", "-n", "kube-system", "--timeout=120s")
    # CoreDNS learns of a new node only when kubelet next refreshes its files, so this asks for the first one.
    script = """until nslookup -type=a kubernetes.default.svc.cluster.local; do sleep 1; done
        nc -w 10 kubernetes.default 443 </dev/null && echo reached
        nslookup -type=a hub.; nslookup -type=a example.org. || echo unknown"""
    lines = pods.run(lab, "names", pods.spec(script, node="a100")).splitlines()
    assert {"Address: 10.43.0.1", "reached", f"Address: {lab.host('hub').address}", "unknown"} <= set(lines)


def test_a_claim_gets_a_folder_on_its_pods_node_until_it_is_deleted(site, lab):
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "kept"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
    }
    lab.kubectl("create", "-f", "-", input=json.dumps(claim))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "kept"}}]
    spec = pods.spec("echo results > /data/file", node="a100", volumes=volumes)
    spec["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    try:
        pods.run(lab, "writer", spec)
        assert lab.run("a100", f"cat {STORAGE}/pvc-*_default_kept/file").stdout == "results\n"
    finally:
        lab.kubectl("delete", "pvc", "kept", "--wait=false")
    wait_until(lambda: not lab.kubectl("get", "pv", "-o", "name").stdout, 120, "the volume to be deleted")
    assert lab.run("a100", f"ls {STORAGE}").stdout == ""

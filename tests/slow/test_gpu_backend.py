"""A node goes to the GPU Operator and back. The test writes what Helm and the operator would."""

import json
from concurrent.futures import ThreadPoolExecutor

from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import CONTAINERD_CONFIG

from lab.system import wait_until
from tests.lab.conftest import lab, play  # noqa: F401
from tests.lab.lending.conftest import cluster  # noqa: F401

OPERATOR = {"gpufleet_gpu_backend": "operator"}
SECTIONS = "daemonsets dcgm dcgmExporter driver gfd nodeStatusExporter operator toolkit"


def test_a_node_goes_to_the_operator_and_back(upstream, cluster, play):  # noqa: F811
    node, kubectl = cluster.node, cluster.kubectl

    def site(variables=None, ok=True):
        return play("site", cluster.hosts, "--limit", node, extra_vars=variables, ok=ok)

    def state():
        guardian = cluster.lab.run(node, "systemctl is-active gpufleet-guardian", check=False).stdout.strip()
        shimmed = "/opt/gpufleet/bin/" in cluster.lab.run(node, f"cat {CONTAINERD_CONFIG}").stdout
        metadata = json.loads(kubectl("get", "node", node, "-ojson").stdout)["metadata"]
        label = metadata["labels"].get("gpufleet.io/gpu-operator")
        return guardian, shimmed, "gpufleet.io/cards" in metadata["annotations"], label

    def values():
        path = "-ojsonpath={.spec.valuesContent}"
        return kubectl("get", "helmchart", "-nkube-system", "gpu-operator", "--ignore-not-found", path).stdout

    def write_policy(home, plugin):
        metadata = {"name": "cluster-policy", "annotations": {"meta.helm.sh/release-namespace": home}}
        spec = {**{name: {} for name in SECTIONS.split()}, "devicePlugin": plugin}
        policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": metadata, "spec": spec}
        kubectl("create", "-f", "-", input=json.dumps(policy))

    def write_status(kind, name, status):
        kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))

    for name in ("k3s-helmchart-crd.yaml", "gpu-operator-clusterpolicy-crd.yaml"):
        kubectl("apply", "--server-side", "-f", "-", input=(upstream / name).read_text())
    kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")

    write_policy("theirs", {})
    assert "gpufleet did not install" in site(OPERATOR, ok=False).output
    assert state() == ("active", True, True, None)
    kubectl("delete", "clusterpolicy", "cluster-policy")

    with ThreadPoolExecutor() as pool:
        running = pool.submit(site, OPERATOR)
        wait_until(lambda: running.done() or values(), 900, "the chart")
        assert not running.done(), running.result().output
        write_policy("gpu-operator", {"env": json.loads(values())["devicePlugin"]["env"]})
        write_status("clusterpolicy", "cluster-policy", {"state": "ready"})
        write_status("node", node, {"capacity": {"nvidia.com/gpu.shared": "4"}})
        running.result()
    assert state() == ("inactive", False, False, "true")
    assert site(OPERATOR).recap[node]["changed"] == 0

    site()
    assert state() == ("active", True, True, None)
    assert not values()
    kubectl("delete", "clusterpolicy", "cluster-policy")
    write_status("node", node, {field: {"nvidia.com/gpu.shared": None} for field in ("capacity", "allocatable")})

"""Where the real scheduler puts what the GPU Operator's chart makes from our values. No admission of ours is stored."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.gpu_operator import chart
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import (
    condition,
)
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import LENT_LABEL, OPERATOR_LABEL, SERVER_LABEL

from lab.control_plane import USUAL_CONTROLLERS
from lab.guest.gpu_operator import release
from lab.system import wait_until

PODS = f"/api/v1/namespaces/{chart.NAMESPACE}/pods"


@pytest.fixture(scope="module")
def plane_options():
    return {"controllers": (*USUAL_CONTROLLERS, "deployment", "replicaset", "daemonset", "job"), "scheduler": True}


def add_node(api, name, labels):
    metadata = {"name": name, "labels": {"kubernetes.io/os": "linux", **labels}}
    api.request("POST", "/api/v1/nodes", {"metadata": metadata, "status": {"allocatable": {"pods": "50"}}})
    api.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})


def test_the_charts_hooks_and_deployments_wait_for_a_server_while_only_a_lent_node_is_schedulable(plane):
    api = KubeClient(plane.kubeconfig, 60)
    made = release.objects(chart.helm_chart(api, chart.REPOSITORY, chart.VERSION, {}, []))
    own = [each for each in made if each["metadata"].get("namespace") == chart.NAMESPACE]
    movable = {each["metadata"]["name"] for each in own if each["kind"] in ("Job", "Deployment")}
    assert len(movable) == 6

    def judged():
        pods = [pod for pod in api.list_if_served(PODS) if condition(pod, "PodScheduled")]
        return {pod["metadata"]["labels"]["app"]: pod["spec"].get("nodeName") for pod in pods}

    add_node(api, "lent", {LENT_LABEL: "true"})
    plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": chart.NAMESPACE}}, *made)
    wait_until(lambda: movable <= judged().keys(), 240, "the scheduler to judge each pod")
    assert judged() == dict.fromkeys(movable)

    add_node(api, "chosen", {OPERATOR_LABEL: "true", **release.node_labels()})
    add_node(api, "server", {SERVER_LABEL: "true"})
    operands = {
        each["metadata"]["name"] for each in own if each["kind"] == "DaemonSet" and "mps" not in json.dumps(each)
    }
    wanted = dict.fromkeys(movable, "server") | dict.fromkeys(operands, "chosen")
    wait_until(lambda: judged() == wanted, 240, "each pod to find its node")

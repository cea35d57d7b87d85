"""Kubeconfigs that log in through a program, as those of EKS, GKE and OIDC do, against the real API server."""

import json
import queue
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import clusters, kubeconfigs
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import Forbidden, Unauthorized
from ansible_collections.gpufleet.core.plugins.module_utils.kube.kubeconfig import with_one_context
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import config_map, name_of
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES, collection
from ansible_collections.gpufleet.core.plugins.module_utils.kube.watch import Informer

from lab.plane_hub import PlaneHub
from lab.playbook import run_playbook

PROGRAM = Path(sys.executable).with_name("gpufleet")
# As kubelogin does, it answers in the version that it is asked in. Each run uses up one line of its tokens.
PLUGIN = f"""#!{sys.executable} -I
import json, os, pathlib, sys
file = pathlib.Path(sys.argv[1])
token, *later = file.read_text().split()
file.write_text(" ".join(later or [token]))
file.with_name("ran").touch()
print(json.dumps(json.loads(os.environ["KUBERNETES_EXEC_INFO"]) | {{"status": {{"token": token}}}}))
"""


@pytest.fixture(scope="module")
def token(plane):
    PlaneHub(plane).register("gpu-1")
    KubeClient(plane.kubeconfig).create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu-1"}})
    plane.kubectl("create", "serviceaccount", "ada")
    plane.kubectl("create", "clusterrolebinding", "ada", "--clusterrole=cluster-admin", "--serviceaccount=default:ada")
    return plane.kubectl("create", "token", "ada").stdout.strip()


@pytest.fixture
def kubeconfig(plane, token, tmp_path):
    (tmp_path / "tokens").write_text(token)
    (tmp_path / "login").write_text(PLUGIN)
    (tmp_path / "login").chmod(0o755)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./login", "args": [str(tmp_path / "tokens")]}
    config = with_one_context("lab", KubeClient(plane.kubeconfig).cluster, {"exec": plugin})
    (tmp_path / "config").write_text(json.dumps(config))
    return tmp_path / "config"


@pytest.mark.parametrize(
    "command",
    [
        "node pause gpu-1",
        "node resume gpu-1",
        "node status gpu-1",
        "node token list",
        "capacity",
        "cluster list",
        "operation list",
        "pool list",
        "reservation list",
        "sharing show",
        "user list",
    ],
)
def test_a_command_logs_in(kubeconfig, command):
    done = subprocess.run([PROGRAM, *command.split(), "--kubeconfig", kubeconfig], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert kubeconfig.with_name("ran").exists()


def test_modules_log_in(kubeconfig, tmp_path):
    calls = {"capacity_info": {}, "node_status_info": {}, "gpu_sharing_info": {}, "user": {"name": "ada"}}
    tasks = [{f"gpufleet.core.{name}": {**options, "kubeconfig": str(kubeconfig)}} for name, options in calls.items()]
    (tmp_path / "play.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    (tmp_path / "hosts").write_text(f"here ansible_connection=local ansible_python_interpreter={sys.executable}\n")
    run = run_playbook(tmp_path / "play.yml", tmp_path / "hosts")
    assert run.code == 0, run.output
    assert [result["changed"] for result in run.results["here"]] == [False, False, False, True]


def test_an_expired_token_is_replaced(kubeconfig, token):
    kubeconfig.with_name("tokens").write_text(f"expired {token}")
    assert list(KubeClient(kubeconfig).by_name(NODES)) == ["gpu-1"]


def test_a_watch_logs_in(kubeconfig):
    api, seen = KubeClient(kubeconfig), queue.SimpleQueue()
    watch = Informer(api, collection("v1", "ConfigMap", "default"), seen.put, name_of, fields="metadata.name=one")
    watch.start()
    assert seen.get(timeout=60) == []
    api.apply(config_map("default", "one", {"text": "a\u2028b"}))
    assert seen.get(timeout=60) == ["one"]
    api.delete(collection("v1", "ConfigMap", "default"), "one")
    assert seen.get(timeout=60) == []
    watch.stop()


def test_a_further_cluster_runs_no_program(plane, kubeconfig):
    with pytest.raises(FleetError, match="through a plugin"):
        clusters.add(KubeClient(plane.kubeconfig), "annex", kubeconfig.read_bytes())
    # Even if such an entry came past that check.
    config = json.loads(kubeconfig.read_text())
    parts = {part: config[f"{part}s"][0][part] for part in ("cluster", "user")}
    parts["user"]["exec"]["command"] = str(kubeconfig.with_name("login"))
    with pytest.raises((Unauthorized, Forbidden)):
        kubeconfigs.connect("annex", parts, 60).list(NODES)
    assert not kubeconfig.with_name("ran").exists()

"""What a server's bare-host code asks of its own cluster, with the real kubectl and API server."""

import shutil

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s import cluster
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.api import connect
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.tunnel import endpoint
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.k3s_layout import (
    ADMIN_KUBECONFIG,
    BINARY,
    KUBELET_KUBECONFIG,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.backup import restoring
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import annotations_of, config_map
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import NODES, SYSTEM_SECRETS, path_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import (
    HUB,
    NAMESPACE,
    ROSTER,
    SERVER_LABEL,
    password_secret,
)


@pytest.fixture
def host(plane, tmp_path):
    class Server(Host):
        def run(self, *argv, **options):
            if argv[0] == BINARY:
                file = self.path(argv[2].removeprefix("--kubeconfig="))
                argv = (plane.kubectl_command()[0], f"--kubeconfig={file}", *argv[3:])
            return Host().run(*argv, **options)

    made = Server(tmp_path)
    made.path(ADMIN_KUBECONFIG).parent.mkdir(parents=True)
    made.path("/run").mkdir()
    shutil.copy(plane.kubeconfig, made.path(ADMIN_KUBECONFIG))
    connect(made).apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    return made


def test_a_credential_that_k3s_has_not_written_yet_is_an_outage(host):
    with pytest.raises(ApiUnreachable, match="kubelet"):
        connect(host, KUBELET_KUBECONFIG)


def test_a_restore_is_marked_only_where_there_is_a_hub(host):
    cluster.mark_restored(host)
    assert cluster.describe_hub(host) == {}
    hub = connect(host).create(config_map(NAMESPACE, HUB))
    cluster.mark_restored(host)
    assert annotations_of(connect(host).read(path_of(hub)))


def test_a_deployment_is_kept_on_the_servers(host, plane):
    plane.kubectl("create", "deployment", "coredns", "--image=coredns", "--namespace=kube-system")
    assert cluster.roaming(host, ["coredns"]) == ["coredns"]
    cluster.pin_to_servers(host, ["coredns"], 60)
    assert cluster.roaming(host, ["coredns"]) == []


def test_the_first_servers_tunnel_keys_stand(host):
    assert endpoint.public_keys(host) == {}
    assert endpoint._create_keys(host) == endpoint._create_keys(host)


def test_a_restored_server_is_let_in_and_the_lost_ones_are_dropped(host):
    api = connect(host)
    roster = api.create(config_map(NAMESPACE, ROSTER))
    for name in ("kept", "lost"):
        api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {SERVER_LABEL: "true"}}})
    metadata = {"name": password_secret("lost"), "namespace": "kube-system"}
    api.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
    restoring._admit(host, "new", ["kept"])
    assert (list(api.by_name(NODES)), api.get(SYSTEM_SECRETS, metadata["name"])) == (["kept"], None)
    assert api.read(path_of(roster))["data"] == {"new": ""}

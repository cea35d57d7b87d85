"""A kubelet that starts admits its pods anew, and ends those that ask for more than its Node then offers."""

import json

from tests.lab.isolation.tenants import eventually


def test_a_pools_pods_outlast_a_restart_of_k3s_and_so_do_their_bounds(tenants):
    def containers():
        listed = json.loads(tenants.cluster.kubectl("get", "pods", "-n", "red", "-ojson").stdout)["items"]
        return {pod["metadata"]["name"]: pod["status"]["containerStatuses"][0]["containerID"] for pod in listed}

    tenants.await_all()
    before = containers()
    assert "spare.gpufleet.io/" in json.dumps(tenants.pods["on-server"]["spec"])
    tenants.lab.run(tenants.cluster.hub, "systemctl restart k3s")
    tenants.lab.run(tenants.cluster.node, "systemctl restart k3s-agent")
    for pod in before:
        eventually(lambda pod=pod: tenants.run(pod, "true", check=False).returncode == 0)
    targets = [tenants.web("on-server"), tenants.web("other-pool"), (tenants.server, 22)]
    eventually(lambda: tenants.reached("on-lent", targets) == {tenants.web("on-server")})
    tenants.await_all()
    assert containers() == before

"""`site` with --check, --diff and --limit, where it concerns the cluster's objects."""

import pytest

from tests.lab.clusters import Cluster
from tests.lab.conftest import lab, play  # noqa: F401

NO_USER = "could not register: There is no user bob"


@pytest.fixture(scope="module")
def cluster(lab):  # noqa: F811
    made = Cluster(lab, "f")
    lab.down(made.hosts)
    lab.up([f"{made.hub}=server", f"{made.node}=pascal"])
    yield made
    lab.down(made.hosts)


def test_check_fails_for_an_owner_who_is_no_user_before_and_after_the_install(cluster, play):  # noqa: F811
    bob = {"gpufleet_owner": "bob"}
    assert NO_USER in play("site", cluster.hosts, "--check", extra_vars=bob, ok=False).output
    checked = play("site", cluster.hosts, "--check", "--diff", extra_vars={"gpufleet_owner": "admin"})
    assert f"* make a registration token for {cluster.node}" in checked.output
    play("site", cluster.hosts)
    assert NO_USER in play("site", cluster.hosts, "--check", extra_vars=bob, ok=False).output


def test_a_limit_makes_the_pool_says_so_and_leaves_another_nodes_reservation(cluster, play):  # noqa: F811
    wanted = {
        "gpu_sharing_pools": [{"name": "nlp", "quota": {"nvidia.com/gpu": 1}}],
        "gpu_sharing_reservations": [{"name": "One", "gpus": [f"{cluster.node}:0"], "namespaces": ["nlp"]}],
    }
    shown = play("site", cluster.hosts, "--limit", cluster.hub, extra_vars=wanted).output
    assert "Create the pool nlp" in shown and f"left for a run that includes {cluster.node}" in shown
    assert cluster.kubectl("get", "gpureservations", "-o", "name").stdout == ""
    assert "after: GpuReservation one" in play("site", cluster.hosts, "--check", "--diff", extra_vars=wanted).output

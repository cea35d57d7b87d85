import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Refused
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.holds import node_drain
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused, ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import drain, holds

BUDGET = ApiRefused(429, {"details": {"causes": [{"message": "The disruption budget store needs 1 healthy pods"}]}})


def empty(api, seconds=30):
    drain.wait_until_empty(lambda: drain.evict(api, "gpu-1"), seconds)


def module(api, check_mode=False, **options):
    defaults = {"state": "paused", "holder": "admin", "reason": None, "wait": False, "evict": False, "timeout": 5}
    return node_drain.run(api, {"names": ["gpu-1"], **defaults, **options}, check_mode, api.log)


def guard(api, name, as_long_as=lambda: True):
    def evict(pod):
        if pod["metadata"]["name"] == name and as_long_as():
            raise BUDGET
        api.pods.remove(pod)

    api.on_eviction = evict


def test_what_counts_as_work(api):
    api.pod("agent", ownerReferences=[{"kind": "DaemonSet", "controller": True}])
    api.pod("static", annotations={"kubernetes.io/config.mirror": "x"})
    api.pod("done", phase="Succeeded")
    api.pod("broken", phase="Failed")
    api.pod("elsewhere", node="gpu-2")
    api.pod("train", gpus=2)
    api.pod("pulling", phase="Pending")
    api.pod("virt-launcher-win-x", labels={"kubevirt.io": "virt-launcher"}, annotations={"kubevirt.io/domain": "win"})
    assert [drain.describe(work) for work in drain.list_work(api, "gpu-1")] == [
        "pod jobs/train (running, 2 GPUs)",
        "pod jobs/pulling (starting)",
        "VM jobs/win (running)",
    ]


def test_a_refused_pod_is_retried_after_the_others(api):
    api.pod("store-a")
    other = api.pod("app-b")
    guard(api, "store-a", lambda: other in api.pods)
    empty(api)
    assert [path.split("/")[-2] for path in api.writes] == ["store-a", "app-b", "store-a"]


def test_the_deadline_names_pod_and_budget_and_nothing_is_deleted(api):
    api.pod("store-a")
    guard(api, "store-a")
    with pytest.raises(drain.NotEmpty, match=r"jobs/store-a .*budget store"):
        empty(api)
    assert {method for method, _ in api.requests} == {"GET", "POST"}


def test_a_namesake_on_another_node_is_not_waited_for(api, clock):
    api.pod("db-0")
    api.on_eviction = lambda pod: (api.pods.remove(pod), api.pod("db-0", node="gpu-2"))
    empty(api)
    assert (len(api.writes), clock.now) == (1, 1)


def test_a_namesake_that_appears_after_the_listing_is_not_evicted(api):
    api.pod("app")
    old = api.pod("db-0")
    api.on_eviction = lambda pod: (api.pods.remove(pod), api.pods.remove(old), api.pod("db-0", node="gpu-2"))
    empty(api)
    assert [pod["spec"]["nodeName"] for pod in api.pods] == ["gpu-2"]


def test_a_terminating_pod_is_not_gone(api):
    api.pod("db-0")
    api.on_eviction = lambda pod: pod["metadata"].update(deletionTimestamp="2026-01-01T00:00:00Z")
    with pytest.raises(drain.NotEmpty, match=r"db-0 \(terminating\)"):
        empty(api)
    assert len(api.writes) == 1


def test_eviction_ends_with_the_hold(api):
    api.pod("train")
    holds.place(api, "gpu-1", "admin", "root")
    with pytest.raises(drain.NotHeld):
        drain.evict(api, "gpu-1", "owner")
    assert api.pods


def test_a_wait_rides_out_a_short_outage_but_never_takes_one_for_empty(clock):
    def look(back_at):
        if clock.now < back_at:
            raise ApiUnreachable("down")
        return []

    drain.wait_until_empty(lambda: look(20), None)
    with pytest.raises(ApiUnreachable):
        drain.wait_until_empty(lambda: look(10_000), None)


def test_the_module_plans_what_it_then_does(api):
    api.node("gpu-2")
    api.pod("train")
    runs = [module(api, check, names=["gpu-1", " GPU-2"], evict=True) for check in (True, False) * 2]
    plan = ["place the admin hold on gpu-1", "evict pod jobs/train from gpu-1", "place the admin hold on gpu-2"]
    assert [run["changes"] for run in runs] == [plan, plan, [], []]
    assert runs[0]["diff"] == runs[1]["diff"] != []
    assert module(api, state="resumed")["nodes"]["gpu-1"]["node"]["status"] == "online"


def test_the_module_changes_no_node_if_one_is_unknown(api):
    with pytest.raises(Refused, match="gpu-9"):
        module(api, names=["gpu-1", "gpu-9"])
    assert not api.writes


def test_the_module_fails_only_the_node_that_is_not_empty(api):
    api.node("gpu-2")
    api.pod("train")
    result = module(api, names=["gpu-1", "gpu-2"], wait=True)
    assert result["failed"] and result["changed"]
    assert [outcome.get("failed", False) for outcome in result["nodes"].values()] == [True, False]
    assert api.pods and api.cordoned()


def test_the_modules_diff_spells_out_what_a_node_wrote(api):
    api.node(cordoned=True, annotations={holds.PREFIX + "owner": '{"version": 1, "reason": "\\u001b[2J"}'})
    assert module(api)["diff"][0]["before"] == "owner: \\x1b[2J\n"

"""Whose work a pod is, the meter on a real API server, and usage in the command, the module and the page."""

import csv
import io
import json
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date, timedelta

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.policy import grant, rule
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import retrying
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage import days, meter
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage.attribution import LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage.days import Lender
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError, Forbidden
from ansible_collections.gpufleet.core.plugins.module_utils.kube.kubeconfig import with_one_context
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import dig, labels_of
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import path_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import PERSON_USER
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools, usage
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import account, users
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from gpufleet.client import Client
from gpufleet.worker.metering import Metering
from lab import made_up
from lab.control_plane import CONTROLLERS, USUAL_CONTROLLERS
from lab.made_up import A100, GPU
from lab.plane_hub import OPERATOR, PlaneHub
from lab.system import wait_until
from tests import browsing

PODS = "/api/v1/namespaces/default/pods"
MARKUP = "=1+1<img/src=x/id=injected>"
VM_KINDS = ("VirtualMachine", "VirtualMachineInstance")


@pytest.fixture(scope="module")
def plane_options():
    """As in k3s, each controller has an account of its own."""
    controllers = (*USUAL_CONTROLLERS, "job", "deployment", "replicaset")
    return {"controllers": controllers, "options": {CONTROLLERS: {"use-service-account-credentials": "true"}}}


@pytest.fixture(scope="module")
def hub(plane):
    with PlaneHub(plane) as running:
        yield running


@pytest.fixture(scope="module")
def admin(hub):
    return Context(hub.store.api, OPERATOR)


def eventually(condition):
    def holds():
        with suppress(ApiError):
            return condition()

    wait_until(holds, 120, "the cluster to follow")


def work(kind, name, claimed=None):
    """`claimed` is the user whom its maker names."""
    labels = {"app": name, **({LABEL: claimed} if claimed else {})}
    policy = "Never" if kind.endswith("Job") else "Always"
    template = {"metadata": {"labels": labels}, "spec": {"containers": [made_up.container()], "restartPolicy": policy}}
    selected = ("apps/v1", {"spec": {"selector": {"matchLabels": {"app": name}}, "template": template}})
    version, body = {
        "Pod": ("v1", template),
        "Job": ("batch/v1", {"spec": {"template": template}}),
        "CronJob": ("batch/v1", {"spec": {"schedule": "@yearly", "jobTemplate": {"spec": {"template": template}}}}),
        "VirtualMachine": ("kubevirt.io/v1", {"spec": {"template": {"spec": {}} | (template if claimed else {})}}),
        "VirtualMachineInstance": ("kubevirt.io/v1", template),
    }.get(kind, selected)
    metadata = {**body.get("metadata", {}), "name": name, "namespace": "default"}
    return {"apiVersion": version, "kind": kind, **body, "metadata": metadata}


def user_of(found):
    template = dig(found, "spec", "template") or dig(found, "spec", "jobTemplate", "spec", "template") or found
    return labels_of(template).get(LABEL)


@pytest.fixture(scope="module")
def people(plane, hub):
    """Two people's kubectl, and a credential that is shared. All may run work."""
    api, schema = hub.store.api, {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    for kind in VM_KINDS:
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
        head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        spec = {"group": "kubevirt.io", "scope": "Namespaced", "names": names, "versions": [version]}
        api.create({**head, "metadata": {"name": f"{names['plural']}.kubevirt.io"}, "spec": spec})
    for each in grant("tenants", [rule("*", ["*"], ["*"])], {"kind": "Group", "name": "tenants"}, "default"):
        api.apply(each)
    names = {"ann": f"{PERSON_USER}ann", "bob": f"{PERSON_USER}bob", "shared": "pool-a"}
    made = {name: KubeClient(plane.kubeconfig_for(user, "tenants"), 60) for name, user in names.items()}
    for kind in ("Pod", *VM_KINDS):
        eventually(lambda kind=kind: user_of(made["ann"].create(work(kind, "probe"), dry_run=True)))
    return made


@pytest.mark.parametrize("kind", ["Pod", "Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet", *VM_KINDS])
def test_work_is_its_makers_whatever_they_write(people, kind):
    for who, claimed, expected in (("ann", None, "ann"), ("ann", "bob", "ann"), ("shared", "bob", None)):
        assert user_of(people[who].create(work(kind, "a", claimed), dry_run=True)) == expected
    made = people["ann"].create(work(kind, kind.lower(), "bob"))
    for who in ("bob", "shared"):
        for label in ("bob", None):
            change = {"metadata": {"labels": {LABEL: label}}}
            for step in {"Pod": (), VM_KINDS[1]: (), "CronJob": ("template", "spec", "jobTemplate", "spec")}.get(
                kind, ("template", "spec")
            ):
                change = {step: change}
            assert user_of(people[who].patch(path_of(made), change)) == "ann"


def test_a_controllers_pods_are_theirs_who_last_changed_what_runs(people, hub):
    def users_of(name):
        return {user_of(pod) for pod in hub.store.api.list(PODS, labelSelector=f"app={name}")}

    for kind, name in (("Job", "train"), ("Deployment", "serve")):
        made = people["ann"].create(work(kind, name, "bob"))
        eventually(lambda name=name: users_of(name) == {"ann"})
    assert user_of(people["bob"].patch(path_of(made), {"spec": {"replicas": 2}})) == "ann"
    other = {"containers": [{**made_up.container(), "image": "other"}]}
    people["bob"].patch(path_of(made), {"spec": {"template": {"spec": other}}})
    eventually(lambda: users_of("serve") == {"ann", "bob"})


def test_work_from_before_is_not_restarted_or_claimed_by_a_change(people, hub):
    made = hub.store.api.create(work("Deployment", "earlier"))
    change = {"spec": {"template": {"metadata": {"labels": {LABEL: "bob"}}}}}
    assert people["ann"].patch(path_of(made), change)["metadata"]["generation"] <= 2
    assert hub.store.api.read(path_of(made))["spec"]["template"] == made["spec"]["template"]


def test_the_hub_cannot_write_the_ledger(hub):
    with pytest.raises(Forbidden):
        made_up.usage(KubeClient(hub.kubeconfig), "2019-01-01", {})


@contextmanager
def metering(plane):
    wake, stopped = threading.Event(), threading.Event()
    made = Metering(KubeClient(plane.kubeconfig, 60), wake, seconds=1)

    def work():
        while not stopped.is_set():
            made.round()
            wake.wait(0.1)
            wake.clear()

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
        made.stop()


def test_a_run_that_no_server_watched_is_counted_from_the_clusters_history(plane, hub, admin, monkeypatch):
    """Its node claims a run of years, and tries to make it another user's."""
    monkeypatch.setattr(meter, "PERIOD", 1)
    api, kubelet = hub.store.api, KubeClient(plane.kubeconfig_for("system:node:ws", "system:nodes"), 60)
    hub.register("ws", owner="ann")
    retrying(lambda: hub.store.save(replace(hub.store.get(Registration, "ws"), lent=True)))
    made_up.create(api, made_up.node("ws", {GPU: 4}, cards=[{"replicas": 4}]))
    with metering(plane):
        eventually(lambda: usage.read(admin, "2d")["counted_until"])
    pod = made_up.pod("job", asks={GPU: 2})
    api.create({**pod, "metadata": {**pod["metadata"], "labels": {LABEL: "cy"}}})
    times = [time.time()]
    api.request("POST", f"{PODS}/job/binding", {"metadata": {"name": "job"}, "target": {"name": "ws"}})
    times.append(time.time())
    lie = {"type": "PodScheduled", "status": "True", "lastTransitionTime": "2001-01-01T00:00:00Z"}
    kubelet.patch(f"{PODS}/job/status", {"status": {"phase": "Running", "conditions": [lie]}})
    with pytest.raises(Forbidden):
        kubelet.patch(f"{PODS}/job/status", {"metadata": {"labels": {LABEL: "bob"}}})
    api.evict("default", "job", {"gracePeriodSeconds": 200})
    time.sleep(3)  # The run itself.
    times.append(time.time())
    forged = [{"manager": "gpufleet", "operation": "Update", "subresource": "status", "time": "2100-01-01T00:00:00Z"}]
    kubelet.patch(f"{PODS}/job/status", {"metadata": {"managedFields": forged}, "status": {"phase": "Failed"}})
    times.append(time.time())
    kubelet.delete(PODS, "job", {"gracePeriodSeconds": 0})
    with metering(plane):
        eventually(lambda: days.open_part(api, days.day_of(time.time())).until > times[-1] + 1)
    (row,) = usage.read(admin, "2d", by="user,pool,node,model,owner")["rows"]
    assert times[2] - times[1] - 1.1 < row.pop("gpu_hours") * 3600 * 2 < times[3] - times[0] + 1.1
    assert row == {"user": "cy", "pool": "default", "node": "ws", "model": A100, "owner": "ann"}


@pytest.fixture(scope="module")
def history(hub, admin):
    """The first days of 2020. Dee is a member of `nlp`, and Ann lends `ws`."""
    pools.put(admin, "nlp", {GPU: 1})
    keys = {"dee": users.add(admin, "dee", pools=["nlp"])["key"], "ann": hub.add_user("ann", "owner")}
    ann, dice = Lender("ann", created="2100"), random.Random(1)
    for number in range(31):
        hours = {("bob", "vision", "dgx", A100, Lender()): 100 + dice.randrange(-60, 60) * (number > 0)}
        hours |= {("dee", "nlp", "dgx", A100, Lender()): 30, ("", "vision", "ws", MARKUP, ann): 10}
        made_up.usage(hub.store.api, str(date(2020, 1, 1) + timedelta(days=number)), hours)
    return keys


def test_a_members_own_token_makes_the_pod_theirs(plane, hub, history):
    dee = Client(HubClient([hub.address], hub.store.settings().pin, history["dee"], timeout=120))
    config = with_one_context("dee", hub.store.api.cluster, {"token": account.kube_token(dee)["token"]})
    kubectl, pod = KubeClient(plane.kubeconfig, 60, config), work("Pod", "job", "bob")
    pod["metadata"]["namespace"] = "nlp"
    eventually(lambda: user_of(kubectl.create(pod, dry_run=True)) == "dee")


def test_the_command_the_module_and_rest_agree(plane, hub, history):
    def command(*arguments):
        argv = [sys.executable, "-m", "gpufleet", "usage", f"--kubeconfig={plane.kubeconfig}", *arguments]
        return subprocess.run(argv, capture_output=True, text=True, check=False, timeout=120)

    asked, period = "since=2020-01-01&until=2020-01-01&by=model,owner", ("--since=2020-01-01", "--until=2020-01-01")
    shown = command(*period, "--by=model", "--by=owner")
    assert [line.split() for line in shown.stdout.splitlines()] == [
        ["MODEL", "OWNER", "GPU-HOURS"],
        [A100, "-", "130.00"],
        [MARKUP, "ann", "10.00"],
    ]
    assert shown.stderr == "140.00 GPU-hours from 2020-01-01 to 2020-01-01 (UTC), of which owners lent 10.00.\n"
    exported = command(*period, "--by=model,owner", "-o", "csv").stdout
    assert exported.splitlines() == hub.get(f"/api/v1/usage.csv?{asked}").text.splitlines()
    assert list(csv.reader(io.StringIO(exported)))[2] == [f"'{MARKUP}", "ann", "10.0"]
    options = {
        "since": "2020-01-01",
        "until": "2020-01-01",
        "by": ["model", "owner"],
        "kubeconfig": str(plane.kubeconfig),
    }
    argv = [sys.executable, "-m", "ansible_collections.gpufleet.core.plugins.modules.usage_info"]
    done = subprocess.run(argv, input=json.dumps({"ANSIBLE_MODULE_ARGS": options}), capture_output=True, text=True)
    assert json.loads(done.stdout)["usage"] == hub.get(f"/api/v1/usage?{asked}").json()
    wrong = command("--since=March")
    assert (wrong.returncode, "Write it as" in wrong.stderr) == (2, True)
    for user, hours in (("dee", 30), ("ann", 10)):
        assert hub.get(f"/api/v1/usage?{asked}", history[user]).json()["gpu_hours"] == hours


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as started:
        yield started


@pytest.mark.parametrize("options", browsing.LOOKS.values(), ids=list(browsing.LOOKS))
def test_the_page_leads_from_a_period_to_its_details(browser, hub, history, options):
    def check():
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert [(each["id"], each["nodes"][0]["html"]) for each in Axe().run(page).response["violations"]] == []

    with browsing.tab(browser, f"https://{hub.address}", **options) as page:
        browsing.sign_in(page, hub.admin_key)
        page.get_by_role("banner").get_by_role("link", name="Usage").click()
        page.get_by_label("From", exact=True).fill("2020-01-01")
        page.get_by_label("To", exact=True).fill("2020-01-31")
        page.get_by_role("button", name="Show").click()
        names = page.locator("#sums tbody th")
        expect(names).to_have_text(["vision", "nlp"])
        expect(page.locator("#chart g")).to_have_count(31)
        expect(page.locator("#chart g title").first).to_have_text("2020-01-01: 140 GPU-hours, 10 of them lent")
        page.get_by_role("link", name="vision").click()
        expect(names).to_have_text(["bob", "No personal login"])
        page.get_by_role("link", name="Model").click()
        expect(names).to_have_text(["A100 SXM4 40GB", MARKUP])
        check()
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        assert download.value.path().read_text().splitlines()[2] == f"'{MARKUP},310.0"
        page.get_by_role("link", name=MARKUP).click()
        expect(names).to_have_text(["ws"])
        assert page.locator("#injected").count() == 0
        page.goto("/usage?since=2020&until=2020-06")
        expect(page.locator("#chart g")).to_have_count(6)
        expect(page.locator("#uncounted")).to_be_visible()
        assert page.goto("/usage?since=2020-02&until=2020-01").status == 400
        expect(page.get_by_role("alert")).to_contain_text("Give an earlier one")
        check()


def test_a_members_page_has_only_their_pools(browser, hub, history):
    with browsing.tab(browser, f"https://{hub.address}") as page:
        browsing.sign_in(page, history["dee"])
        assert page.goto("/usage?until=2020-01").ok
        expect(page.locator("#sums tbody th")).to_have_text(["nlp"])
        page.goto("/usage?until=2020-01&pool=vision")
        expect(page.get_by_role("alert")).to_contain_text("no pool of that name that you may see")
